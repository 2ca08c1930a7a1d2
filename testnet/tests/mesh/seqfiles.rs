//! Storing the records of Hadoop's SequenceFiles, and writing packs as one.

use std::collections::BTreeMap;
use std::fs;

use mesh_hadoop::Codec;
use mesh_hadoop::seqfile::Compression;
use mesh_hadoop::synthetic::{sequence_file, text, typed_file};
use mesh_testnet::{Node, run};
use serde_json::{Value, json};

use crate::support::*;

const LAYOUTS: [Compression; 3] =
    [Compression::None, Compression::Record(Codec::Snappy), Compression::Block(Codec::Zstd)];

/// Each record as `key=value`.
fn records(node: &Node, pack: &str) -> Result<Vec<String>> {
    let listing = node.ctl(["ls", pack, "--json"])?.json()?;
    let keys = listing.as_array().into_iter().flatten().filter_map(|record| record["key"].as_str());
    keys.map(|key| Ok(format!("{key}={}", node.ctl(["cat", pack, key])?.text()?))).collect()
}

fn put(node: &Node, paths: &[&str]) -> Result<String> {
    run(node.ctl_command().arg("put").args(paths))?.text()
}

#[test]
fn records_in_any_order_and_compression_give_the_pack_of_their_files() -> Result {
    let (node, files, input) = (Node::start(NO_SLOTS)?, Folder::new(), Folder::new());
    let sizes = [("z", 3 << 20), ("sub/b", 0), ("m", 16 << 10), ("a", 50_000), ("y", 9), ("c", 32 << 10)];
    let records = sizes.map(|(key, len)| (key, noise(len as u32 + 1, len)));
    records.iter().for_each(|(key, value)| files.add(key, value));
    let expected = put(&node, &[files.path()])?;
    for compression in LAYOUTS {
        input.add("no extension", sequence_file(compression, &records));
        assert_eq!(put(&node, &[&input.join("no extension")])?, expected, "{compression:?}");
    }
    Ok(())
}

#[test]
fn repeated_keys_are_numbered_and_take_no_other_records_key() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::new());
    let first = [("a.jpg", "1"), ("a.jpg", "2"), ("a~2.jpg", "3"), ("", "4"), ("", "5"), ("1.5", "6")];
    input.add("first", sequence_file(Compression::None, &first));
    input.add("second", sequence_file(LAYOUTS[2], &[("a.jpg", "7"), ("1.5", "8"), ("plain", "9")]));
    input.add("plain", "file");
    let output = node.ctl(["put", &input.join("second"), &input.join("first"), &input.join("plain")])?;
    assert!(output.stderr.contains("numbered 5 records"), "{output:?}");
    let expected = "=4 1.5=6 1.5~2=8 a.jpg=1 a~2.jpg=3 a~2~2.jpg=2 a~3.jpg=7 plain=file plain~2=9 ~2=5";
    assert_eq!(records(&node, &output.text()?)?.join(" "), expected);
    Ok(())
}

#[test]
fn a_folder_is_opened_if_it_holds_only_hadoops_output() -> Result {
    let (node, root) = (Node::start(NO_SLOTS)?, Folder::new());
    let keyless = |value: &[u8]| typed_file(["NullWritable", "Text"], LAYOUTS[1], &[(vec![], text(value))]);
    root.add("job/part-r-00001", keyless(b"later"));
    root.add("job/part-r-00000", keyless(b"sooner"));
    root.add("job/_SUCCESS", "");
    root.add("job/.part-r-00000.crc", "crc");
    root.add("map/data", sequence_file(Compression::None, &[("key", "value")]));
    root.add("map/index", sequence_file(Compression::None, &[("key", "offset")]));
    let (job, map) = (&root.join("job"), &root.join("map"));
    assert_eq!(records(&node, &put(&node, &[job])?)?, ["000000000000=sooner", "000000000001=later"]);
    let both = ["job/000000000000=sooner", "job/000000000001=later", "map/key=value"];
    assert_eq!(records(&node, &put(&node, &[job, map])?)?, both);
    assert_holds(&node, &put(&node, &[root.path(), "--raw"])?, &root)?;

    root.add("notes.txt", "SEQUENCE FILES");
    let mixed = node.ctl(["put", root.path()])?;
    assert!(mixed.stderr.contains("stay unopened"), "{mixed:?}");
    assert_holds(&node, &mixed.text()?, &root)?;
    assert_eq!(records(&node, &put(&node, &[&root.join("notes.txt")])?)?, ["notes.txt=SEQUENCE FILES"]);
    Ok(())
}

