//! Packs: what goes in comes out, and ids depend on nothing else.

use std::collections::BTreeMap;

use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, PackInfo};
use mesh_protocols::{ChunkId, ChunkSource, DataError, PackId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Records = BTreeMap<Key, Vec<u8>>;

fn noise(seed: u32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn build(records: &Records, write_bytes: usize) -> (PackInfo, MemoryChunks) {
    let (mut pack, mut chunks) = (PackBuilder::default(), MemoryChunks::default());
    for (key, bytes) in records {
        pack.append(&mut chunks, key, &[]).unwrap();
        bytes.chunks(write_bytes).for_each(|part| pack.append(&mut chunks, key, part).unwrap());
    }
    (pack.finish(&mut chunks).unwrap(), chunks)
}

fn read(chunks: &mut MemoryChunks, pack: PackId) -> Result<Records, DataError> {
    let (mut cursor, mut records) = (PackCursor::open(chunks, pack)?, Records::new());
    while let Some(record) = cursor.next(chunks)? {
        records.insert(record.key.clone(), record.read(chunks)?.to_vec());
    }
    Ok(records)
}

/// Long keys make a manifest of three levels from few records.
fn deep_records() -> Records {
    (0..6000).map(|number| (Key::new(format!("{number:05}{:8000}", "")), noise(number, 20))).collect()
}

fn any_records() -> impl Strategy<Value = Records> {
    let size = prop_oneof![8 => 0..3000usize, 3 => 100_000..400_000usize, 1 => (1usize << 20) - 2..5 << 20];
    let record = (any::<u32>(), size).prop_map(|(seed, len)| noise(seed, len));
    prop::collection::btree_map(prop::collection::vec(any::<u8>(), 0..4).prop_map(Key::new), record, 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn records_come_back_and_write_sizes_leave_the_id_alone(records in any_records(), write_bytes in 1000..900_000usize) {
        let (info, mut chunks) = build(&records, write_bytes);
        prop_assert_eq!(info, build(&records, usize::MAX).0);
        prop_assert_eq!(info.records, records.len() as u64);
        prop_assert_eq!(info.bytes, records.values().map(|bytes| bytes.len() as u64).sum::<u64>());
        prop_assert!(read(&mut chunks, info.id).unwrap() == records);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_key_survives_json(parts in prop::collection::vec(
        prop::sample::select(vec![&b"\xff"[..], b"\xc3", b"\xa9", b"\xef\xbf\xbd", b"f", b"4", b"\\", b"\0"]), 0..8
    )) {
        let key = Key::new(parts.concat());
        prop_assert_eq!(serde_json::from_str::<Key>(&serde_json::to_string(&key).unwrap()).unwrap(), key);
    }

    #[test]
    fn a_damaged_manifest_is_an_error_and_never_a_panic(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let records = Records::from([("a".into(), vec![1; 300]), ("b".into(), vec![]), ("c".into(), vec![2])]);
        let (info, mut chunks) = build(&records, usize::MAX);
        let mut root = chunks.read(info.id.root()).unwrap().to_vec();
        *at.get_mut(&mut root) = byte;
        let damaged = mesh_protocols::chunk::write_bytes(&mut chunks, root).unwrap();
        prop_assert!(read(&mut chunks, PackId(damaged.id.0)).map_or(true, |read| read.len() <= records.len()));
    }
}

#[test]
fn text_keys_are_spelled_as_they_are() {
    for text in ["a b/\"c\".jpg", "фото/写真.png", "100%\\x41", "caf\u{fffd}.jpg"] {
        assert_eq!(Key::from(text).to_string(), text);
    }
    assert_eq!(Key::new(&b"caf\xe9.jpg"[..]).to_string(), "caf\u{fffd}e9.jpg");
}

#[test]
fn a_new_record_changes_a_handful_of_chunks() {
    let mut records = deep_records();
    records.insert("big".into(), noise(1, 12 << 20));
    let (_, before) = build(&records, usize::MAX);
    records.insert("03000+".into(), noise(2, 50_000));
    records.get_mut(&"big".into()).unwrap().insert(5 << 20, 0);
    let (_, after) = build(&records, usize::MAX);
    let changed = after.0.keys().filter(|id| !before.0.contains_key(id)).count();
    // For each of the two edits: up to two chunks of data, and two on each of the three levels.
    assert!(before.0.len() > 100 && changed <= 16, "{changed} of {}", before.0.len());
}

#[test]
fn a_lookup_reads_one_path_of_the_tree() {
    struct Counted(MemoryChunks, usize);
    impl ChunkSource for Counted {
        fn read(&mut self, id: ChunkId) -> Result<bytes::Bytes, DataError> {
            self.1 += 1;
            self.0.read(id)
        }
    }
    let records = deep_records();
    let (info, chunks) = build(&records, usize::MAX);
    let mut source = Counted(chunks, 0);
    assert!(read(&mut source.0, info.id).unwrap() == records);
    for (key, bytes) in records.iter().step_by(97) {
        source.1 = 0;
        let record = PackCursor::find(&mut source, info.id, key).unwrap().unwrap();
        assert!((3..=4).contains(&source.1), "{} reads", source.1);
        assert_eq!(record.read(&mut source).unwrap(), bytes[..]);
        assert_eq!(PackCursor::find(&mut source, info.id, &key.wrapped("", "x")).unwrap(), None);
    }
}

#[test]
fn keys_out_of_order_or_too_long_are_refused() {
    let (mut pack, mut chunks) = (PackBuilder::default(), MemoryChunks::default());
    pack.append(&mut chunks, &"b".into(), b"").unwrap();
    assert!(pack.append(&mut chunks, &"a".into(), b"").unwrap_err().to_string().contains("out of order"));
    assert!(
        pack.append(&mut chunks, &Key::new(vec![b'c'; 9000]), b"").unwrap_err().to_string().contains("limit")
    );
}

/// Users keep pack ids, so the cutting rules may never change.
#[test]
fn pack_ids_are_fixed() {
    let mut records = deep_records();
    records.extend((0..40).map(|number| (Key::new(format!("photo{number}")), noise(number, 130_000))));
    records.insert("video".into(), noise(0, 9 << 20));
    let ids = [Records::new(), records].map(|records| format!("{}\n", build(&records, usize::MAX).0.id));
    expect_test::expect_file!["golden/pack-ids.txt"].assert_eq(&ids.concat());
}

#[test]
fn a_record_may_mix_adopted_chunks_with_bytes() {
    for pattern in 0..81u32 {
        let (mut pack, mut chunks, mut records) =
            (PackBuilder::default(), MemoryChunks::default(), Records::new());
        for (step, key) in (0..).zip(["a", "b", "b", "b", "b", "c"].map(Key::from)) {
            let kind = (pattern * 3 / 3u32.pow(step)) % 3;
            let bytes = noise(step, [0, 100, 3000][kind as usize]);
            records.entry(key.clone()).or_default().extend(&bytes);
            if kind == 2 {
                let chunk = mesh_protocols::chunk::write_bytes(&mut chunks, bytes).unwrap();
                pack.adopt(&mut chunks, &key, chunk).unwrap();
            } else {
                pack.append(&mut chunks, &key, &bytes).unwrap();
            }
        }
        let info = pack.finish(&mut chunks).unwrap();
        assert!(info.records == 3 && read(&mut chunks, info.id).unwrap() == records, "{pattern}");
    }
}

#[test]
fn adopted_records_read_back_and_big_ones_give_the_usual_id() {
    let adopted = |records: &Records| {
        let (mut pack, mut chunks) = (PackBuilder::default(), MemoryChunks::default());
        for (key, bytes) in records {
            let (alone, mut own) = build(&[(key.clone(), bytes.clone())].into(), 1 << 20);
            let spans = PackCursor::find(&mut own, alone.id, key).unwrap().unwrap().spans;
            spans.iter().for_each(|span| pack.adopt(&mut chunks, key, span.chunk).unwrap());
            chunks.0.extend(own.0);
        }
        let id = pack.finish(&mut chunks).unwrap().id;
        assert!(read(&mut chunks, id).unwrap() == *records);
        id
    };
    let mut records = Records::from([("a".into(), noise(1, 5 << 20)), ("c".into(), noise(2, 2 << 20))]);
    assert_eq!(adopted(&records), build(&records, 1 << 20).0.id);
    records.extend([("b".into(), Vec::new()), ("d".into(), noise(3, 100))]);
    adopted(&records);
}
