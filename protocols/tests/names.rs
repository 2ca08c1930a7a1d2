//! Names under concurrent writes.

use mesh_protocols::catalog::{NameRecord, Pin, Writer};
use mesh_protocols::pack::PackInfo;
use mesh_protocols::{NodeId, PackId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn node(number: u8) -> Writer {
    Writer { node: NodeId([number; 8]), boot: 1, floor: 0 }
}

fn pack(number: u8) -> Option<Pin> {
    Some(Pin { pack: PackInfo { id: PackId([number; 32]), records: 0, bytes: 0 }, replicas: 2 })
}

fn listed(record: &NameRecord) -> Vec<(String, u8)> {
    record.listed().map(|(name, pin)| (name, pin.pack.id.0[0])).collect()
}

#[test]
fn a_later_write_replaces_and_a_removal_outlasts_an_old_copy() {
    let first = NameRecord::new("n").write(node(2), pack(1));
    let second = first.clone().write(node(1), pack(2));
    assert_eq!(listed(&first.clone().join(second.clone())), [("n".into(), 2)]);
    let removed = second.clone().remove(node(3), "n").unwrap();
    assert_eq!(listed(&first.join(removed.clone()).join(second)), []);
    assert_eq!(removed.remove(node(3), "n"), None);
}

#[test]
fn the_loser_of_concurrent_writes_lives_on_until_it_is_removed() {
    let (loser, winner) =
        (NameRecord::new("n").write(node(1), pack(1)), NameRecord::new("n").write(node(2), pack(2)));
    let derived = "n~0101010101010101.1";
    let both = loser.clone().join(winner);
    assert_eq!(listed(&both), [("n".into(), 2), (derived.into(), 1)]);
    assert_eq!(listed(&both.clone().write(node(3), pack(3))), [("n".into(), 3), (derived.into(), 1)]);
    assert_eq!(listed(&both.clone().remove(node(3), "n").unwrap()), [(derived.into(), 1)]);
    assert_eq!(listed(&both.remove(node(3), derived).unwrap().join(loser)), [("n".into(), 2)]);
}

#[test]
fn a_write_after_a_crash_replaces_those_that_the_crash_lost() {
    let lost = NameRecord::new("n").write(node(1), pack(1)).write(node(1), pack(2));
    let later = NameRecord::new("n").write(Writer { boot: 2, ..node(1) }, pack(3));
    assert_eq!(listed(&lost.join(later)), [("n".into(), 3)]);
}

#[test]
fn a_write_after_a_tombstone_was_erased_outranks_its_other_copies() {
    let tombstone = NameRecord::new("n").write(node(2), pack(1)).remove(node(2), "n").unwrap();
    for writer in [1, 2, 3] {
        let later = NameRecord::new("n").write(Writer { floor: 2, ..node(writer) }, pack(3));
        assert_eq!(listed(&tombstone.clone().join(later)), [("n".into(), 3)]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn copies_merge_in_any_order(steps in prop::collection::vec((0..3usize, 0..6u8), 0..20)) {
        let mut copies = [(); 3].map(|()| NameRecord::new("n"));
        for (at, action) in steps {
            let (copy, writer) = (copies[at].clone(), node(at as u8));
            copies[at] = match action {
                0 | 1 => copy.join(copies[(at + 1 + usize::from(action)) % 3].clone()),
                2 => listed(&copy).pop().and_then(|(name, _)| copy.clone().remove(writer, &name)).unwrap_or(copy),
                number => copy.write(writer, pack(number)),
            };
        }
        let [a, b, c] = copies;
        let all = a.clone().join(b.clone()).join(c.clone());
        prop_assert_eq!(&all, &c.join(b.clone()).join(a.clone()));
        prop_assert_eq!(&all, &all.clone().join(a).join(b));
    }
}
