//! Cuts the binary rules into tiles, each with the rules of a few pairs of children.

use crate::{Lists, Pair, TILE_PAIRS, Term};

/// Pairs with the same labels have the same parents, so they lie together: a parent then has many terms in a tile.
pub fn cut(
    rules: &[([u32; 3], i32)],
    wide: u32,
    label_of: impl Fn(u32) -> u32,
) -> (Lists<Pair>, Lists<u32>, Lists<Term>) {
    let mut keyed = Vec::from_iter(rules.iter().map(|&([parent, left, right], score)| {
        (
            (left >= wide, right >= wide),
            (label_of(left), label_of(right)),
            Pair { left, right },
            parent,
            score,
        )
    }));
    keyed.sort_unstable();
    let (mut pairs, mut parents, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    for with_same_splits in keyed.chunk_by(|one, other| one.0 == other.0) {
        let by_pair = Vec::from_iter(with_same_splits.chunk_by(|one, other| one.2 == other.2));
        for tile in by_pair.chunks(TILE_PAIRS) {
            let mut own = Vec::from_iter((0..).zip(tile).flat_map(|(pair, rules)| {
                rules.iter().map(move |&(.., parent, score)| (parent, Term { pair, score }))
            }));
            own.sort_by_key(|(parent, _)| *parent);
            let by_parent = || own.chunk_by(|one, other| one.0 == other.0);
            pairs.push(Vec::from_iter(tile.iter().map(|rules| rules[0].2)));
            parents.push(Vec::from_iter(by_parent().map(|rules| rules[0].0)));
            terms.extend(by_parent().map(|rules| Vec::from_iter(rules.iter().map(|(_, term)| *term))));
        }
    }
    (pairs.into_iter().collect(), parents.into_iter().collect(), terms.into_iter().collect())
}
