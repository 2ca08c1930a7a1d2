//! Writes an uncompressed file of `Text` keys and `BytesWritable` values.

use std::io::{self, ErrorKind, Write};

use super::header::MAGIC;
use super::varint::text;
use super::{SYNC_ESCAPE, SyncMark};

/// Hadoop's own spacing. It can split a file among tasks only at the marks.
const SYNC_INTERVAL_BYTES: u64 = 100 << 10;
/// The longest array that Java's own classes make.
const MAX_RECORD_BYTES: u64 = i32::MAX as u64 - 8;

/// Call [`Self::begin_record`], then write exactly the value's bytes.
pub struct Writer<W> {
    out: W,
    sync: SyncMark,
    bytes_since_sync: u64,
    owed: u64,
}

impl<W: Write> Writer<W> {
    /// No value may hold `sync`.
    pub fn new(mut out: W, sync: SyncMark) -> io::Result<Self> {
        let classes = [text(b"org.apache.hadoop.io.Text"), text(b"org.apache.hadoop.io.BytesWritable")];
        let (uncompressed, no_metadata) = ([0; 2], [0; 4]);
        out.write_all(&[&MAGIC[..], &classes.concat(), &uncompressed, &no_metadata, &sync].concat())?;
        Ok(Self { out, sync, bytes_since_sync: 0, owed: 0 })
    }

    pub fn begin_record(&mut self, key: &[u8], value_len: u64) -> io::Result<()> {
        self.check_whole()?;
        let key = text(key);
        let len = value_len.saturating_add(key.len() as u64 + 4);
        if len > MAX_RECORD_BYTES {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "a SequenceFile's records must be under 2 GiB",
            ));
        }
        if self.bytes_since_sync >= SYNC_INTERVAL_BYTES {
            self.out.write_all(&[&SYNC_ESCAPE.to_be_bytes()[..], &self.sync].concat())?;
            self.bytes_since_sync = 0;
        }
        let int = |number: u64| (number as u32).to_be_bytes();
        self.out.write_all(&[&int(len)[..], &int(key.len() as u64), &key, &int(value_len)].concat())?;
        self.bytes_since_sync += 8 + len;
        self.owed = value_len;
        Ok(())
    }

    pub fn write_value(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.owed = self.owed.checked_sub(bytes.len() as u64).ok_or_else(wrong_length)?;
        self.out.write_all(bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.check_whole()?;
        self.out.flush().map(|()| self.out)
    }

    fn check_whole(&self) -> io::Result<()> {
        if self.owed == 0 { Ok(()) } else { Err(wrong_length()) }
    }
}

fn wrong_length() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "a value is not as long as was announced")
}
