//! OpenCV's bit-exact bilinear resize.

use crate::GreyImage;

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

/// Writes one row of a level.
pub(crate) fn resize_row(image: GreyImage<'_>, row: Tap, columns: &[Tap], output: &mut [u8]) {
    let (upper, lower) = (image.row(row.first), image.row(row.second));
    let blend =
        |first: u32, second: u32, weight: u16| first * (256 - u32::from(weight)) + second * u32::from(weight);
    for (pixel, tap) in output.iter_mut().zip(columns) {
        let across = |line: &[u8]| {
            blend(line[tap.first as usize].into(), line[tap.second as usize].into(), tap.weight)
        };
        *pixel = ((blend(across(upper), across(lower), row.weight) + 32768) >> 16) as u8;
    }
}