#[test]
fn keys_that_are_no_paths_are_kept_and_stay_inside_the_folder() -> Result {
    let (node, root) = (Node::start(NO_SLOTS)?, Folder::new());
    let keys = ["hdfs://host/a.jpg", "", "../up", "/root", "taken//b", "taken/_/b"];
    root.add("odd.seq", sequence_file(Compression::None, &keys.map(|key| (key, key))));
    let pack = put(&node, &[&root.join("odd.seq")])?;
    for key in keys {
        assert_eq!(node.ctl(["cat", &pack, key])?.text()?, key);
    }
    assert_refused(&node.ctl(["get", &pack, "--out", &root.join("out")])?, 1, &["3 records could not"]);
    for (path, key) in [("hdfs:/_/host/a.jpg", keys[0]), ("_", ""), ("taken/_/b", "taken/_/b")] {
        assert_eq!(fs::read_to_string(root.join(&format!("out/{path}")))?, key);
    }
    assert_eq!(root.files().len(), 4);
    Ok(())
}

#[test]
fn a_file_that_cannot_be_opened_is_refused_with_the_offset_and_can_be_stored_raw() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::new());
    let (path, compression) = (input.join("bad.seq"), Compression::Record(Codec::Gzip));
    let records = [("a", noise(1, 100)), ("b", noise(2, 100_000))];
    let second = format!("at offset {}", sequence_file(compression, &records[..1]).len());
    let mut file = sequence_file(compression, &records);
    input.add("bad.seq", &file[..5000]);
    assert_refused(&node.ctl(["put", &path])?, 1, &["bad.seq", &second, "ends at offset 5000", "--raw"]);
    file[5000] ^= 1;
    input.add("bad.seq", &file);
    assert_refused(&node.ctl(["submit", "faces", CASCADE, &path])?, 1, &["bad.seq", &second, "is damaged"]);
    input.add("bad.seq", sequence_file(compression, &[records[0].clone(), (&"k".repeat(8193), vec![])]));
    assert_refused(&node.ctl(["put", &path])?, 1, &[&second, "key of 8193 bytes"]);
    let no_scratch = run(node.ctl_command().args(["put", &path]).env("TMPDIR", input.join("none")))?;
    assert_refused(&no_scratch, 1, &["TMPDIR"]);
    assert_eq!(node.ctl(["ls", "--all", "--json"])?.json()?, json!([]));
    assert_holds(&node, &put(&node, &[&path, "--raw"])?, &input)
}

#[test]
fn a_job_finds_the_same_in_a_sequence_file_as_in_a_folder() -> Result {
    let (node, files, input) = (Node::start(ONE_SLOT)?, Folder::new(), Folder::new());
    let photos = [("b.pgm", picture(1, 64)), ("a.pgm", picture(2, 64))];
    photos.iter().for_each(|(key, photo)| files.add(key, photo));
    input.add("photos.seq", sequence_file(LAYOUTS[2], &photos));
    let output = run(node.ctl_command().args(["submit", "faces", &input.join("photos.seq")]).args(THOROUGH))?;
    assert_eq!(output.text()?, submit(&node, &files, &["--no-cache"])?.text()?);
    Ok(())
}

fn assorted() -> Folder {
    let files = Folder::new();
    files.add("big", noise(1, 3 << 20));
    files.add("empty", "");
    files.add(format!("фото/{}", "k".repeat(200)), "long key");
    (0..40).for_each(|index| files.add(format!("small/{index}"), noise(index + 2, 9000)));
    files
}

