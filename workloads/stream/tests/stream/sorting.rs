//! The external sort beside a naive one in memory.

use std::cmp::Reverse;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

fn hadoop_part(key: &[u8], reducers: u32) -> u32 {
    let hash = key.iter().fold(1i32, |hash, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()));
    (hash & i32::MAX) as u32 % reducers
}

fn sort_within(memory_bytes: usize, lines: &[Vec<u8>], flags: &[&str]) -> Ran {
    let text = Vec::from_iter(lines.iter().flat_map(|line| line.iter().chain(b"\n").copied()));
    run_on(&*mesh_stream::workload_within(memory_bytes), &[("text", &text)], flags).unwrap()
}

fn assert_sorts(memory_bytes: usize, lines: &[Vec<u8>], reducers: u32, split_bytes: usize) {
    let flags = [format!("--reducers={reducers}"), format!("-Dmapred.max.split.size={split_bytes}")];
    let ran = sort_within(memory_bytes, lines, &[&flags[0], &flags[1]]);
    let mut records = Vec::from_iter(lines.iter().map(|line| {
        let mut fields = line.splitn(2, |&byte| byte == b'\t');
        (fields.next().unwrap(), fields.next().unwrap_or_default())
    }));
    records.sort();
    let mut parts = vec![Vec::new(); reducers as usize];
    for (key, value) in records {
        parts[hadoop_part(key, reducers) as usize].extend([key, b"\t", value, b"\n"].concat());
    }
    assert!(ran.files.values().skip(1).eq(&parts));
    assert_eq!([ran.tallies["input lines"], ran.tallies["output lines"]], [lines.len() as u64; 2]);
}

fn bytes_of(alphabet: &'static [u8], most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(alphabet), 0..=most)
}

/// Few letters and long shared prefixes make repeats and ties.
fn line() -> impl Strategy<Value = Vec<u8>> {
    (prop::sample::select(&[0, 7, 14, 140][..]), bytes_of(b"\0a\xff\t", 4))
        .prop_map(|(shared, rest)| [vec![b'a'; shared], rest].concat())
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn parts_depend_on_neither_memory_nor_splits(
        lines in prop::collection::vec(line(), 0..400),
        memory_bytes in prop::sample::select(&[500, 5000, 700_000][..]),
        reducers in 1..4u32,
        split_bytes in prop::sample::select(&[100, 3000, 1 << 20][..]),
    ) {
        assert_sorts(memory_bytes, &lines, reducers, split_bytes);
    }

    #[test]
    fn keys_go_by_text_in_reverse_and_then_by_number(
        keys in prop::collection::vec((bytes_of(b"\0\x01\x02\xff", 2), -3000..3000i32, 0..4usize), 0..200),
        memory_bytes in prop::sample::select(&[2000, 1 << 20][..]),
    ) {
        let mut lines = Vec::from_iter(keys.into_iter().map(|(text, eighths, zeros)| {
            let number = format!(" {:01$}", f64::from(eighths) / 8.0, 4 * zeros);
            (Reverse(text.clone()), eighths, [text, number.into()].concat())
        }));
        let flags = [ORDER_BY_FIELDS, "-Dmapred.text.key.comparator.options=-k1,1r -k2n", "-Dmap.output.key.field.separator= "];
        let ran = sort_within(memory_bytes, &Vec::from_iter(lines.iter().map(|line| line.2.clone())), &flags);
        lines.sort();
        prop_assert!(ran.files["part-00000"].iter().eq(lines.iter().flat_map(|line| line.2.iter().chain(b"\t\n"))));
    }
}

#[test]
fn long_lines_and_many_distinct_ones_cross_chunks_and_splits() {
    let mut lines =
        Vec::from_iter((0..150_000u64).map(|number| format!("{}\t", number * 7919 % 100_003).into()));
    lines.insert(1000, vec![b'5'; 3 << 20]);
    lines.extend(vec![b"one\tkey".to_vec(); 100_000]);
    assert_sorts(4 << 20, &lines, 3, 1 << 20);
}
