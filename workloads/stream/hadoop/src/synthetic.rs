//! Makes input as Hadoop does, for tests.

use std::io::Write;

use crate::Codec;
use crate::seqfile::varint::length;
pub use crate::seqfile::varint::text;
use crate::seqfile::{Compression, SyncMark};

const SYNC: SyncMark = *b"sixteen odd byte";
/// In a block, or between sync marks.
const GROUP_RECORDS: usize = 3;

/// A serialized `BytesWritable`.
pub fn bytes(plain: &[u8]) -> Vec<u8> {
    [&int(plain.len()), plain].concat()
}

/// A file of `Text` keys and `BytesWritable` values.
pub fn sequence_file(compression: Compression, records: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let records: Vec<_> =
        records.iter().map(|(key, value)| (text(key.as_ref()), bytes(value.as_ref()))).collect();
    typed_file(["Text", "BytesWritable"], compression, &records)
}

/// Takes classes of `org.apache.hadoop.io`, and records that are serialized.
pub fn typed_file(classes: [&str; 2], compression: Compression, records: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let mut file = b"SEQ\x06".to_vec();
    file.extend(classes.map(|class| text(format!("org.apache.hadoop.io.{class}").as_bytes())).concat());
    file.extend(match compression {
        Compression::None => vec![0, 0],
        Compression::Record(codec) => [vec![1, 0], text(codec.class().as_bytes())].concat(),
        Compression::Block(codec) => [vec![1, 1], text(codec.class().as_bytes())].concat(),
    });
    file.extend([&int(1)[..], &text(b"made for"), &text(b"a test"), &SYNC].concat());
    for group in records.chunks(GROUP_RECORDS) {
        file.extend([&[0xff; 4][..], &SYNC].concat());
        if let Compression::Block(codec) = compression {
            file.extend(length(group.len()));
            let (keys, values): (Vec<_>, Vec<_>) = group.iter().cloned().unzip();
            for column in [keys, values] {
                let lengths = column.iter().flat_map(|item| length(item.len())).collect();
                file.extend([lengths, column.concat()].map(|plain| text(&compress(codec, &plain))).concat());
            }
            continue;
        }
        for (key, value) in group {
            let value =
                if let Compression::Record(codec) = compression { &compress(codec, value) } else { value };
            file.extend([&int(key.len() + value.len())[..], &int(key.len()), key, value].concat());
        }
    }
    file
}

fn int(number: usize) -> [u8; 4] {
    (number as u32).to_be_bytes()
}

pub fn compress(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let level = flate2::Compression::fast();
    match codec {
        Codec::Deflate => flate2::write::ZlibEncoder::new(&mut out, level).write_all(plain).unwrap(),
        Codec::Gzip => flate2::write::GzEncoder::new(&mut out, level).write_all(plain).unwrap(),
        Codec::Bzip2 => {
            bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::fast()).write_all(plain).unwrap()
        }
        Codec::Zstd => out = zstd::encode_all(plain, 1).unwrap(),
        Codec::Snappy => out = block(plain, |piece| snap::raw::Encoder::new().compress_vec(piece).unwrap()),
        Codec::Lz4 => out = block(plain, lz4_flex::block::compress),
    }
    out
}

fn block(plain: &[u8], pack: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut out = int(plain.len()).to_vec();
    for piece in plain.chunks(1000).map(pack) {
        out.extend(int(piece.len()));
        out.extend(piece);
    }
    out
}
