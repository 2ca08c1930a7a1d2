//! Matches two photos' SIFT descriptors by trying every pair, with COLMAP's tests. Its own search on a CPU is
//! approximate, and slower at this size.

use mesh_isa::Isa;

pub const DESCRIPTOR_BYTES: usize = 128;
/// COLMAP scales a descriptor to this length.
const LENGTH: f64 = 512.0;
/// As angles between descriptors.
const MAX_DISTANCE: f64 = 0.7;
const MAX_RATIO: f64 = 0.8;
/// So many of the other photo's descriptors stay in the first cache.
const BLOCK: usize = 64;

type Descriptor = [i16; DESCRIPTOR_BYTES];

/// The two greatest products, and whose the first is.
#[derive(Clone, Copy, Default)]
struct Nearest {
    best: i32,
    second: i32,
    index: u32,
}

impl Nearest {
    #[inline(always)]
    fn offer(&mut self, product: i32, index: usize) {
        if product > self.best {
            *self = Self { best: product, second: self.best, index: index as u32 };
        } else if product > self.second {
            self.second = product;
        }
    }

    fn clear_winner(self) -> Option<u32> {
        let angle = |product| (f64::from(product) / (LENGTH * LENGTH)).min(1.0).acos();
        (angle(self.best) <= MAX_DISTANCE && angle(self.best) < MAX_RATIO * angle(self.second))
            .then_some(self.index)
    }
}

/// The features that are each other's clear best.
pub fn mutual_matches(one: &[u8], other: &[u8], isa: Isa) -> Vec<[u32; 2]> {
    let [one, other] = [one, other].map(|bytes| {
        Vec::from_iter(bytes.as_chunks().0.iter().map(|bytes: &[u8; DESCRIPTOR_BYTES]| bytes.map(i16::from)))
    });
    let [forth, back] = isa.vectorise(
        #[inline(always)]
        || nearest(&one, &other),
    );
    let mutual = |(index, nearest): (u32, Nearest)| {
        let other = nearest.clear_winner()?;
        (back.get(other as usize)?.clear_winner()? == index).then_some([index, other])
    };
    (0..).zip(forth).filter_map(mutual).collect()
}

#[inline(always)]
fn nearest(one: &[Descriptor], other: &[Descriptor]) -> [Vec<Nearest>; 2] {
    let (mut forth, mut back) = (vec![Nearest::default(); one.len()], vec![Nearest::default(); other.len()]);
    for (block, (columns, back)) in other.chunks(BLOCK).zip(back.chunks_mut(BLOCK)).enumerate() {
        for (row, (descriptor, forth)) in one.iter().zip(&mut forth).enumerate() {
            for (column, (other, back)) in columns.iter().zip(back.iter_mut()).enumerate() {
                let mut product = 0_i32;
                for (&one, &other) in descriptor.iter().zip(other) {
                    product = product.wrapping_add(i32::from(one) * i32::from(other));
                }
                forth.offer(product, block * BLOCK + column);
                back.offer(product, row);
            }
        }
    }
    [forth, back]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four bins, which no other number shares.
    fn descriptors(numbers: &[usize]) -> Vec<u8> {
        numbers
            .iter()
            .flat_map(|&number| (0..DESCRIPTOR_BYTES).map(move |bin| u8::from(bin / 4 == number) * 255))
            .collect()
    }

    mesh_isa::test_each_isa!(only_features_with_one_clear_partner_match);

    fn only_features_with_one_clear_partner_match(isa: Isa) {
        let (one, other) = (descriptors(&[0, 1, 2, 3, 3]), descriptors(&[2, 1, 1, 3, 0, 9]));
        assert_eq!(mutual_matches(&one, &other, isa), [[0, 4], [2, 0]]);
        assert!(mutual_matches(&one, &[], isa).is_empty());
    }
}
