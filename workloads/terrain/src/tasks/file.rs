//! A record, or a stretch of one, as a file.

use std::cell::RefCell;
use std::io::{self, Read, Seek};

use mesh_protocols::pack::{Span, SpanFile};
use mesh_workload::{Host, TaskError};

/// The host is shared with whatever stores the points as they are read.
pub fn open<'a, 'h>(
    host: &'a RefCell<&'h mut dyn Host>,
    spans: &'a [Span],
    offset: u64,
) -> impl Read + Seek + use<'a, 'h> {
    SpanFile::new(spans, offset, |span| {
        span.read(&mut **host.borrow_mut()).map_err(|error| io::Error::other(TaskError::from(error)))
    })
}

/// Parts the task's faults, outside, from the file's.
pub fn sort_faults<T>(outcome: mesh_lidar::Result<T>) -> Result<Result<T, String>, TaskError> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(mesh_lidar::Error::Bad(cause)) => Ok(Err(cause)),
        Err(mesh_lidar::Error::Io(error)) => match error.downcast::<TaskError>() {
            Ok(error) => Err(error),
            Err(error) => Ok(Err(error.to_string())),
        },
    }
}
