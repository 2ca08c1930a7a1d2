//! A compiled grammar as bytes: a header, then each array after its length, in little-endian order.
//!
//! Reading copies nothing. It checks every index, since the bytes may come from anyone and a GPU checks none.

use bytemuck::Pod;
use bytes::{Buf, Bytes};

use crate::score::is_sound;
use crate::{Array, Blocks, Grammar, Link, Lists, OCTET, Pair, Pruning, Rules, TILE_PAIRS};

const MAGIC: [u8; 4] = *b"mgrm";
/// The pruned parser keeps a table of all pairs of labels.
pub(crate) const MAX_PRUNED_LABELS: usize = 512;
/// And one of all pairs of two labels' substates.
pub(crate) const MAX_PRUNED_SUBSTATES: usize = 256;
pub(crate) const MAX_SYMBOLS: usize = 1 << 20;

const _: () = assert!(cfg!(target_endian = "little"));

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the compiled grammar is damaged or of another version: submit the job with this meshctl")]
pub struct Damaged;

trait Stored: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(bytes: &mut Bytes) -> Option<Self>;
}

impl Stored for u32 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn read(bytes: &mut Bytes) -> Option<Self> {
        bytes.try_get_u32_le().ok()
    }
}

impl<T: Pod> Stored for Array<T> {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u32).write(out);
        out.extend(bytemuck::cast_slice::<T, u8>(self));
        out.resize(out.len().next_multiple_of(4), 0);
    }

    fn read(bytes: &mut Bytes) -> Option<Self> {
        let len = (u32::read(bytes)? as usize).checked_mul(size_of::<T>())?;
        let padded = len.checked_next_multiple_of(4).filter(|&padded| padded <= bytes.len())?;
        Self::over(bytes.split_to(padded).slice(..len))
    }
}

impl<T: Pod> Stored for Lists<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.starts.write(out);
        self.items.write(out);
    }

    fn read(bytes: &mut Bytes) -> Option<Self> {
        let Self { starts, items } = Self { starts: Stored::read(bytes)?, items: Stored::read(bytes)? };
        let fits = starts.is_sorted() && (*starts.first()?, *starts.last()? as usize) == (0, items.len());
        fits.then_some(Self { starts, items })
    }
}

impl<T: Stored> Stored for Option<T> {
    fn write(&self, out: &mut Vec<u8>) {
        u32::from(self.is_some()).write(out);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(bytes: &mut Bytes) -> Option<Self> {
        if u32::read(bytes)? == 0 { Some(None) } else { T::read(bytes).map(Some) }
    }
}

macro_rules! stored_fields {
    ($type:ty: $($field:ident),*) => {
        impl Stored for $type {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)*
            }

            fn read(bytes: &mut Bytes) -> Option<Self> {
                Some(Self { $($field: Stored::read(bytes)?),* })
            }
        }
    };
}

stored_fields!(Grammar: labels, symbols, words, word_scores, rules, chains, pruning);
stored_fields!(Rules: start, wide, tags, unary, binary, pairs, parents, terms);
stored_fields!(Pruning: coarse, binary_blocks, unary_blocks);
stored_fields!(Blocks: firsts, strips);

impl Grammar {
    /// Raised whenever the same files would compile to other bytes.
    pub const VERSION: u32 = 1;

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        Self::VERSION.write(&mut out);
        self.write(&mut out);
        out
    }

    /// `bytes` must start at a multiple of four, as a mapping and an allocation do.
    pub fn from_bytes(mut bytes: Bytes) -> Result<Self, Damaged> {
        let header = [u32::read(&mut bytes), u32::read(&mut bytes)];
        let is_known = header == [Some(u32::from_le_bytes(MAGIC)), Some(Self::VERSION)];
        let grammar = is_known.then(|| Self::read(&mut bytes)).flatten();
        grammar.filter(|grammar| bytes.is_empty() && grammar.is_sound()).ok_or(Damaged)
    }

    fn is_sound(&self) -> bool {
        let Self { labels, symbols, words, word_scores, rules, chains, pruning } = self;
        let owns = |(label, own): (u32, &[crate::Symbol])| {
            !own.is_empty() && own.iter().all(|symbol| symbol.label == label)
        };
        labels.count() == symbols.count()
            && (0..).zip(symbols.iter()).all(owns)
            && word_scores.len() == words.count()
            && rules.is_sound(symbols.items.len(), words.count())
            && chains.count() == rules.unary.items.len()
            && chains.items.iter().all(|&symbol| (symbol as usize) < symbols.items.len())
            && pruning.as_ref().is_none_or(|pruning| pruning.is_sound(self))
    }
}

