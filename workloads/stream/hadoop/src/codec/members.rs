//! Reads streams that lie end to end, with decoders that stop after one.

use std::io::{self, BufRead, Read};

use flate2::bufread::ZlibDecoder;
use lz4_flex::frame::FrameDecoder;

/// A decoder that takes no more of its input than one stream.
pub trait Member: Read {
    type Input: BufRead;

    fn begin(input: Self::Input) -> Self;
    fn end(self) -> Self::Input;
    fn input(&mut self) -> &mut Self::Input;
}

pub struct Members<M>(Option<M>);

impl<M: Member> Members<M> {
    pub fn new(input: M::Input) -> Self {
        Self(Some(M::begin(input)))
    }
}

impl<M: Member> Read for Members<M> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            if let len @ 1.. = member.read(buffer)? {
                return Ok(len);
            }
            let more = !member.input().fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| more).map(|ended| M::begin(ended.end()));
        }
        Ok(0)
    }
}

impl<R: BufRead> Member for ZlibDecoder<R> {
    type Input = R;

    fn begin(input: R) -> Self {
        Self::new(input)
    }

    fn end(self) -> R {
        self.into_inner()
    }

    fn input(&mut self) -> &mut R {
        self.get_mut()
    }
}

pub type Lz4Frame<R> = FrameDecoder<Unending<R>>;

impl<R: BufRead> Member for Lz4Frame<R> {
    type Input = R;

    fn begin(input: R) -> Self {
        Self::new(Unending(input))
    }

    fn end(self) -> R {
        self.into_inner().0
    }

    fn input(&mut self) -> &mut R {
        &mut self.get_mut().0
    }
}

/// Fails at its end. The LZ4 decoder would take an end between two blocks for the end of the frame.
pub struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "the LZ4 frame is cut short"))
            }
            len => Ok(len),
        }
    }
}
