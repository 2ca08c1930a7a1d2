//! Partitions, orders, splits and totals. The expected values are those that Hadoop 3.5's classes give.

use std::io::{Read, Write};

use crate::support::*;

const SMALL_SPLITS: &str = "-Dmapred.max.split.size=";

#[test]
fn each_key_lands_in_the_part_that_hadoop_gives_it() {
    let keys: [&[u8]; 9] = [
        b"",
        b"a",
        b"hello",
        b"11.12.1.2",
        b"11.14",
        b"x..yz.",
        "né.😀.z".as_bytes(),
        b"a\xff.\xe2\x82",
        b"the quick.brown fox.jumps",
    ];
    let options = |text| format!("mapred.text.key.partitioner.options={text}");
    for (partitioner, setting, parts) in [
        ("HashPartitioner", options("-k1,2"), [1, 128, 1, 37, 58, 635, 669, 784, 31]),
        (FIELD_PARTITIONER, options(""), [0, 97, 702, 854, 759, 915, 767, 295, 882]),
        (FIELD_PARTITIONER, options("-k1,2"), [0, 97, 702, 757, 759, 775, 393, 623, 942]),
        (FIELD_PARTITIONER, options("-k2"), [0, 0, 0, 761, 574, 977, 231, 10, 174]),
        (FIELD_PARTITIONER, options("-k2,2 -k1,1"), [0, 97, 702, 916, 844, 120, 949, 968, 390]),
        (FIELD_PARTITIONER, options("-k 1.2,1.4"), [0, 0, 817, 708, 708, 888, 28, 10, 416]),
        (FIELD_PARTITIONER, options("-k2.2,3.1"), [0, 0, 0, 672, 52, 121, 979, 395, 126]),
        (FIELD_PARTITIONER, options("-k3,2"), [0; 9]),
        (FIELD_PARTITIONER, options("-n"), [0, 97, 702, 854, 759, 915, 619, 623, 882]),
        (
            FIELD_PARTITIONER,
            "num.key.fields.for.partition=2".into(),
            [0, 97, 702, 757, 759, 775, 393, 623, 942],
        ),
    ] {
        let flags = ["-partitioner", partitioner, "-D", &setting, "-Dmap.output.key.field.separator=."];
        let ran = run(keys.join(&b'\n'), &[&flags[..], &["-numReduceTasks", "997", "-lazyOutput"]].concat());
        for (key, part) in keys.iter().zip(parts) {
            let mut lines = ran.files[&format!("part-{part:05}")].split(|&byte| byte == b'\n');
            assert!(lines.any(|line| line.strip_suffix(b"\t") == Some(key)), "{setting}: {key:?}");
        }
    }
}

#[test]
fn keys_are_in_the_order_that_hadoop_gives_them() {
    let keys = "a,10,x b,9,y ab,-3,x c,-20,z b,0.5,x bb,0.25,y d,-0.5,w e,007,q é,100,a f,0,b \
                g,123456789012345678901,c h";
    let keys = Vec::from_iter(keys.split(' '));
    for (options, order) in [
        ("", [0, 2, 4, 1, 5, 3, 6, 7, 9, 10, 11, 8]),
        ("-r", [8, 11, 10, 9, 7, 6, 3, 5, 1, 4, 2, 0]),
        ("-k2,2n", [11, 3, 2, 6, 9, 5, 4, 7, 1, 0, 8, 10]),
        ("-k2,2nr", [10, 8, 0, 1, 7, 4, 5, 9, 6, 2, 3, 11]),
        ("-nr -k2,2", [10, 8, 0, 1, 7, 4, 5, 9, 6, 2, 3, 11]),
        ("-k2,2", [11, 6, 3, 2, 9, 5, 4, 7, 0, 8, 10, 1]),
        ("-k3,3r -k2n,2", [3, 5, 1, 2, 4, 0, 6, 7, 10, 9, 8, 11]),
        ("-r -k3 -k2,2n", [3, 5, 1, 2, 4, 0, 6, 7, 10, 9, 8, 11]),
        ("-k1.2,2.1", [11, 3, 6, 4, 7, 9, 0, 10, 1, 2, 5, 8]),
    ] {
        let setting = format!("-Dmapreduce.partition.keycomparator.options={options}");
        let ran = run(keys.join("\n"), &[ORDER_BY_FIELDS, &setting, "-Dmap.output.key.field.separator=,"]);
        assert_eq!(ran.part(0), order.map(|place| format!("{}\t\n", keys[place])).concat(), "{options}");
    }
}

#[test]
fn a_split_has_the_lines_that_hadoop_gives_it() {
    let text = "\u{feff}a\r\nbb\rc\n\n\r\r\nlast";
    let first_split_lines = [1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 6, 7, 7, 7, 7];
    for (bytes, lines) in (1..).zip(first_split_lines) {
        let ran = run(text, &[&format!("{SMALL_SPLITS}{bytes}"), "-reducer", "NONE"]);
        assert_eq!(ran.part(0).lines().count(), lines, "splits of {bytes}");
        assert_eq!(
            ran.files.into_values().flatten().collect::<Vec<_>>(),
            b"a\t\nbb\t\nc\t\n\t\n\t\n\t\nlast\t\n"
        );
    }
}

