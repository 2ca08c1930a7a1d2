//! Takes a small square of pixels from any quadrilateral of a photo, by Catmull and Rom's cubic.

use std::array::from_fn;

use mesh_isa::Isa;

use crate::WHOLE;

pub const SQUARE: usize = 8;

/// `photo` has rows of `width` RGB pixels, and at least five each way. Its edge repeats. The corners are those of the
/// first row and then of the last. Each pixel is the mean of `samples` places each way.
pub fn resample(
    photo: &[u8],
    width: usize,
    corners: [[f32; 2]; 4],
    samples: usize,
    isa: Isa,
) -> [[[u8; 3]; SQUARE]; SQUARE] {
    let (size, mut square) = ([width, photo.len() / 3 / width], [[[0; 3]; SQUARE]; SQUARE]);
    let share = |pixel: usize, sample: usize| {
        ((pixel * samples + sample) as i32 as f32 + 0.5) / (SQUARE * samples) as f32
    };
    isa.vectorise(
        #[inline(always)]
        || {
            for (row, colours) in square.iter_mut().enumerate() {
                let mut sums = [[0.0_f32; 4]; SQUARE];
                for (across, down) in
                    (0..samples * samples).map(|sample| (sample % samples, sample / samples))
                {
                    let mut both = [([0; SQUARE], [[0.0; SQUARE]; 4]); 2];
                    for (axis, found) in both.iter_mut().enumerate() {
                        let [first, last] = [0, 1].map(|end| {
                            corners[end][axis]
                                + (corners[end + 2][axis] - corners[end][axis]) * share(row, down)
                        });
                        *found = taps(
                            from_fn(|column| first + (last - first) * share(column, across)),
                            size[axis],
                        );
                    }
                    let [(columns, along), (rows, upward)] = both;
                    for (at, sum) in sums.iter_mut().enumerate() {
                        let (mut mixed, start) =
                            ([0.0_f32; 16], 3 * (rows[at] as usize * width + columns[at] as usize));
                        for (tap, weights) in upward.iter().enumerate() {
                            let bytes = &photo[start + 3 * width * tap..][..16];
                            for lane in 0..16 {
                                mixed[lane] += weights[at] * f32::from(bytes[lane]);
                            }
                        }
                        for (tap, weights) in along.iter().enumerate() {
                            for channel in 0..4 {
                                sum[channel] += weights[at] * mixed[3 * tap + channel];
                            }
                        }
                    }
                }
                let mut means = [0; 4 * SQUARE];
                for (mean, sum) in means.iter_mut().zip(sums.as_flattened()) {
                    *mean = ((sum / (samples * samples) as f32).clamp(0.0, 255.0) + WHOLE).to_bits() as u8;
                }
                *colours = from_fn(|at| [means[4 * at], means[4 * at + 1], means[4 * at + 2]]);
            }
        },
    );
    square
}

/// The first of the four pixels around each place, and their weights.
#[inline(always)]
fn taps(places: [f32; SQUARE], len: usize) -> ([u32; SQUARE], [[f32; SQUARE]; 4]) {
    let (mut firsts, mut weights) = ([0; SQUARE], [[0.0; SQUARE]; 4]);
    for lane in 0..SQUARE {
        let at = (places[lane] - 0.5).max(1.001).min(len as f32 - 3.25);
        let whole = at - 0.5 + WHOLE;
        let (t, u) = (at - (whole - WHOLE), 1.0 - (at - (whole - WHOLE)));
        firsts[lane] = whole.to_bits().wrapping_sub(WHOLE.to_bits() + 1);
        weights[0][lane] = -0.5 * t * u * u;
        weights[1][lane] = 1.0 + t * t * (1.5 * t - 2.5);
        weights[2][lane] = 1.0 + u * u * (1.5 * u - 2.5);
        weights[3][lane] = -0.5 * t * t * u;
    }
    (firsts, weights)
}
