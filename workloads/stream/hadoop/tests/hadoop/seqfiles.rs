//! Reading and writing sound files.

use std::io::Read;

use data_encoding::HEXLOWER;
use mesh_hadoop::Codec;
use mesh_hadoop::seqfile::{Compression, Reader, Writer, is_sequence_file};
use mesh_hadoop::synthetic::{sequence_file, typed_file};

use crate::support::*;

#[test]
fn every_compression_gives_the_records_in_order() {
    for compression in every_compression() {
        assert_eq!(read_all(&sequence_file(compression, &sample())).unwrap(), sample(), "{compression:?}");
        assert_eq!(read_all(&sequence_file(compression, &Records::new())).unwrap(), []);
    }
}

#[test]
fn a_value_may_be_passed_over_or_read_in_part_and_read_later() {
    for compression in every_compression() {
        let file = sequence_file(compression, &sample());
        let mut reader = Reader::open(&file).unwrap();
        for (index, (key, value)) in sample().into_iter().enumerate() {
            assert_eq!(reader.next_key().unwrap(), Some(key));
            if index % 2 == 1 {
                reader.value().unwrap().read_exact(&mut [0; 5]).unwrap();
            }
            assert_eq!(reader.place().is_none(), matches!(compression, Compression::Block(_)));
            if let Some(place) = reader.place() {
                let mut later = Vec::new();
                reader.header().value_at(&file, place).unwrap().read_to_end(&mut later).unwrap();
                assert_eq!(later, value);
            }
        }
        assert_eq!(reader.next_key().unwrap(), None);
    }
}

#[test]
fn numbers_become_the_text_that_java_prints() {
    let cases = [
        ("NullWritable", "", ""),
        ("BooleanWritable", "01", "true"),
        ("ByteWritable", "80", "-128"),
        ("ShortWritable", "fffe", "-2"),
        ("IntWritable", "80000000", "-2147483648"),
        ("LongWritable", "7fffffffffffffff", "9223372036854775807"),
        ("VIntWritable", "90", "-112"),
        ("VIntWritable", "8770", "-113"),
        ("VIntWritable", "8e012c", "300"),
        ("VLongWritable", "807fffffffffffffff", "-9223372036854775808"),
        ("FloatWritable", "3dcccccd", "0.1"),
        ("FloatWritable", "4b189680", "1.0E7"),
        ("FloatWritable", "ff800000", "-Infinity"),
        ("DoubleWritable", "4000000000000000", "2.0"),
        ("DoubleWritable", "3f23a92a30553261", "1.5E-4"),
        ("DoubleWritable", "7ff8000000000000", "NaN"),
        ("MD5Hash", "00016162", "\0\x01ab"),
    ];
    for (class, hex, printed) in cases {
        let serialized = HEXLOWER.decode(hex.as_bytes()).unwrap();
        for compression in
            [Compression::None, Compression::Record(Codec::Lz4), Compression::Block(Codec::Gzip)]
        {
            let file = typed_file([class; 2], compression, &[(serialized.clone(), serialized.clone())]);
            assert_eq!(read_all(&file).unwrap(), [(printed.into(), printed.into())], "{class}");
        }
    }
}

#[test]
fn text_that_starts_with_seq_is_no_sequence_file() {
    for start in ["", "SEQ", "SEQ\t1\tACGT", "SEQ\n", "SEQUENCE of org.apache.hadoop.io.Text"] {
        assert!(!is_sequence_file(start.as_bytes()), "{start}");
    }
    assert!(is_sequence_file(b"SEQ\x06") && is_sequence_file(b"SEQ\x09\x19org.apache.hadoop.io.Text"));
}

fn written(records: &Records) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), *b"0123456789abcdef").unwrap();
    for (key, value) in records {
        writer.begin_record(key, value.len() as u64).unwrap();
        value.chunks(1000).for_each(|part| writer.write_value(part).unwrap());
    }
    writer.finish().unwrap()
}

#[test]
fn the_written_bytes_are_fixed() {
    let long = (vec![b'k'; 130], vec![b'.'; 100 << 10]);
    let records = vec![(vec![], b"one".to_vec()), long, (b"\xff".to_vec(), vec![])];
    let file = written(&records);
    let ends = format!("{}\n{}\n", HEXLOWER.encode(&file[..256]), HEXLOWER.encode(&file[file.len() - 40..]));
    expect_test::expect_file!["../golden/written-ends.hex"].assert_eq(&ends);
    assert_eq!(read_all(&file).unwrap(), records);
}

#[test]
fn the_writer_refuses_what_hadoop_could_not_read() {
    let mut writer = Writer::new(Vec::new(), [0; 16]).unwrap();
    assert!(writer.begin_record(b"big", 2 << 30).unwrap_err().to_string().contains("2 GiB"));
    writer.begin_record(b"short", 2).unwrap();
    assert!(writer.write_value(b"abc").is_err() && writer.begin_record(b"next", 0).is_err());
    assert!(writer.finish().is_err());
}
