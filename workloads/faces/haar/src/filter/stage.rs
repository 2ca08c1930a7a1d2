//! Runs one compiled stage on vectors of windows.

use crate::simd::{Constant, Simd};

/// A stage in integers. A tree's gain is its vote above its lowest one, scaled and rounded up.
#[derive(Default)]
pub(super) struct VectorStage {
    pub edges: Vec<Stump<6>>,
    pub bands: Vec<Stump<8>>,
    pub checkers: Vec<Stump<9>>,
    /// The nodes of the other trees, children first.
    pub forks: Vec<Fork>,
    /// The rectangles of those nodes, in the same order.
    pub terms: Vec<Term>,
    /// The nodes in the largest tree.
    pub slots: usize,
    /// The largest offset of any stump or term.
    pub reach: usize,
    /// The total before any tree is judged.
    pub start: i16,
    /// A window with a lower total is dropped.
    pub needed: i16,
}

/// A one-node tree whose feature has a [`Form`](super::shape::Form). It loses its gain when the feature is
/// above the threshold times the window's contrast.
pub(super) struct Stump<const CORNERS: usize> {
    pub offsets: [u32; CORNERS],
    pub weight: Constant,
    pub threshold: Constant,
    pub gain: Constant,
}

/// Any other node. It gains the better of the outcomes that rounding leaves possible.
pub(super) struct Fork {
    pub term_count: u32,
    /// Whether the feature is too wide for 16 bits, so that its terms' weights are in 65536ths. Their
    /// sums are then lowered by 32768 to make them signed.
    pub is_scaled: bool,
    /// What the terms are added to, which makes up for that lowering.
    pub base: Constant,
    /// The threshold, rounded down and up.
    pub thresholds: [Constant; 2],
    /// More than the feature's error.
    pub margin: Constant,
    /// Left and right.
    pub outcomes: [Outcome; 2],
    /// Where its parent finds its gain. Zero marks the root.
    pub slot: u32,
}

/// A leaf's gain, or the slot of a child. Slot zero always holds zero.
pub(super) struct Outcome {
    pub slot: u32,
    pub gain: Constant,
}

/// `weight (a + b - c - d)`.
pub(super) struct Term {
    pub offsets: [u32; 4],
    pub weight: Constant,
}

/// The integral entries of one vector of windows.
#[derive(Clone, Copy)]
struct Entries<S> {
    simd: S,
    origin: *const i16,
}

impl<S: Simd> Entries<S> {
    #[inline(always)]
    fn at(self, offset: u32) -> S::Vector {
        // SAFETY: `keeps` has checked that a vector fits at the stage's largest offset from this origin.
        unsafe { self.origin.add(offset as usize).cast::<S::Vector>().read_unaligned() }
    }

    #[inline(always)]
    fn difference(self, offsets: &[u32]) -> S::Vector {
        let simd = self.simd;
        let added = simd.add(self.at(offsets[0]), self.at(offsets[1]));
        simd.sub(simd.sub(added, self.at(offsets[2])), self.at(offsets[3]))
    }

    #[inline(always)]
    fn sum(self, offsets: &[u32]) -> S::Vector {
        let simd = self.simd;
        let first = simd.add(self.at(offsets[0]), self.at(offsets[1]));
        simd.add(first, simd.add(self.at(offsets[2]), self.at(offsets[3])))
    }

    /// The number of corners tells the form.
    #[inline(always)]
    fn feature<const CORNERS: usize>(self, stump: &Stump<CORNERS>) -> S::Vector {
        let (simd, offsets, weight) = (self.simd, &stump.offsets[..], self.simd.broadcast(stump.weight));
        match CORNERS {
            6 => {
                let middle = simd.sub(self.at(offsets[4]), self.at(offsets[5]));
                simd.add(self.difference(offsets), simd.add(middle, middle))
            }
            8 => simd.add(self.difference(offsets), simd.mul_low(self.difference(&offsets[4..]), weight)),
            _ => {
                let centre = self.at(offsets[8]);
                let inner = simd.sub(simd.add(centre, centre), self.sum(&offsets[4..]));
                simd.mul_low(simd.add(self.sum(offsets), simd.add(inner, inner)), weight)
            }
        }
    }
}

/// `N` vectors of windows part way through a stage. They share the loads of each node's constants.
struct Tally<S: Simd, const N: usize> {
    simd: S,
    entries: [Entries<S>; N],
    contrasts: [S::Vector; N],
    totals: [S::Vector; N],
}

