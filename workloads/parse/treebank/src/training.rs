//! Turns counts into a grammar's files, in the Berkeley Parser's syntax. What a state remembers is its substate.

use std::collections::BTreeMap;

use crate::{Counts, Event, State, lexicon};

pub struct Trained {
    pub rules: String,
    pub lexicon: String,
    /// What each substate stands for.
    pub states: String,
}

/// Of one state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub substate: usize,
    /// As a parent or a tag.
    pub total: f64,
}

/// Words seen at most `rare` times stand in for unknown ones.
pub fn train(counts: &Counts, rare: u32) -> Trained {
    let mut states = BTreeMap::<&State, Usage>::new();
    for (Event::Rule(state, ..) | Event::Word(state, ..), &count) in &counts.0 {
        states.entry(state).or_default().total += count as f64;
    }
    let mut substates = BTreeMap::<&str, usize>::new();
    for (state, usage) in &mut states {
        let next = substates.entry(&state.0).or_default();
        usage.substate = std::mem::replace(next, *next + 1);
    }
    let name = |state: &State| format!("{}_{}", state.0, states.get(state).map_or(0, |usage| usage.substate));
    let rule = |(event, &count): (&Event, &u64)| {
        let Event::Rule(parent, left, right) = event else { return None };
        let children = Vec::from_iter([left].into_iter().chain(right).map(name)).join(" ");
        Some(format!("{} -> {children} {:.6e}\n", name(parent), count as f64 / states[parent].total))
    };
    Trained {
        rules: counts.0.iter().filter_map(rule).collect(),
        lexicon: lexicon::estimate(counts, &states, rare),
        states: states.keys().map(|state| format!("{}\t{}{}\n", name(state), state.0, state.1)).collect(),
    }
}
