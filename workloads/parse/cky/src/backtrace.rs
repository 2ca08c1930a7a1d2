//! Reads the best derivation off a chart, by finding at each node a rule that gives its score.
//!
//! Ties go to no unary rule, then to the unary child that is numbered first; then to the shortest left child, the
//! likelier rule, and the children that are numbered first.

use mesh_grammar::score::IMPOSSIBLE;
use mesh_grammar::{Grammar, Link};

use crate::chart::Scores;
use crate::tree::{Node, Parse};

/// A symbol over a span, and the score that it must have.
#[derive(Clone, Copy)]
struct Goal {
    start: usize,
    width: usize,
    symbol: u32,
    score: i32,
}

struct Search<'a, S> {
    grammar: &'a Grammar,
    words: &'a [u32],
    chart: &'a S,
    /// The scores of the goal's own span.
    own: Vec<i32>,
    /// Of its left and right children, at each split read so far.
    children: Vec<i32>,
    /// For each such split, the best sum of two children, and where their scores start.
    splits: Vec<(i32, usize)>,
}

pub fn backtrace(grammar: &Grammar, words: &[u32], chart: &impl Scores) -> Option<Parse> {
    let mut search =
        Search { grammar, words, chart, own: Vec::new(), children: Vec::new(), splits: Vec::new() };
    let root = Goal { start: 0, width: words.len(), symbol: grammar.rules.start, score: 0 };
    let score = *search.read_own(root).get(root.symbol as usize).filter(|&&score| score > IMPOSSIBLE)?;
    let (mut goals, mut nodes) = (vec![Goal { score, ..root }], Vec::new());
    while let Some(goal) = goals.pop() {
        let children = search.explain(goal, &mut nodes)?;
        goals.extend(children.into_iter().flatten().rev());
    }
    let of_words: i64 = words.iter().map(|&word| i64::from(grammar.word_scores[word as usize])).sum();
    Some(Parse { score: i64::from(score) + of_words, nodes })
}

impl<S: Scores> Search<'_, S> {
    fn read_own(&mut self, goal: Goal) -> &[i32] {
        self.own.clear();
        self.own.resize(self.grammar.rules.symbols_at(goal.width), IMPOSSIBLE);
        self.chart.read(goal.start, goal.width, &mut self.own);
        &self.own
    }

    /// Adds the span's nodes, and returns the goals of its children, if it has any.
    fn explain(&mut self, goal: Goal, nodes: &mut Vec<Node>) -> Option<Option<[Goal; 2]>> {
        self.children.clear();
        self.splits.clear();
        let children = if goal.width == 1 { 0 } else { 2 };
        if let Some(found) = self.explain_bottom(goal) {
            nodes.push(Node { symbol: goal.symbol, children });
            return Some(found);
        }
        self.read_own(goal);
        let grammar = self.grammar;
        for index in grammar.rules.unary.range(goal.symbol as usize) {
            let Link { symbol, score } = grammar.rules.unary.items[index];
            let child = Goal { symbol, score: goal.score - score, ..goal };
            // A score before the unary rules is no better than the one after them.
            if self.own.get(symbol as usize).is_some_and(|&best| best >= child.score)
                && let Some(found) = self.explain_bottom(child)
            {
                let chain = [goal.symbol].into_iter().chain(grammar.chains.list(index).iter().copied());
                nodes.extend(
                    chain.map(|symbol| Node { symbol, children: 1 }).chain([Node { symbol, children }]),
                );
                return Some(found);
            }
        }
        None
    }

    /// By a word or a binary rule.
    fn explain_bottom(&mut self, goal: Goal) -> Option<Option<[Goal; 2]>> {
        let rules = &self.grammar.rules;
        if goal.width == 1 {
            let tags = rules.tags.list(self.words[goal.start] as usize);
            return tags
                .iter()
                .any(|tag| (tag.symbol, tag.score) == (goal.symbol, goal.score))
                .then_some(None);
        }
        let candidates = Some(rules.binary.list(goal.symbol as usize)).filter(|rules| !rules.is_empty())?;
        for split in 1..goal.width {
            let (bound, at) = self.read_split(goal, split);
            let (lefts, rights) =
                self.children[at..].split_at_checked(rules.symbols_at(split)).unwrap_or_default();
            let rights = rights.get(..rules.symbols_at(goal.width - split)).unwrap_or_default();
            for rule in candidates.iter().take_while(|rule| bound + rule.score >= goal.score) {
                let (left, right) = (rule.children.left, rule.children.right);
                if let (Some(&one), Some(&other)) = (lefts.get(left as usize), rights.get(right as usize))
                    && one + other + rule.score == goal.score
                {
                    return Some(Some([
                        Goal { start: goal.start, width: split, symbol: left, score: one },
                        Goal {
                            start: goal.start + split,
                            width: goal.width - split,
                            symbol: right,
                            score: other,
                        },
                    ]));
                }
            }
        }
        None
    }

    fn read_split(&mut self, goal: Goal, split: usize) -> (i32, usize) {
        if self.splits.len() < split {
            let (at, mut bound) = (self.children.len(), 0);
            for (start, width) in [(goal.start, split), (goal.start + split, goal.width - split)] {
                let first = self.children.len();
                self.children.resize(first + self.grammar.rules.symbols_at(width), IMPOSSIBLE);
                let scores = &mut self.children[first..];
                let len = if self.chart.read(start, width, scores) { scores.len() } else { 0 };
                bound += scores[..len].iter().fold(IMPOSSIBLE, |best, &next| best.max(next));
            }
            self.splits.push((bound, at));
        }
        self.splits[split - 1]
    }
}
