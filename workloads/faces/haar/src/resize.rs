//! OpenCV's bit-exact bilinear resize.

use std::ops::Range;

use crate::{GreyImage, Size};

/// The two source positions that one output position blends, on one axis.
///
/// An output pixel is the sum of its four source pixels, each times its two weights, plus 32768, shifted
/// right by 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tap {
    /// The source position that weighs `256 - weight`.
    pub first: u32,
    /// The next source position, or the same one at the edge.
    pub second: u32,
    /// The weight of `second`, from 0 to 256.
    pub weight: u16,
}

/// One tap for each position of an axis that is shrunk from `source` to `target` pixels.
pub fn resize_taps(source: u32, target: u32) -> Vec<Tap> {
    // `source / target` differs from this in the last bit on some sizes.
    let ratio = 1.0 / (f64::from(target) / f64::from(source));
    let last = source.saturating_sub(1);
    let tap = |index: u32| {
        let position = (ratio * (f64::from(index) + 0.5) - 0.5).max(0.0);
        let first = (position as u32).min(last);
        let weight = (256.0 * (position - f64::from(first))).round_ties_even().min(256.0) as u16;
        Tap { first, second: (first + 1).min(last), weight }
    };
    (0..target).map(tap).collect()
}

/// A level, whose pixels are worked out from the image when they are wanted.
pub(crate) struct LevelPixels<'a> {
    pub image: GreyImage<'a>,
    pub columns: Vec<Tap>,
    pub rows: Vec<Tap>,
}

impl<'a> LevelPixels<'a> {
    pub fn new(image: GreyImage<'a>, size: Size) -> Self {
        let Size { width, height } = image.size();
        Self { image, columns: resize_taps(width, size.width), rows: resize_taps(height, size.height) }
    }

    /// Some pixels of row `y`.
    pub fn row(&self, y: u32, columns: Range<u32>) -> impl Iterator<Item = u32> {
        let row = self.rows[y as usize];
        let (upper, lower) = (self.image.row(row.first), self.image.row(row.second));
        let blend = |first: u32, second: u32, weight: u16| {
            first * (256 - u32::from(weight)) + second * u32::from(weight)
        };
        self.columns[columns.start as usize..columns.end as usize].iter().map(move |tap| {
            let across = |line: &[u8]| {
                blend(line[tap.first as usize].into(), line[tap.second as usize].into(), tap.weight)
            };
            (blend(across(upper), across(lower), row.weight) + 32768) >> 16
        })
    }
}
