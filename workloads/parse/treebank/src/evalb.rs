//! Labelled bracket scores, as evalb gives them with its `COLLINS.prm`, and with the top node left out under any name.

use mesh_grammar::text::quoted;
use serde::Serialize;

use crate::tree::{EMPTY_ELEMENT, TOP_LABELS, category};
use crate::{Body, Tree};

const PUNCTUATION: [&str; 5] = [",", ":", "``", "''", "."];
/// The most words of a sentence in [`Scores::short`].
pub const SHORT_WORDS: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    sentences: u64,
    errors: u64,
    skipped: u64,
    gold: u64,
    test: u64,
    matched: u64,
    complete: u64,
    crossing: u64,
    words: u64,
    right_tags: u64,
}

/// The shares are percentages, over the valid sentences.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub sentences: u64,
    /// Those whose words differ from the gold tree's.
    pub errors: u64,
    /// Those with no parse.
    pub skipped: u64,
    pub valid: u64,
    pub recall: f64,
    pub precision: f64,
    pub f1: f64,
    pub complete_match: f64,
    pub average_crossing: f64,
    pub tagging_accuracy: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Scores {
    pub all: Tally,
    pub short: Tally,
}

#[derive(Default)]
struct Flat<'a> {
    /// Each with its tag, and without punctuation.
    words: Vec<(&'a str, &'a str)>,
    /// With punctuation.
    length: usize,
    brackets: Vec<(usize, usize, &'a str)>,
}

impl<'a> Flat<'a> {
    fn of(tree: &Tree<'a>) -> Self {
        let mut flat = Self::default();
        flat.add(tree);
        flat.brackets.sort_unstable();
        flat
    }

    fn add(&mut self, tree: &Tree<'a>) {
        match &tree.body {
            Body::Word(_) if tree.label == EMPTY_ELEMENT => {}
            Body::Word(word) => {
                self.length += 1;
                self.words.extend((!PUNCTUATION.contains(&tree.label)).then_some((*word, tree.label)));
            }
            Body::Children(children) => {
                let (start, label) = (self.words.len(), category(tree.label));
                children.iter().for_each(|child| self.add(child));
                if self.words.len() > start && !TOP_LABELS.contains(&label) {
                    self.brackets.push((
                        start,
                        self.words.len(),
                        if label == "PRT" { "ADVP" } else { label },
                    ));
                }
            }
        }
    }
}

impl Scores {
    /// Returns why the sentence counts as an error, if it does.
    pub fn add(&mut self, gold: &Tree<'_>, test: &Tree<'_>) -> Option<String> {
        let (gold, test) = (Flat::of(gold), Flat::of(test));
        let differing = gold.words.iter().zip(&test.words).find(|(one, other)| one.0 != other.0);
        let error = match (gold.words.len(), test.words.len(), differing) {
            (_, 0, _) => None,
            (ours, theirs, _) if ours != theirs => {
                Some(format!("it has {theirs} words beside punctuation, and the gold tree {ours}"))
            }
            (.., differing) => {
                differing.map(|(one, other)| format!("it has {} for {}", quoted(other.0), quoted(one.0)))
            }
        };
        for tally in
            [&mut self.all].into_iter().chain((gold.length <= SHORT_WORDS).then_some(&mut self.short))
        {
            tally.sentences += 1;
            match &error {
                Some(_) => tally.errors += 1,
                None if test.words.is_empty() => tally.skipped += 1,
                None => tally.compare(&gold, &test),
            }
        }
        error
    }
}

impl Tally {
    fn compare(&mut self, gold: &Flat<'_>, test: &Flat<'_>) {
        let copies = |bracket| {
            test.brackets.partition_point(|other| other <= bracket)
                - test.brackets.partition_point(|other| other < bracket)
        };
        let matched: usize =
            gold.brackets.chunk_by(PartialEq::eq).map(|same| same.len().min(copies(&same[0]))).sum();
        let crosses = |&&(start, end, _): &&(usize, usize, &str)| {
            gold.brackets.iter().any(|&(from, to, _)| {
                (from < start && start < to && to < end) || (start < from && from < end && end < to)
            })
        };
        self.gold += gold.brackets.len() as u64;
        self.test += test.brackets.len() as u64;
        self.matched += matched as u64;
        self.complete += u64::from(gold.brackets == test.brackets);
        self.crossing += test.brackets.iter().filter(crosses).count() as u64;
        self.words += gold.words.len() as u64;
        self.right_tags +=
            gold.words.iter().zip(&test.words).filter(|(one, other)| one == other).count() as u64;
    }

    pub fn summary(&self) -> Summary {
        let Self { sentences, errors, skipped, .. } = *self;
        let (valid, share) =
            (sentences - errors - skipped, |part: u64, whole: u64| part as f64 / whole.max(1) as f64);
        Summary {
            sentences,
            errors,
            skipped,
            valid,
            recall: 100.0 * share(self.matched, self.gold),
            precision: 100.0 * share(self.matched, self.test),
            f1: 100.0 * share(2 * self.matched, self.gold + self.test),
            complete_match: 100.0 * share(self.complete, valid),
            average_crossing: share(self.crossing, valid),
            tagging_accuracy: 100.0 * share(self.right_tags, self.words),
        }
    }
}

/// Pairs the trees of two texts in order, and gives `note` the line and cause of each error. A text comes with its name.
pub fn score(
    gold: (&str, &str),
    test: (&str, &str),
    mut note: impl FnMut(usize, String),
) -> Result<Scores, String> {
    let read = |(name, text)| {
        let mut trees = Vec::new();
        crate::read_trees(text, |line, tree| {
            trees
                .push(tree.map(|tree| (line, tree)).map_err(|cause| format!("{name}, line {line}: {cause}")));
        });
        let trees = trees.into_iter().collect::<Result<Vec<_>, _>>()?;
        if trees.is_empty() {
            Err(format!("{name} has no trees: give a file of Penn brackets"))
        } else {
            Ok(trees)
        }
    };
    let (golds, tests, mut scores) = (read(gold)?, read(test)?, Scores::default());
    if golds.len() != tests.len() {
        let counts = format!("{} has {} trees, but {} has {}", gold.0, golds.len(), test.0, tests.len());
        return Err(format!("{counts}: give the same sentences in the same order"));
    }
    for ((_, gold), (line, test)) in golds.iter().zip(&tests) {
        scores.add(gold, test).into_iter().for_each(|cause| note(*line, cause));
    }
    Ok(scores)
}