#[test]
fn an_export_gives_the_same_pack_and_appears_only_when_whole() -> Result {
    let (node, out) = (Node::start(NO_SLOTS)?, Folder::new());
    let export = |pack: &str, path: &str| node.ctl(["export", pack, "--force", "--seqfile", path]);
    let (file, mut pack) = (out.join("out.seq"), String::new());
    for files in [Folder::new(), assorted()] {
        pack = put(&node, &[files.path()])?;
        export(&pack, &file)?.text()?;
        assert_eq!(put(&node, &[&file])?, pack);
    }
    assert_refused(&node.ctl(["export", &pack, "--seqfile", &file])?, 1, &["exists", "--force"]);
    assert!(export(&pack, "-")?.stdout == fs::read(&file)?);
    assert_refused(&export(&pack, out.path())?, 1, &["not a plain file"]);
    assert_refused(&export(&pack, &out.join("none/out.seq"))?, 1, &["cannot write", "--seqfile"]);

    let before = out.files();
    let largest = replicas(&node).into_iter().max_by_key(|path| path.metadata().unwrap().len());
    fs::remove_file(largest.unwrap())?;
    assert_refused(&export(&pack, &file)?, 1, &["chunk"]);
    assert_eq!(out.files(), before);
    Ok(())
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn hadoops_files_are_stored_with_every_record() -> Result {
    let (node, folder) = (Node::start(NO_SLOTS)?, test_data().join("seqfiles"));
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
    let mut packs = BTreeMap::new();
    for (name, about) in expected["files"].as_object().unwrap() {
        let pack = run(node.ctl_command().arg("put").arg(folder.join(name)))?.text()?;
        assert_eq!(packs.entry(about["records"].as_str().unwrap()).or_insert(pack.clone()), &pack, "{name}");
    }
    for (set, pack) in &packs {
        let mut sizes = BTreeMap::new();
        for record in expected["record_sets"][set].as_array().unwrap() {
            let key = record["key"].as_str().unwrap();
            sizes.insert(if sizes.contains_key(key) { "same~2.jpg" } else { key }, &record["length"]);
        }
        let listing: Value = sizes.iter().map(|(key, size)| json!({"key": key, "size": size})).collect();
        assert_eq!(node.ctl(["ls", pack, "--json"])?.json()?, listing, "{set}");
    }
    let photos = expected["record_sets"]["photos"].as_array().unwrap().iter();
    let photos = photos.map(|photo| test_data().join("awkward").join(photo["key"].as_str().unwrap()));
    assert_eq!(run(node.ctl_command().arg("put").args(photos))?.text()?, packs["photos"]);
    Ok(())
}

#[test]
#[ignore = "needs Java, and Hadoop's client in target/hadoop"]
fn hadoops_own_reader_accepts_an_export() -> Result {
    let (node, files, out) = (Node::start(NO_SLOTS)?, assorted(), Folder::new());
    node.ctl(["export", &put(&node, &[files.path()])?, "--seqfile", &out.join("out.seq")])?.text()?;
    out.add("core-site.xml", "<configuration/>");
    let jars = format!("{}:{}/*", out.path(), mesh_testnet::program_path("../hadoop").display());
    let url = format!("file://{}", out.join("out.seq"));
    let arguments = ["-Dfile.encoding=UTF-8", "-cp", &jars, "org.apache.hadoop.fs.FsShell", "-text", &url];
    let printed = run(std::process::Command::new("java").args(arguments))?.text()?;
    let mut expected = Vec::new();
    for path in files_below(files.path().as_ref()) {
        let hex: Vec<_> = fs::read(&path)?.iter().map(|byte| format!("{byte:02x}")).collect();
        expected.push(format!("{}\t{}", path.strip_prefix(files.path())?.display(), hex.join(" ")));
    }
    expected.sort();
    assert!(printed == expected.join("\n"));
    Ok(())
}
