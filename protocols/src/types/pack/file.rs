//! A record, or a stretch of one, as a file.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;

use super::Span;

pub struct SpanFile<'a, F> {
    spans: &'a [Span],
    read_span: F,
    /// Where each span starts, and where the last ends.
    starts: Vec<u64>,
    position: u64,
    current: Option<(usize, Bytes)>,
}

impl<'a, F: FnMut(&Span) -> io::Result<Bytes>> SpanFile<'a, F> {
    /// The first span lies at `offset` in the file.
    pub fn new(spans: &'a [Span], offset: u64, read_span: F) -> Self {
        let mut starts = vec![offset];
        spans.iter().for_each(|span| starts.push(starts[starts.len() - 1].saturating_add(span.len.into())));
        Self { spans, read_span, starts, position: offset, current: None }
    }
}

impl<F: FnMut(&Span) -> io::Result<Bytes>> Read for SpanFile<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let index = self.starts.partition_point(|&start| start <= self.position).wrapping_sub(1);
        let Some(span) = self.spans.get(index) else { return Ok(0) };
        let bytes = match self.current.take() {
            Some((current, bytes)) if current == index => bytes,
            _ => (self.read_span)(span)?,
        };
        let len = (&bytes[(self.position - self.starts[index]) as usize..]).read(buffer)?;
        self.position = self.position.saturating_add(len as u64);
        self.current = Some((index, bytes));
        Ok(len)
    }
}

impl<F> Seek for SpanFile<'_, F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(by) => self.starts[self.spans.len()].saturating_add_signed(by),
            SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}
