//! Whole histories, as `mesh-sim` runs them.

use std::collections::BTreeSet;
use std::ops::Range;

use mesh_protocols::testing::Rare;
use mesh_sim::{History, Options};

const SEEDS: Range<u64> = 0..6000;

fn sound(seed: u64, nodes: Option<u16>) -> History {
    let history = mesh_sim::run(seed, Options { nodes, ..Options::default() });
    assert!(history.violations.is_empty(), "seed {seed}:\n{}", history.journal.join("\n"));
    history
}

#[test]
fn fixed_seeds_keep_every_invariant_and_reach_every_rare_branch() {
    let half = |parity| {
        let seeds = SEEDS.filter(|seed| seed % 2 == parity);
        seeds.flat_map(|seed| sound(seed, None).reached.into_keys()).collect::<BTreeSet<_>>()
    };
    let reached = std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        &half(0) | &odd.join().unwrap()
    });
    assert_eq!(Vec::from_iter(reached), Rare::ALL);
}

#[test]
fn thirty_nodes_keep_every_invariant() {
    assert!((0..4).map(|seed| sound(seed, Some(30)).jobs).sum::<usize>() > 0);
}

#[test]
fn a_seed_gives_one_history() {
    assert_eq!(sound(7, None), sound(7, None));
    assert_ne!(sound(7, None).trace_hash, sound(8, None).trace_hash);
}

/// Any change to what nodes send changes these. `UPDATE_EXPECT=1` rewrites them.
#[test]
fn a_seed_gives_the_same_trace_on_every_machine() {
    let traces: String = (0..8).map(|seed| format!("{seed} {}\n", sound(seed, None).trace_hash)).collect();
    expect_test::expect_file!["traces.txt"].assert_eq(&traces);
}
