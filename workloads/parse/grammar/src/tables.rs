//! A compiled grammar.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{Array, Lists};

/// So many pairs' scores fit in a core's first cache, and in a GPU block's shared memory.
pub const TILE_PAIRS: usize = 128;
pub const OCTET: usize = 8;

/// The scores of eight substates.
pub type Octet = [i32; OCTET];

#[derive(Clone, Debug)]
pub struct Grammar {
    /// As trees show them. That of a node which trees leave out is empty.
    pub labels: Lists<u8>,
    /// Each label's. Their order is the symbols' numbering.
    pub symbols: Lists<Symbol>,
    /// In the order of their bytes.
    pub words: Lists<u8>,
    /// Each word's best score, which [`Rules::tags`] leaves out so that long sentences stay in range.
    pub word_scores: Array<i32>,
    pub rules: Rules,
    /// The symbols that each of [`Rules::unary`] passes through, from the top.
    pub chains: Lists<u32>,
    pub pruning: Option<Pruning>,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub start: u32,
    /// The symbols below this may cover several words, and the others only one.
    pub wide: u32,
    /// By word.
    pub tags: Lists<Link>,
    /// By parent, in the order of the children. A span takes at most one.
    pub unary: Lists<Link>,
    /// By parent, best first.
    pub binary: Lists<Binary>,
    /// The binary rules again, by tile: its pairs of children, which all have the same splits, and its parents.
    pub pairs: Lists<Pair>,
    pub parents: Lists<u32>,
    /// For each item of `parents`.
    pub terms: Lists<Term>,
}

/// A grammar over labels alone, and for each of its rules the scores of all the rules that it stands for.
#[derive(Clone, Debug)]
pub struct Pruning {
    pub coarse: Rules,
    pub binary_blocks: Blocks,
    pub unary_blocks: Blocks,
}

/// A coarse rule has a list for each octet of its parent's substates. Most would be empty if they were tables.
#[derive(Clone, Debug)]
pub struct Blocks {
    /// Each rule's first list.
    pub firsts: Array<u32>,
    pub strips: Lists<Strip>,
}

/// The rules from an octet of parents to the same children.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Strip {
    /// By the left substate and then the right, whose number is rounded up to whole octets.
    pub children: u32,
    pub scores: Octet,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Symbol {
    pub label: u32,
    /// As the grammar's files number it.
    pub substate: u32,
}

/// A tag of a word, or the child of a unary rule.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Link {
    pub symbol: u32,
    pub score: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Pair {
    pub left: u32,
    pub right: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Binary {
    pub children: Pair,
    pub score: i32,
}

/// A binary rule within a tile.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Term {
    pub pair: u32,
    pub score: i32,
}

impl Grammar {
    /// Empty if trees leave the symbol out.
    pub fn label_of(&self, symbol: u32) -> &[u8] {
        self.labels.list(self.symbols.items[symbol as usize].label as usize)
    }
}

impl Rules {
    pub fn symbol_count(&self) -> usize {
        self.unary.count()
    }

    /// How many symbols may cover so many words.
    #[inline(always)]
    pub fn symbols_at(&self, width: usize) -> usize {
        if width == 1 { self.symbol_count() } else { self.wide as usize }
    }

    /// The widths that the pair's left child may have, in a span of two words or more.
    #[inline(always)]
    pub fn splits(&self, pair: Pair, width: usize) -> Range<usize> {
        let first = if pair.right < self.wide { 1 } else { width - 1 };
        first..if pair.left < self.wide { width } else { 2 }
    }
}
