//! Semi-global smoothing (Hirschmüller 2008): each cell's costs, summed along eight paths that pay for changing level.

use crate::volume::{LEVEL_LANES, Span, Volume};

/// For a step of one level, and for any greater one.
const STEP: i16 = 24;
const JUMP: i16 = 160;
const BARRED: i16 = 8000;

/// The least cost of reaching each level of one cell, with one that is barred at each end.
#[derive(Clone, Default)]
struct Path {
    first_level: i32,
    costs: Vec<i16>,
    least: i16,
}

impl Path {
    /// Makes this the path that goes on from `before`, and adds it to `sums`.
    #[inline(always)]
    fn follow(
        &mut self,
        before: &Self,
        span: Span,
        (costs, sums): (&[u8], &mut [i16]),
        spare: &mut Vec<i16>,
    ) {
        let earlier = if (before.first_level, before.costs.len()) == (span.first_level, span.len + 2) {
            &before.costs
        } else {
            let cost = |at: i32| {
                usize::try_from(at).ok().and_then(|at| before.costs.get(at)).map_or(BARRED, |&it| it)
            };
            spare.clear();
            spare.extend((span.first_level - before.first_level..).take(span.len + 2).map(cost));
            &*spare
        };
        if self.costs.len() != span.len + 2 {
            self.costs.clear();
            self.costs.resize(span.len + 2, BARRED);
        }
        let (mut least, floor) = ([BARRED; LEVEL_LANES], before.least);
        let vectors = costs.as_chunks::<LEVEL_LANES>().0.iter().zip(sums.as_chunks_mut::<LEVEL_LANES>().0);
        let earlier = earlier.array_windows::<{ LEVEL_LANES + 2 }>().step_by(LEVEL_LANES);
        for (((costs, sums), own), earlier) in
            vectors.zip(self.costs[1..].as_chunks_mut::<LEVEL_LANES>().0).zip(earlier)
        {
            let found: [i16; LEVEL_LANES] = std::array::from_fn(|lane| {
                let stepping = earlier[lane].min(earlier[lane + 2]).wrapping_add(STEP);
                let best = earlier[lane + 1].min(stepping).min(floor.wrapping_add(JUMP));
                i16::from(costs[lane]).wrapping_add(best.wrapping_sub(floor))
            });
            *own = found;
            *sums = std::array::from_fn(|lane| sums[lane].wrapping_add(found[lane]));
            least = std::array::from_fn(|lane| least[lane].min(found[lane]));
        }
        self.first_level = span.first_level;
        self.least = if span.len == 0 { 0 } else { least.into_iter().fold(BARRED, i16::min) };
    }
}

/// Laid out as the costs are.
#[inline(always)]
pub fn smooth(volume: &Volume) -> Vec<i16> {
    let ([width, height], mut sums, mut spare) = (volume.size, vec![0; volume.costs.len()], Vec::new());
    for is_back in [false, true] {
        let turned = |at: usize, len: usize| if is_back { len - 1 - at } else { at };
        // Three paths come from the row before, which has an empty cell at each end.
        let [mut before, mut now] = [(); 2].map(|()| vec![<[Path; 3]>::default(); width + 2]);
        for row in 0..height {
            let [mut behind, mut here] = <[Path; 2]>::default();
            for column in 0..width {
                let span = volume.span(turned(column, width), turned(row, height));
                let (costs, sums) = (&volume.costs[span.range()], &mut sums[span.range()]);
                here.follow(&behind, span, (costs, sums), &mut spare);
                std::mem::swap(&mut behind, &mut here);
                for (way, path) in now[column + 1].iter_mut().enumerate() {
                    path.follow(&before[column + way][way], span, (costs, sums), &mut spare);
                }
            }
            std::mem::swap(&mut before, &mut now);
        }
    }
    sums
}
