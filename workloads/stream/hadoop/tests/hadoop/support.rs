use std::io::{self, Read};

use mesh_hadoop::Codec;
use mesh_hadoop::seqfile::{Compression, ReadAt, Reader};

pub type Records = Vec<(Vec<u8>, Vec<u8>)>;

pub fn every_compression() -> impl Iterator<Item = Compression> {
    let compressed =
        Codec::ALL.into_iter().flat_map(|codec| [Compression::Record(codec), Compression::Block(codec)]);
    compressed.chain([Compression::None])
}

/// Seven records, in three groups.
pub fn sample() -> Records {
    (0..7)
        .map(|index| ("k".repeat(index * 30).into(), format!("{index}, ").repeat(index * 9).into()))
        .collect()
}

pub fn read_all(file: &dyn ReadAt) -> io::Result<Records> {
    let (mut reader, mut records) = (Reader::open(file).map_err(io::Error::other)?, Vec::new());
    while let Some(key) = reader.next_key().map_err(io::Error::other)? {
        let mut value = Vec::new();
        reader.value().map_err(io::Error::other)?.read_to_end(&mut value)?;
        records.push((key, value));
    }
    Ok(records)
}
