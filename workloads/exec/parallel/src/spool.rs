//! Keeps a source's rows to be counted and read again, on disk once they are many.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::Error;

const MAX_MEMORY_BYTES: usize = 1 << 20;

/// The arguments that one line gives.
pub type Row = Vec<Vec<u8>>;

/// Each row is its number of cells, then each cell with a zero byte after it. No cell holds one.
pub struct Spool {
    reader: BufReader<SpooledTempFile>,
    count: u64,
    read_count: u64,
}

impl Spool {
    pub fn new(rows: impl Iterator<Item = Result<Row, Error>>) -> Result<Self, Error> {
        let (mut writer, mut count) = (BufWriter::new(SpooledTempFile::new(MAX_MEMORY_BYTES)), 0);
        for row in rows {
            write(&mut writer, &row?).map_err(fault)?;
            count += 1;
        }
        let file = writer.into_inner().map_err(|error| fault(error.into_error()))?;
        let mut spool = Self { reader: BufReader::new(file), count, read_count: 0 };
        spool.rewind()?;
        Ok(spool)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn rewind(&mut self) -> Result<(), Error> {
        self.read_count = 0;
        self.reader.rewind().map_err(fault)
    }

    pub fn next(&mut self) -> Result<Option<Row>, Error> {
        if self.read_count == self.count {
            return Ok(None);
        }
        self.read_count += 1;
        read(&mut self.reader).map(Some).map_err(fault)
    }
}

fn write(writer: &mut impl Write, row: &Row) -> io::Result<()> {
    writer.write_all(&(row.len() as u32).to_le_bytes())?;
    row.iter().try_for_each(|cell| writer.write_all(cell).and_then(|()| writer.write_all(&[0])))
}

fn read(reader: &mut BufReader<SpooledTempFile>) -> io::Result<Row> {
    let mut count = [0; 4];
    reader.read_exact(&mut count)?;
    reader.split(0).take(u32::from_le_bytes(count) as usize).collect()
}

fn fault(error: io::Error) -> Error {
    Error::Input(format!(
        "the arguments cannot be kept in a temporary file: {error}; set TMPDIR to a folder with room"
    ))
}
