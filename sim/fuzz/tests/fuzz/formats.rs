//! Every binary format of `mesh-protocols`, from its golden files, and what it reads as text.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use mesh_fuzz::{Rng, fuzz, mutate, pick, within_memory};
use mesh_protocols::catalog::StoredItem;
use mesh_protocols::codec::{self, CodecError, Format, MAX_ENCODED_BYTES};
use mesh_protocols::job::Fact;
use mesh_protocols::job::Task;
use mesh_protocols::membership::Member;
use mesh_protocols::message::{Cached, Envelope, Message};
use mesh_protocols::pack::{Key, Links, Manifest};
use mesh_protocols::version::Versions;
use mesh_protocols::worker::{FromWorker, Greeting, ToWorker};
use mesh_protocols::{
    Blob, CacheOwner, CachedOutput, Digest, JobId, OwnRow, OwnedOutput, PackId, RunId, Ticket,
};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../protocols/tests/golden");
/// A string may claim up to the limit, and each list around it a mebibyte, before the bytes are found missing.
const MEMORY: usize = MAX_ENCODED_BYTES + (4 << 20);

/// Says whether the bytes were accepted.
type Check = fn(&[u8]) -> bool;

fn check<T: Format + PartialEq + Debug>(bytes: &[u8]) -> bool {
    check_with::<T>(bytes, codec::encode, codec::decode)
}

fn check_envelope(bytes: &[u8]) -> bool {
    // A refusal goes alone and in the first version, whatever it came with.
    let decode = |bytes: &[u8]| {
        let envelope = Envelope::decode(bytes, Versions::SUPPORTED)?;
        let refusal = envelope.messages.iter().find(|message| matches!(message, Message::Incompatible(_)));
        Ok(refusal.cloned().map_or(envelope, |refusal| Envelope { version: 1, messages: vec![refusal] }))
    };
    check_with(bytes, |envelope| envelope.frame().split_off(4), decode)
}

fn check_with<T: PartialEq + Debug>(
    bytes: &[u8],
    encode: fn(&T) -> Vec<u8>,
    decode: fn(&[u8]) -> Result<T, CodecError>,
) -> bool {
    let Ok(value) = within_memory(MEMORY, || decode(bytes)) else { return false };
    assert_eq!(decode(&encode(&value)), Ok(value));
    true
}

/// A format that gains a golden file fails here until it is listed.
fn check_of(name: &str) -> Check {
    match name {
        "cache-owner" => check::<CacheOwner>,
        "owned-output" => check::<OwnedOutput>,
        "cached-output" => check::<CachedOutput>,
        "cached-result" => check::<Cached>,
        "catalog-item" => check::<StoredItem>,
        "envelope" => check_envelope,
        "from-worker" => check::<(RunId, FromWorker)>,
        "greeting" => check::<Greeting>,
        "ledger-fact" => check::<(JobId, Fact)>,
        "links" => check::<Links>,
        "manifest" => check::<Manifest>,
        "member" | "member-1" => check::<Member>,
        "temp-pin" => check::<mesh_protocols::TempPin>,
        "output-page" => check::<Vec<Blob>>,
        "own-row" => check::<OwnRow>,
        "task-page" => check::<Vec<Task>>,
        "to-worker" => check::<(RunId, ToWorker)>,
        _ => panic!("the format {name} has no fuzzer"),
    }
}

fn samples() -> Vec<(Check, Vec<u8>)> {
    let mut paths = Vec::from_iter(std::fs::read_dir(GOLDEN).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "hex"));
    paths.sort();
    let mut samples = Vec::new();
    for path in paths {
        let check = check_of(path.file_stem().unwrap().to_str().unwrap());
        let text = std::fs::read_to_string(path).unwrap();
        samples.extend(text.lines().map(|line| (check, HEXLOWER.decode(line.as_bytes()).unwrap())));
    }
    samples
}

pub fn mutant_text(rng: &mut Rng, text: &str) -> String {
    String::from_utf8_lossy(&mutate::text(rng, text.as_bytes())).into()
}

fn check_text<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
    let Ok(value) = within_memory(MEMORY, || text.parse::<T>()) else { return false };
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}

#[test]
fn what_decodes_encodes_to_itself() {
    let samples = samples();
    assert!(samples.iter().all(|(check, bytes)| check(bytes)));
    fuzz(20_000, 0.1, |rng| {
        let ((check, sample), (_, donor)) = (pick(rng, &samples), pick(rng, &samples));
        check(&mutate::bytes(rng, sample, donor))
    });
}

#[test]
fn tickets_and_ids_read_back_as_they_print() {
    let golden = std::fs::read_to_string(format!("{GOLDEN}/ticket.txt")).unwrap();
    let ticket: Ticket = golden.lines().next().unwrap().parse().unwrap();
    let body = codec::encode(&ticket);
    fuzz(2000, 0.1, |rng| {
        check_text::<PackId>(&mutant_text(rng, &"0a".repeat(32)));
        check_text::<JobId>(&mutant_text(rng, &"1F".repeat(8)));
        check_text::<Ticket>(&mutant_text(rng, &ticket.to_string()));
        // The checksum stops typos, but anyone can compute it.
        let mut forged = mutate::bytes(rng, &body, &body);
        forged.extend(Digest::of(&forged).prefix::<4>());
        check_text::<Ticket>(&format!("mesh{}", BASE32_NOPAD.encode(&forged)))
    });
}

#[test]
fn any_key_reads_back_as_it_prints() {
    fuzz(3000, 0.3, |rng| {
        let bytes = mutate::text(rng, "1/\u{fffd}ff 2\u{fffd}\u{fffd}80é3".as_bytes());
        let typed = Key::from_text(&String::from_utf8_lossy(&bytes));
        [typed, Key::new(bytes)].iter().fold(false, |_, key| {
            assert_eq!(Key::from_text(&key.to_string()), *key);
            key.to_string().as_bytes() != key.as_bytes()
        })
    });
}
