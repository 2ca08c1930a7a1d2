//! The byte-order mark that Windows programs put before UTF-8 text.

pub const MARK: &str = "\u{feff}";

/// Without the first mark, as Hadoop and most readers have it.
#[inline]
pub fn strip(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(MARK.as_bytes()).unwrap_or(bytes)
}

/// Without any leading mark. A file that was saved twice may have two.
pub fn strip_all(text: &str) -> &str {
    text.trim_start_matches(MARK)
}
