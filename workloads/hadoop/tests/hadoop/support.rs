//! Makes input as Hadoop does.

use std::io::Write;

use mesh_hadoop::Codec;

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
    let mut out = (plain.len() as u32).to_be_bytes().to_vec();
    for piece in plain.chunks(1000).map(pack) {
        out.extend((piece.len() as u32).to_be_bytes());
        out.extend(piece);
    }
    out
}
