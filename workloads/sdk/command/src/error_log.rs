//! A program's standard error: its lines go to the job's log as they come, and its end explains a failure.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mesh_workload::Host;

const END_BYTES: usize = 2048;
const MAX_LINE_BYTES: usize = 400;
const LINES_AT_ONCE: usize = 64;
const LINES_A_SECOND: usize = 256;

thread_local! {
    /// When this slot's current second began, and how many lines it has had.
    static PACE: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
}

pub struct ErrorLog {
    /// Starts each line in the job's log.
    label: String,
    end: Vec<u8>,
    /// The start of a line that has not ended.
    line: Vec<u8>,
}

impl ErrorLog {
    pub fn new(label: String) -> Self {
        Self { label, end: Vec::new(), line: Vec::new() }
    }

    pub fn add(&mut self, bytes: &[u8], host: &mut dyn Host) {
        self.end.extend_from_slice(&bytes[bytes.len().saturating_sub(END_BYTES)..]);
        self.end.drain(..self.end.len().saturating_sub(END_BYTES));
        let mut lines = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part.iter().take(MAX_LINE_BYTES - self.line.len()));
            if part.ends_with(b"\n") {
                lines.extend(self.take_line());
            }
        }
        lines.chunks(LINES_AT_ONCE).for_each(|lines| host.say(lines.to_vec()));
    }

    /// Logs a last line that has no end, and returns the end of all that was written.
    pub fn finish(mut self, host: &mut dyn Host) -> String {
        self.take_line().into_iter().for_each(|line| host.say(vec![line]));
        String::from_utf8_lossy(&self.end).trim_end().into()
    }

    fn take_line(&mut self) -> Option<String> {
        let line = std::mem::take(&mut self.line);
        let line = Some(line.trim_ascii_end()).filter(|line| !line.is_empty())?;
        let second = PACE.get().filter(|(began, _)| began.elapsed() < Duration::from_secs(1));
        let (began, count) = second.unwrap_or((Instant::now(), 0));
        PACE.set(Some((began, count + 1)));
        match count.cmp(&LINES_A_SECOND) {
            std::cmp::Ordering::Less => Some(format!("{}: {}", self.label, String::from_utf8_lossy(line))),
            std::cmp::Ordering::Equal => {
                Some(format!("{}: (lines come too fast, so some are left out)", self.label))
            }
            std::cmp::Ordering::Greater => None,
        }
    }
}