impl<S: Simd, const N: usize> Tally<S, N> {
    #[inline(always)]
    fn stumps<const CORNERS: usize>(&mut self, stumps: &[Stump<CORNERS>]) {
        let simd = self.simd;
        for stump in stumps {
            let (threshold, gain) = (simd.broadcast(stump.threshold), simd.broadcast(stump.gain));
            for index in 0..N {
                let limit = simd.mul_high(self.contrasts[index], threshold);
                let loss = simd.keep_if_greater(self.entries[index].feature(stump), limit, gain);
                self.totals[index] = simd.sub(self.totals[index], loss);
            }
        }
    }

    #[inline(always)]
    fn features<const IS_SCALED: bool>(&self, base: Constant, terms: &[Term]) -> [S::Vector; N] {
        let simd = self.simd;
        let mut features = [simd.broadcast(base); N];
        for term in terms {
            let weight = simd.broadcast(term.weight);
            for (feature, entries) in features.iter_mut().zip(self.entries) {
                let sum = entries.difference(&term.offsets);
                let product = match IS_SCALED {
                    true => simd.mul_high(simd.add(sum, simd.splat(i16::MIN)), weight),
                    false => simd.mul_low(sum, weight),
                };
                *feature = simd.add(*feature, product);
            }
        }
        features
    }

    #[inline(always)]
    fn forks(&mut self, forks: &[Fork], mut terms: &[Term], slots: &mut [[S::Vector; N]]) {
        let simd = self.simd;
        for fork in forks {
            let (own_terms, later_terms) = terms.split_at(fork.term_count as usize);
            terms = later_terms;
            let mut gains = match fork.is_scaled {
                true => self.features::<true>(fork.base, own_terms),
                false => self.features::<false>(fork.base, own_terms),
            };
            let ([left, right], margin) = (&fork.outcomes, simd.broadcast(fork.margin));
            for (index, gain) in gains.iter_mut().enumerate() {
                let (feature, contrast) = (*gain, self.contrasts[index]);
                let low = simd.sub(simd.mul_high(contrast, simd.broadcast(fork.thresholds[0])), margin);
                let high = simd.add(simd.mul_high(contrast, simd.broadcast(fork.thresholds[1])), margin);
                let left = simd.add(slots[left.slot as usize][index], simd.broadcast(left.gain));
                let right = simd.add(slots[right.slot as usize][index], simd.broadcast(right.gain));
                *gain = simd.max(
                    simd.keep_if_greater(high, feature, left),
                    simd.keep_if_greater(feature, low, right),
                );
            }
            if fork.slot == 0 {
                for (total, gain) in self.totals.iter_mut().zip(gains) {
                    *total = simd.add(*total, gain);
                }
            } else {
                slots[fork.slot as usize] = gains;
            }
        }
    }
}

impl VectorStage {
    /// The number of integral entries read, as a measure of the time taken.
    pub fn cost(&self) -> usize {
        6 * self.edges.len() + 8 * self.bands.len() + 9 * self.checkers.len() + 5 * self.terms.len()
    }

    /// For the vector of windows at each origin, a bit for each lane that the stage keeps. Bits past the
    /// last lane are set. `slots` is scratch space that starts as zeros.
    #[inline(always)]
    pub fn keeps<S: Simd, const N: usize>(
        &self,
        simd: S,
        integrals: &[i16],
        origins: [usize; N],
        contrasts: [S::Vector; N],
        slots: &mut [[S::Vector; N]],
    ) -> [u32; N] {
        let mut entries = [Entries { simd, origin: integrals.as_ptr() }; N];
        for (entries, origin) in entries.iter_mut().zip(origins) {
            entries.origin = integrals[origin..][..self.reach + S::LANES].as_ptr();
        }
        let mut tally = Tally { simd, entries, contrasts, totals: [simd.splat(self.start); N] };
        tally.stumps(&self.edges);
        tally.stumps(&self.bands);
        tally.stumps(&self.checkers);
        tally.forks(&self.forks, &self.terms, slots);
        let mut kept = [0; N];
        for (kept, total) in kept.iter_mut().zip(tally.totals) {
            *kept = !simd.greater_bits(simd.splat(self.needed), total);
        }
        kept
    }
}
