//! Why a file cannot be read, and where.

use std::io::{self, ErrorKind};

#[derive(Debug, thiserror::Error)]
#[error("the {part} at offset {offset} {problem}")]
pub struct Fault {
    /// Where the header, record or block at fault starts.
    pub offset: u64,
    part: &'static str,
    problem: String,
}

/// A header, a record or a block.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub name: &'static str,
    pub offset: u64,
}

impl Part {
    pub fn blame(self, error: io::Error) -> Fault {
        let problem = match error.kind() {
            _ if error.raw_os_error().is_some() => format!("cannot be read: {error}"),
            ErrorKind::Unsupported => error.to_string(),
            _ if error.get_ref().is_some_and(|inner| inner.is::<FileEnds>()) => error.to_string(),
            ErrorKind::UnexpectedEof => "is damaged: it holds less than its lengths say".into(),
            _ => format!("is damaged: {error}"),
        };
        Fault { offset: self.offset, part: self.name, problem }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("is cut short: the file ends at offset {0}")]
struct FileEnds(u64);

pub(super) fn file_ends(size: u64) -> io::Error {
    io::Error::other(FileEnds(size))
}

pub(super) fn damaged(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// The problem continues a sentence about the part.
pub(super) fn unsupported(problem: String) -> io::Error {
    io::Error::new(ErrorKind::Unsupported, problem)
}
