//! Projects a latent grammar onto its labels. A substate's rules weigh as much as the grammar expects to use it.

use std::collections::BTreeMap;

use super::{Scored, take_best};
use crate::score::{self, IMPOSSIBLE};
use crate::stored::{MAX_PRUNED_LABELS, MAX_PRUNED_SUBSTATES};
use crate::{Blocks, Grammar, Link, Lists, OCTET, Pruning, Strip};

/// How deep the trees are over which uses are expected.
const DEPTH: usize = 24;
/// The share of a substate that no tree uses.
const LEAST_SHARE: f64 = 1e-9;
/// With fewer rules to a coarse one, the coarse pass costs more than it saves.
const MIN_RULES_PER_BLOCK: usize = 4;
/// The fine pass does without rules below this, about one in ten million, which halves its time.
const LEAST_SCORE: i32 = -16 * score::PER_NAT;

/// `None` if pruning would not pay.
pub fn project(grammar: &Grammar, fine: &Scored) -> Option<Pruning> {
    let labels = Some(grammar.labels.count()).filter(|&labels| labels <= MAX_PRUNED_LABELS)?;
    grammar.symbols.iter().all(|own| own.len() <= MAX_PRUNED_SUBSTATES).then_some(())?;
    let (label, shares) = (|symbol: u32| grammar.symbols.items[symbol as usize].label, shares(grammar, fine));
    let project_tags = |tags: &Vec<Link>| {
        let summed = sum_up(tags.iter().map(|tag| ([tag.symbol], tag.score)), label, &shares);
        let mut links = Vec::from_iter(summed.into_iter().map(|([symbol], score)| Link { symbol, score }));
        take_best(&mut links);
        links
    };
    let coarse = Scored {
        symbols: labels,
        start: label(fine.start),
        wide: grammar.symbols.starts.partition_point(|&first| first < fine.wide) as u32,
        tags: fine.tags.iter().map(project_tags).collect(),
        unary: sum_up(fine.unary.iter().copied(), label, &shares),
        binary: sum_up(fine.binary.iter().copied(), label, &shares),
    };
    let coarse = coarse.tabulate(|label| label);
    let binary = (0..).zip(coarse.binary.iter()).flat_map(|(parent, rules)| {
        rules.iter().map(move |rule| [parent, rule.children.left, rule.children.right])
    });
    let unary = (0..)
        .zip(coarse.unary.iter())
        .flat_map(|(parent, rules)| rules.iter().map(move |rule| [parent, rule.symbol]));
    let (binary_blocks, unary_blocks) =
        (blocks(grammar, binary, &fine.binary), blocks(grammar, unary, &fine.unary));
    let pays = fine.binary.len() >= MIN_RULES_PER_BLOCK * binary_blocks.firsts.len().max(1);
    pays.then_some(Pruning { coarse, binary_blocks, unary_blocks })
}

/// Each symbol's share of its label's expected uses.
fn shares(grammar: &Grammar, fine: &Scored) -> Vec<f64> {
    let binary = fine.binary.iter().map(|(rule, score)| (&rule[..], score::probability(*score)));
    let unary = fine.unary.iter().map(|(rule, score)| (&rule[..], score::probability(*score)));
    let (rules, mut totals) = (Vec::from_iter(binary.chain(unary)), vec![0.0_f64; fine.symbols]);
    rules.iter().for_each(|(rule, chance)| totals[rule[0] as usize] += chance);
    let (mut uses, mut level) = (vec![0.0; fine.symbols], vec![0.0; fine.symbols]);
    level[fine.start as usize] = 1.0;
    for _ in 0..DEPTH {
        // With chains folded in, a symbol's rules add up to more than one.
        let above = Vec::from_iter(level.iter().zip(&totals).map(|(uses, total)| uses / total.max(1.0)));
        uses.iter_mut().zip(&mut level).for_each(|(sum, more)| *sum += std::mem::take(more));
        for (rule, chance) in &rules {
            rule[1..].iter().for_each(|&child| level[child as usize] += above[rule[0] as usize] * chance);
        }
    }
    for label in 0..grammar.labels.count() {
        let own = &mut uses[grammar.symbols.range(label)];
        let total = own.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        own.iter_mut().for_each(|share| *share = (*share / total).max(LEAST_SHARE));
    }
    uses
}

/// A rule's first symbol is its parent.
fn sum_up<const N: usize>(
    rules: impl Iterator<Item = ([u32; N], i32)>,
    label: impl Fn(u32) -> u32,
    shares: &[f64],
) -> Vec<([u32; N], i32)> {
    let mut sums = BTreeMap::<_, f64>::new();
    for (rule, score) in rules {
        *sums.entry(rule.map(&label)).or_default() += shares[rule[0] as usize] * score::probability(score);
    }
    sums.into_iter().map(|(rule, sum)| (rule, score::of(sum.max(f64::MIN_POSITIVE)))).collect()
}

fn blocks<const N: usize>(
    grammar: &Grammar,
    coarse: impl Iterator<Item = [u32; N]>,
    fine: &[([u32; N], i32)],
) -> Blocks {
    let own = |label: u32| grammar.symbols.range(label as usize);
    let octets = |label: u32| own(label).len().div_ceil(OCTET);
    let (mut firsts, mut found, mut lists) = (Vec::new(), BTreeMap::new(), 0);
    for rule in coarse {
        firsts.push(lists as u32);
        found.insert(rule, lists);
        lists += octets(rule[0]);
    }
    let mut strips = BTreeMap::new();
    for (rule, score) in fine {
        let labels = rule.map(|symbol| grammar.symbols.items[symbol as usize].label);
        let substate = |at: usize| rule[at] as usize - own(labels[at]).start;
        let children = (1..N).fold(0, |place, at| place * octets(labels[at]) * OCTET + substate(at));
        let key = ((found[&labels] + substate(0) / OCTET) as u32, children as u32);
        strips.entry(key).or_insert([IMPOSSIBLE; OCTET])[substate(0) % OCTET] = *score;
    }
    strips.retain(|_, scores| scores.iter().any(|&score| score > LEAST_SCORE));
    let strips = strips.into_iter().map(|((list, children), scores)| (list, Strip { children, scores }));
    Blocks { firsts: firsts.into(), strips: Lists::grouped(lists, strips) }
}
