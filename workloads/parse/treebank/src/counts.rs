//! Counts the rules and the tagged words of trees, once those are annotated and made binary.

use std::collections::BTreeMap;

use mesh_grammar::text::quoted;
use serde::{Deserialize, Serialize};

use crate::{Body, Tree};

/// How much of a node's surroundings its state remembers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Markov {
    /// The node itself and its nearest ancestors.
    pub vertical: u8,
    /// The siblings before it, within a long rule.
    pub horizontal: u8,
}

/// A label, and what it remembers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct State(pub String, pub String);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Event {
    /// A parent, and its one or two children.
    Rule(State, State, Option<State>),
    /// Also says whether the word is its sentence's first.
    Word(State, String, bool),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub BTreeMap<Event, u64>);

impl Counts {
    pub fn add(&mut self, event: Event, count: u64) {
        let sum = self.0.entry(event).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Takes a normalised tree, whole or not at all. Returns how many words it has.
    pub fn add_tree(&mut self, tree: &Tree<'_>, markov: Markov) -> Result<u64, String> {
        let mut walk = Walk { markov, ancestors: Vec::new(), events: Vec::new(), words: 0 };
        walk.visit(tree)?;
        walk.events.into_iter().for_each(|event| self.add(event, 1));
        Ok(walk.words)
    }
}

struct Walk<'a> {
    markov: Markov,
    ancestors: Vec<&'a str>,
    events: Vec<Event>,
    words: u64,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, tree: &Tree<'a>) -> Result<State, String> {
        let remembered =
            self.ancestors.iter().rev().take(usize::from(self.markov.vertical).saturating_sub(1));
        let state = State(tree.label.into(), remembered.flat_map(|label| ["^", label]).collect());
        match &tree.body {
            Body::Word(word) if tree.label.is_empty() => {
                return Err(format!("the word {} has no tag", quoted(word)));
            }
            _ if tree.label.is_empty() => return Err("a bracket within the tree has no label".into()),
            _ if tree.label.len() > 1 && tree.label.starts_with('@') => {
                return Err(format!(
                    "the label {} starts with @, which marks binarisation",
                    quoted(tree.label)
                ));
            }
            Body::Word(word) => {
                self.events.push(Event::Word(state.clone(), (*word).into(), self.words == 0));
                self.words += 1;
            }
            Body::Children(children) => {
                self.ancestors.push(tree.label);
                let states = children.iter().map(|child| self.visit(child)).collect::<Result<Vec<_>, _>>()?;
                self.ancestors.pop();
                self.binarise(&state, &states);
            }
        }
        Ok(state)
    }

    fn binarise(&mut self, whole: &State, children: &[State]) {
        let mut parent = whole.clone();
        for (position, child) in children.iter().enumerate() {
            let rest = match &children[position + 1..] {
                last @ ([] | [_]) => {
                    return self.events.push(Event::Rule(parent, child.clone(), last.first().cloned()));
                }
                _ => {
                    let before =
                        &children[(position + 1).saturating_sub(self.markov.horizontal.into())..=position];
                    let memory =
                        before.iter().fold(whole.1.clone(), |memory, sibling| memory + "<" + &sibling.0);
                    State(format!("@{}", whole.0), memory)
                }
            };
            self.events.push(Event::Rule(parent, child.clone(), Some(rest.clone())));
            parent = rest;
        }
    }
}