impl Rules {
    fn is_sound(&self, symbols: usize, words: usize) -> bool {
        let exists = |symbol: u32| (symbol as usize) < symbols;
        let both_exist = |pair: &Pair| exists(pair.left) && exists(pair.right);
        let is_link = |link: &Link| exists(link.symbol) && is_sound(link.score);
        let is_tile = |tile: usize| {
            let pairs = self.pairs.list(tile).len();
            let mut terms = self.parents.range(tile).flat_map(|parent| self.terms.list(parent));
            (1..=TILE_PAIRS).contains(&pairs)
                && terms.all(|term| (term.pair as usize) < pairs && is_sound(term.score))
        };
        [self.unary.count(), self.binary.count(), self.tags.count(), self.parents.count(), self.terms.count()]
            == [symbols, symbols, words, self.pairs.count(), self.parents.items.len()]
            && (self.wide as usize..=MAX_SYMBOLS).contains(&symbols)
            && exists(self.start)
            && self.tags.items.iter().chain(&*self.unary.items).all(is_link)
            && self.binary.items.iter().all(|rule| both_exist(&rule.children) && is_sound(rule.score))
            && self.pairs.items.iter().all(both_exist)
            && self.parents.items.iter().all(|&parent| parent < self.wide)
            && (0..self.pairs.count()).all(is_tile)
    }
}

impl Pruning {
    fn is_sound(&self, fine: &Grammar) -> bool {
        let Self { coarse, binary_blocks, unary_blocks } = self;
        let labels = fine.labels.count();
        let states = |label: u32| fine.symbols.range(label as usize).len();
        let octets = |label: u32| states(label).div_ceil(OCTET);
        let binary = (0..).zip(coarse.binary.iter()).flat_map(|(parent, rules)| {
            let children = |Pair { left, right }| states(left) * octets(right) * OCTET;
            rules.iter().map(move |rule| (octets(parent), children(rule.children)))
        });
        let unary = (0..)
            .zip(coarse.unary.iter())
            .flat_map(|(parent, rules)| rules.iter().map(move |rule| (octets(parent), states(rule.symbol))));
        labels <= MAX_PRUNED_LABELS
            && fine.symbols.iter().all(|own| own.len() <= MAX_PRUNED_SUBSTATES)
            && coarse.is_sound(labels, fine.words.count())
            && fine.symbols.starts[coarse.wide as usize] == fine.rules.wide
            && binary_blocks.is_sound(binary.collect())
            && unary_blocks.is_sound(unary.collect())
    }
}

impl Blocks {
    /// Takes each rule's number of lists, and of children.
    fn is_sound(&self, sizes: Vec<(usize, usize)>) -> bool {
        let mut end = 0;
        let fits = |(&first, (lists, children)): (&u32, (usize, usize))| {
            let (start, is_next) = (end, first as usize == end);
            end += lists;
            let mut strips = (start..end).flat_map(|list| self.strips.list(list));
            is_next && end <= self.strips.count() && strips.all(|strip| (strip.children as usize) < children)
        };
        self.firsts.len() == sizes.len()
            && self.firsts.iter().zip(sizes).all(fits)
            && self.strips.items.iter().flat_map(|strip| strip.scores).all(is_sound)
    }
}
