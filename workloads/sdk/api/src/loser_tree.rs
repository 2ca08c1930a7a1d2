//! The k-way merge: says which of several sorted inputs has the least head.
//!
//! The caller keeps the inputs. Those of a task need its host for every step and lend their records, so they are no
//! iterators, which `itertools::kmerge` would need.

/// A tournament: each inner node holds the input that lost there, and node 0 the winner.
///
/// `precedes` compares the heads of two inputs, by their numbers. One that has ended must precede none that has not.
pub struct LoserTree(Vec<usize>);

impl LoserTree {
    pub fn new(inputs: usize, precedes: impl Fn(usize, usize) -> bool) -> Self {
        let mut tree = Self(vec![0; inputs]);
        if inputs > 0 {
            tree.0[0] = tree.play(1, &precedes);
        }
        tree
    }

    /// Makes a `precedes` of each input's head. Of equal heads, the earlier input's comes first.
    pub fn by_head<K: Ord>(head: impl Fn(usize) -> Option<K>) -> impl Fn(usize, usize) -> bool {
        move |one, other| head(one).is_some_and(|own| head(other).is_none_or(|its| (own, one) < (its, other)))
    }

    /// If this input has ended, all have. None if there are no inputs.
    #[inline]
    pub fn winner(&self) -> Option<usize> {
        self.0.first().copied()
    }

    /// Call once the winner has moved on to its next item.
    #[inline]
    pub fn replay(&mut self, precedes: impl Fn(usize, usize) -> bool) {
        let Some(mut winner) = self.winner() else { return };
        let mut node = (self.0.len() + winner) / 2;
        while node > 0 {
            if precedes(self.0[node], winner) {
                std::mem::swap(&mut self.0[node], &mut winner);
            }
            node /= 2;
        }
        self.0[0] = winner;
    }

    /// Fills the tree below `node`, and returns the winner there.
    fn play(&mut self, node: usize, precedes: &impl Fn(usize, usize) -> bool) -> usize {
        if let Some(input) = node.checked_sub(self.0.len()) {
            return input;
        }
        let (left, right) = (self.play(2 * node, precedes), self.play(2 * node + 1, precedes));
        let (winner, loser) = if precedes(right, left) { (right, left) } else { (left, right) };
        self.0[node] = loser;
        winner
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn any_number_of_inputs_merge_by_head_and_then_by_input() {
        for count in 0..20 {
            let input = |number: usize| VecDeque::from_iter((0..number * 7 % 5).map(|at| at * (number % 3)));
            let mut inputs = Vec::from_iter((0..count).map(input));
            let numbered = inputs
                .iter()
                .zip(0..)
                .flat_map(|(items, input)| items.iter().map(move |&item| (item, input)));
            let (mut expected, mut merged) = (Vec::from_iter(numbered), Vec::new());
            expected.sort();
            let mut tree = LoserTree::new(count, LoserTree::by_head(|input| inputs[input].front()));
            while let Some(next) = tree.winner().and_then(|input| Some((inputs[input].pop_front()?, input))) {
                merged.push(next);
                tree.replay(LoserTree::by_head(|input| inputs[input].front()));
            }
            assert_eq!(merged, expected);
        }
    }
}
