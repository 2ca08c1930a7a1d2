//! Files that Hadoop wrote, beside what its own reader found in them.

use std::fs::{self, File};
use std::path::PathBuf;

use data_encoding::HEXLOWER;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::read_all;

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn hadoops_files_hold_what_hadoop_reads_in_them() {
    let folder = PathBuf::from(std::env::var_os("MESH_TEST_DATA").unwrap()).join("faces/seqfiles");
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let files = expected["files"].as_object().unwrap();
    assert!(!files.is_empty());
    for (name, about) in files {
        let records = read_all(&File::open(folder.join(name)).unwrap()).expect(name);
        let found = records.into_iter().map(|(key, value)| {
            let (key, sha256) = (String::from_utf8(key).unwrap(), HEXLOWER.encode(&Sha256::digest(&value)));
            json!({"key": key, "length": value.len(), "sha256": sha256})
        });
        assert_eq!(
            found.collect::<Value>(),
            expected["record_sets"][about["records"].as_str().unwrap()],
            "{name}"
        );
    }
}
