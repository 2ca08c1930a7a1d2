//! Why commands cannot be made.

/// One line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line is at fault.
    #[error("{0}")]
    Usage(String),
    /// A source, an argument or the job log is at fault.
    #[error("{0}")]
    Input(String),
}

/// Enough of some text to find it by, on one line.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const MAX_BYTES: usize = 60;
    let more = if text.len() > MAX_BYTES { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]))
}
