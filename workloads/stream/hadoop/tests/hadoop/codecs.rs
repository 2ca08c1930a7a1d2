use std::io::{self, BufReader, Read, Write};

use mesh_hadoop::Codec;

use mesh_hadoop::synthetic::compress;

fn text() -> Vec<u8> {
    (0..400).flat_map(|line| format!("line {}\n", line * line).into_bytes()).collect()
}

fn decompress(codec: Codec, packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    codec.reader(BufReader::with_capacity(3, packed))?.read_to_end(&mut plain)?;
    Ok(plain)
}

fn assert_joins_and_notices_cuts(codec: Codec, pack: impl Fn(&[u8]) -> Vec<u8>) {
    let packed = pack(&text());
    let joined = [&packed[..], &pack(b""), &pack(b"end")].concat();
    assert_eq!(decompress(codec, &joined).unwrap(), [&text()[..], b"end"].concat(), "{codec:?}");
    for len in (1..packed.len()).chain([packed.len() + 1, joined.len() - 1]) {
        assert!(decompress(codec, &joined[..len]).is_err(), "{codec:?} cut at {len}");
    }
}

#[test]
fn streams_end_to_end_are_joined_and_every_cut_is_an_error() {
    for codec in Codec::ALL {
        assert_joins_and_notices_cuts(codec, |plain| compress(codec, plain));
    }
}

#[test]
fn the_frames_of_the_lz4_and_snzip_programs_are_read_too() {
    assert_joins_and_notices_cuts(Codec::Lz4, |plain| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    });
    let mut framed = Vec::new();
    snap::write::FrameEncoder::new(&mut framed).write_all(&text()).unwrap();
    assert_eq!(decompress(Codec::Snappy, &framed).unwrap(), text());
}

#[test]
fn other_bytes_are_refused() {
    for codec in Codec::ALL {
        assert!(decompress(codec, &text()).is_err(), "{codec:?}");
    }
}

#[test]
fn codecs_are_found_by_extension_and_class() {
    let names = ["a.deflate", "a.txt.gz", "a.bz2", "a.snappy", "a.lz4", "d/a.zst"];
    assert_eq!(names.map(|name| Codec::of_extension(name.as_bytes())), Codec::ALL.map(Some));
    for name in ["a.gz.txt", "agz", "a.GZ", ""] {
        assert_eq!(Codec::of_extension(name.as_bytes()), None);
    }
    assert_eq!(Codec::of_class("org.apache.hadoop.io.compress.DeflateCodec"), Some(Codec::Deflate));
    assert_eq!(Codec::of_class("org.apache.hadoop.io.compress.ZStandardCodec"), Some(Codec::Zstd));
    assert_eq!(Codec::of_class("com.hadoop.compression.lzo.LzoCodec"), None);
}