#[test]
fn aggregate_totals_as_hadoop_does() {
    for (function, values, result) in [
        ("LongValueSum", &["+1", "-5", "7", "7"][..], "10"),
        ("longvaluemax", &["-3", "-10"], "-3"),
        ("LongValueMin", &["3", "10"], "3"),
        ("DoubleValueSum", &["0.1", "0.1", "0.1"], "0.30000000000000004"),
        ("DoubleValueSum", &["1e7"], "1.0E7"),
        ("DoubleValueSum", &["0.00025"], "2.5E-4"),
        ("DoubleValueSum", &["2", " 1"], "3.0"),
        ("StringValueMax", &["b", "ab"], "b"),
        ("StringValueMin", &["b", "ab"], "ab"),
        ("UniqValueCount", &["a", "a", "b"], "2"),
        (
            "ValueHistogram",
            &["a", "a\t1\t5", "a\t2", "b", "b", "c\t10"],
            "4\t2\t5\t10\t5.0\t3.082207001484488",
        ),
    ] {
        let text = String::from_iter(values.iter().map(|value| format!("{function}:x:y\t{value}\n")));
        let ran = run(format!("{text}valuehistogram:z\tq"), &["-reducer", "aggregate"]);
        assert_eq!(ran.part(0), format!("x:y\t{result}\nz\t1\t1\t1\t1\t1.0\t0.0\n"));
    }
    let aggregate = |text: &str| try_run(&[("text", text.as_bytes())], &["-reducer", "aggregate"]);
    assert_refused(aggregate("word\t1"), &["\"word\"", "LongValueSum"]);
    assert_refused(aggregate("LongValueSum:word\tone"), &["LongValueSum:word", "\"one\""]);
}

#[test]
fn each_separator_applies_to_its_own_step() {
    let settings = [
        "-Dstream.map.output.field.separator=.",
        "-Dstream.num.map.output.key.fields=2",
        "-Dstream.reduce.input.field.separator=;",
        "-Dstream.reduce.output.field.separator=.",
        "-Dmapred.textoutputformat.separator=->",
    ];
    let with = |reducer| run("b.a.c.d\na\n", &[&settings[..], &["-reducer", reducer]].concat());
    assert_eq!(with("NONE").part(0), "b.a->c.d\na->\n");
    assert_eq!(with("org.apache.hadoop.mapred.lib.IdentityReducer").part(0), "a->\nb.a->c.d\n");
    assert_eq!(with("cat").part(0), "a;->\nb->a;c.d\n");

    let pairs = ["-inputformat", "KeyValueTextInputFormat", "-Dkey.value.separator.in.input.line=,"];
    assert_eq!(run("a,b,c\nd", &[&pairs[..], &["-mapper", "tr '\t' +"]].concat()).part(0), "a+b,c\t\nd+\t\n");
}

#[test]
fn hidden_files_are_skipped_and_compressed_ones_are_read_whole() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"b\t1\r\nc\t2").unwrap();
    let gzip = gzip.finish().unwrap();
    let files: [(&str, &[u8]); 5] =
        [("_SUCCESS", b"x"), ("d/.crc", b"x"), ("_logs/a", b"x"), ("d/b.gz", &gzip), ("empty.gz", b"")];
    let ran = try_run(&files, &[&format!("{SMALL_SPLITS}1"), "--reducers", "0"]).unwrap();
    assert_eq!(ran.names(), ["_SUCCESS", "part-00000", "part-00001"]);
    assert_eq!((ran.part(0), ran.part(1)), ("b\t1\nc\t2\n", ""));
    assert!(ran.notes[0].starts_with("3 of the input's files are skipped"));
    assert_refused(try_run(&[("cut.gz", &gzip[..gzip.len() - 3])], &[]), &["cannot decompress cut.gz"]);
}

#[test]
fn every_reducer_has_a_part_unless_output_is_lazy() {
    let names = |files, flags| try_run(files, flags).unwrap().names().join(" ");
    assert_eq!(names(&[], &["--reducers", "2"]), "_SUCCESS part-00000 part-00001");
    assert_eq!(names(&[], &["--reducers", "0"]), "_SUCCESS");
    assert_eq!(names(&[], &["-lazyOutput"]), "_SUCCESS");
    assert_eq!(names(&[("text", b"a")], &["--reducers", "3", "-lazyOutput"]), "_SUCCESS part-00002");
}

#[test]
fn parts_are_compressed_on_request() {
    let text = String::from_iter((0..60_000).map(|number| format!("{number:06}\t\n")));
    let gzip = "-Dmapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec";
    for (codec, name) in [(gzip, "part-00000.gz"), ("-Dunused=", "part-00000.deflate")] {
        let (ran, mut plain) = (run(&text, &["-Dmapred.output.compress=true", codec]), String::new());
        let codec = mesh_hadoop::Codec::of_extension(name.as_bytes()).unwrap();
        codec.reader(&ran.files[name][..]).unwrap().read_to_string(&mut plain).unwrap();
        assert!(plain == text);
    }
}

/// Cached outputs are read by later versions, so a change here needs a new format version.
#[test]
fn the_chunks_of_a_job_keep_their_format() {
    let options = "-Dmapreduce.partition.keycomparator.options=-n";
    let mut ran = run("2\ta\n1\tb\n2\ta\n", &[ORDER_BY_FIELDS, options, "--reducers", "2"]);
    let hex = |chunk: &mesh_protocols::Chunk| format!("{:x}\n", chunk.bytes());
    expect_test::expect_file!["../golden/job-chunks.hex"]
        .assert_eq(&String::from_iter(ran.chunks.0.values().map(hex)));
    let passed = mesh_workload::transcript(&*mesh_stream::workload(), &ran.job, &mut ran.chunks).unwrap();
    expect_test::expect_file!["../golden/job.txt"].assert_eq(&(passed.join("\n") + "\n"));
}
