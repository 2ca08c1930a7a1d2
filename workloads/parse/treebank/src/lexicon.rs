//! Estimates P(word | state) by Bayes' rule from P(state | word), which can be smoothed: a word's tags lean on its
//! signature's, and its states on those of its tags.

use std::collections::BTreeMap;

use mesh_grammar::words::{UNKNOWN, and_shorter, signature};

use crate::training::Usage;
use crate::{Counts, Event, State};

/// How many sightings each fallback is worth.
const SIGNATURE_WEIGHT: f64 = 0.3;
const UNKNOWN_WEIGHT: f64 = 1.0;
const STATE_WEIGHT: f64 = 2.0;
/// A tag that a word was never seen with is left out below this.
const LEAST_CHANCE: f64 = 1e-3;

#[derive(Default)]
struct Sightings<'a> {
    total: f64,
    tags: BTreeMap<&'a str, f64>,
    states: BTreeMap<&'a State, f64>,
}

type Chances<'a> = BTreeMap<&'a str, f64>;

impl<'a> Sightings<'a> {
    fn add(&mut self, state: &'a State, count: f64) {
        self.total += count;
        *self.tags.entry(&state.0).or_default() += count;
        *self.states.entry(state).or_default() += count;
    }

    fn tag_chances(&self, fallback: &Chances<'a>, weight: f64) -> Chances<'a> {
        let mut chances: Chances<'a> = fallback.iter().map(|(&tag, chance)| (tag, weight * chance)).collect();
        self.tags.iter().for_each(|(tag, count)| *chances.entry(tag).or_default() += count);
        chances.values_mut().for_each(|chance| *chance /= self.total + weight);
        chances.retain(|tag, chance| *chance >= LEAST_CHANCE || self.tags.contains_key(tag));
        chances
    }
}

pub fn estimate(counts: &Counts, usages: &BTreeMap<&State, Usage>, rare: u32) -> String {
    let tagged = Vec::from_iter(counts.0.iter().filter_map(|(event, &count)| match event {
        Event::Word(state, word, is_first) => Some((state, word.as_str(), *is_first, count as f64)),
        Event::Rule(..) => None,
    }));
    let (mut all, mut words) = (Sightings::default(), BTreeMap::<&str, Sightings<'_>>::new());
    for &(state, word, _, count) in &tagged {
        all.add(state, count);
        words.entry(word).or_default().add(state, count);
    }
    let rare = words.values().map(|word| word.total).fold(f64::INFINITY, f64::min).max(rare.into());
    let (mut unknown, mut signatures) = (Sightings::default(), BTreeMap::<String, Sightings<'_>>::new());
    for &(state, word, is_first, count) in tagged.iter().filter(|(_, word, ..)| words[word].total <= rare) {
        unknown.add(state, count);
        signatures
            .entry(signature(word, is_first, |word| words.contains_key(word)))
            .or_default()
            .add(state, count);
    }
    let of_unknown = unknown.tag_chances(&Chances::new(), 0.0);
    signatures.entry(UNKNOWN.into()).or_insert(unknown);
    let of_signatures = BTreeMap::from_iter(
        signatures.iter().map(|(name, seen)| (name.as_str(), seen.tag_chances(&of_unknown, UNKNOWN_WEIGHT))),
    );

    let mut states = BTreeMap::<&str, Vec<(&State, Usage)>>::new();
    usages.iter().for_each(|(state, usage)| states.entry(&state.0).or_default().push((state, *usage)));
    let mut text = String::new();
    let mut write = |word: &str, seen: &Sightings<'_>, chances: &Chances<'_>| {
        for (tag, chance) in chances {
            let of_state = |(state, usage): &(&State, Usage)| {
                let usual = all.states.get(state).unwrap_or(&0.0) / all.tags[tag];
                let share = (seen.states.get(state).unwrap_or(&0.0) + STATE_WEIGHT * usual)
                    / (seen.tags.get(tag).unwrap_or(&0.0) + STATE_WEIGHT);
                format!("{:.4e}", (chance * share * seen.total / usage.total).min(1.0))
            };
            text +=
                &format!("{tag} {word} [{}]\n", Vec::from_iter(states[tag].iter().map(of_state)).join(", "));
        }
    };
    for (word, seen) in &words {
        let own = signature(word, false, |_| false);
        let fallback = and_shorter(&own).find_map(|name| of_signatures.get(name)).unwrap_or(&of_unknown);
        write(word, seen, &seen.tag_chances(fallback, SIGNATURE_WEIGHT));
    }
    signatures.iter().for_each(|(name, seen)| write(name, seen, &of_signatures[name.as_str()]));
    text
}
