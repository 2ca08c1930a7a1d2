//! A record, or a stretch of one, as a file.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use mesh_protocols::pack::Span;
use mesh_workload::{Host, TaskError};

/// The host is shared with whatever stores the points as they are read.
pub struct SpanFile<'a, 'h> {
    host: &'a RefCell<&'h mut dyn Host>,
    spans: &'a [Span],
    /// Where each span starts, and where the last ends.
    starts: Vec<u64>,
    position: u64,
    current: Option<(usize, Bytes)>,
}

impl<'a, 'h> SpanFile<'a, 'h> {
    pub fn new(host: &'a RefCell<&'h mut dyn Host>, spans: &'a [Span], offset: u64) -> Self {
        let mut starts = vec![offset];
        spans.iter().for_each(|span| starts.push(starts[starts.len() - 1] + u64::from(span.len)));
        Self { host, spans, starts, position: offset, current: None }
    }
}

impl Read for SpanFile<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let index = self.starts.partition_point(|&start| start <= self.position).wrapping_sub(1);
        let Some(span) = self.spans.get(index) else { return Ok(0) };
        let bytes = match self.current.take() {
            Some((current, bytes)) if current == index => bytes,
            _ => span
                .read(&mut **self.host.borrow_mut())
                .map_err(|error| io::Error::other(TaskError::from(error)))?,
        };
        let len = (&bytes[(self.position - self.starts[index]) as usize..]).read(buffer)?;
        self.position += len as u64;
        self.current = Some((index, bytes));
        Ok(len)
    }
}

impl Seek for SpanFile<'_, '_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.starts[self.spans.len()].saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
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
