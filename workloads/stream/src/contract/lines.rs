//! Lines of text that arrives in blocks. LF, CR and CRLF each end one, and so does the end of the text.

use memchr::{memchr, memchr_iter, memrchr};
use mesh_workload::TaskError;

pub const MAX_LINE_BYTES: usize = 64 << 20;

/// Turns every line end into LF, without holding a line.
pub struct LineEnds {
    /// Whose text it is, for errors.
    origin: String,
    follows_cr: bool,
    open_line_bytes: usize,
    rewritten: Vec<u8>,
}

impl LineEnds {
    pub fn new(origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), follows_cr: false, open_line_bytes: 0, rewritten: Vec::new() }
    }

    /// A block must be shorter than the longest line.
    pub fn unify<'a>(&'a mut self, mut block: &'a [u8]) -> Result<&'a [u8], TaskError> {
        let Some(&last) = block.last() else { return Ok(block) };
        if std::mem::replace(&mut self.follows_cr, last == b'\r') {
            block = block.strip_prefix(b"\n").unwrap_or(block);
        }
        if memchr(b'\r', block).is_some() {
            self.rewritten.clear();
            while let Some(at) = memchr(b'\r', block) {
                self.rewritten.extend_from_slice(&block[..at]);
                self.rewritten.push(b'\n');
                block = block[at + 1..].strip_prefix(b"\n").unwrap_or(&block[at + 1..]);
            }
            self.rewritten.extend_from_slice(block);
            block = &self.rewritten;
        }
        self.open_line_bytes += memchr(b'\n', block).unwrap_or(block.len());
        if self.open_line_bytes > MAX_LINE_BYTES {
            return Err(Self::too_long(&self.origin));
        }
        if let Some(at) = memrchr(b'\n', block) {
            self.open_line_bytes = block.len() - at - 1;
        }
        Ok(block)
    }

    /// What the last line lacks.
    pub fn finish(&mut self) -> &'static [u8] {
        if std::mem::take(&mut self.open_line_bytes) > 0 { b"\n" } else { b"" }
    }

    pub fn too_long(origin: &str) -> TaskError {
        TaskError::Job(format!(
            "{origin} has a line over the limit of {} MiB: `stream` is for lines of text, and `exec` takes any bytes",
            MAX_LINE_BYTES >> 20
        ))
    }
}

/// Hands out whole lines, without their ends.
pub struct Lines {
    ends: LineEnds,
    open_line: Vec<u8>,
}

impl Lines {
    pub fn new(origin: impl Into<String>) -> Self {
        Self { ends: LineEnds::new(origin), open_line: Vec::new() }
    }

    pub fn push(
        &mut self,
        block: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), TaskError>,
    ) -> Result<(), TaskError> {
        let (block, mut start) = (self.ends.unify(block)?, 0);
        for end in memchr_iter(b'\n', block) {
            if self.open_line.is_empty() {
                take(&block[start..end])?;
            } else {
                self.open_line.extend_from_slice(&block[..end]);
                take(&std::mem::take(&mut self.open_line))?;
            }
            start = end + 1;
        }
        self.open_line.extend_from_slice(&block[start..]);
        Ok(())
    }

    pub fn finish(self, take: impl FnOnce(&[u8]) -> Result<(), TaskError>) -> Result<(), TaskError> {
        if self.open_line.is_empty() { Ok(()) } else { take(&self.open_line) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_blocks_are_cut() {
        let text = b"a\r\nb\rc\n\n\r\r\nlast";
        for size in 1..=text.len() {
            let (mut lines, mut found) = (Lines::new("text"), Vec::new());
            let mut take = |line: &[u8]| {
                found.push(String::from_utf8_lossy(line).into_owned());
                Ok(())
            };
            text.chunks(size).try_for_each(|block| lines.push(block, &mut take)).unwrap();
            lines.finish(take).unwrap();
            assert_eq!(found, ["a", "b", "c", "", "", "", "last"], "blocks of {size}");
        }
    }

    #[test]
    fn a_line_may_reach_the_limit_but_not_pass_it() {
        let (mut ends, block) = (LineEnds::new("the text"), vec![b'x'; 1 << 20]);
        for last in [&b"\n"[..], b"x\n"] {
            (0..MAX_LINE_BYTES >> 20).for_each(|_| assert!(ends.unify(&block).is_ok()));
            assert_eq!(ends.unify(last).is_ok(), last.len() == 1);
        }
    }
}
