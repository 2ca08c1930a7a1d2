//! How a line is cut into a key and a value.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields {
    /// Never empty.
    pub separator: Vec<u8>,
    pub in_key: usize,
}

impl Fields {
    /// A line with too few separators is all key.
    pub fn split<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        match separators(line, &self.separator).nth(self.in_key.saturating_sub(1)) {
            Some(at) => (&line[..at], &line[at + self.separator.len()..]),
            None => (line, &[]),
        }
    }
}

/// Where each separator starts.
pub(super) fn separators<'a>(text: &'a [u8], separator: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    let mut free_from = 0;
    memchr::memchr_iter(separator[0], text).filter(move |&at| {
        let is_whole = separator.len() == 1 || (at >= free_from && text[at..].starts_with(separator));
        if is_whole {
            free_from = at + separator.len();
        }
        is_whole
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_runs_to_the_last_of_its_separators() {
        for (separator, in_key, line, key, value) in [
            ("\t", 1, "a\tb\tc", "a", "b\tc"),
            ("\t", 1, "\ta", "", "a"),
            ("\t", 1, "a b", "a b", ""),
            (".", 2, "a.b.c.d", "a.b", "c.d"),
            (".", 4, "a.b.c.d", "a.b.c.d", ""),
            (".", 0, "a.b", "a", "b"),
            ("::", 2, "a:::b:c::d", "a:::b:c", "d"),
        ] {
            let fields = Fields { separator: separator.into(), in_key };
            assert_eq!(fields.split(line.as_bytes()), (key.as_bytes(), value.as_bytes()), "{line:?}");
        }
    }
}
