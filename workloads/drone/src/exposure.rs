//! Finds the gains that make photos agree on the colours of the points that they share.

use std::collections::BTreeMap;

/// Darker or brighter values have been clipped.
const SOUND_VALUES: std::ops::RangeInclusive<u8> = 12..=245;
/// Without this pull towards no change, each photo's own shading would add up across the survey.
const STEADINESS: f64 = 0.05;
const SWEEPS: usize = 100;

/// By pair of photos: the logarithms of how much brighter the first shows their points, summed, and the number of those.
#[derive(Default)]
pub struct Tones(BTreeMap<[u32; 2], ([f64; 3], u32)>);

impl Tones {
    pub fn add(&mut self, photos: [u32; 2], colours: [[u8; 3]; 2]) {
        if photos[0] != photos[1] && colours.as_flattened().iter().all(|value| SOUND_VALUES.contains(value)) {
            let (sums, points) = self.0.entry(photos).or_default();
            (0..3).for_each(|channel| {
                sums[channel] += (f64::from(colours[0][channel]) / f64::from(colours[1][channel])).ln()
            });
            *points += 1;
        }
    }
}

/// By photo.
pub fn gains(tones: &Tones) -> BTreeMap<u32, [f64; 3]> {
    let mut neighbours = BTreeMap::<u32, Vec<(u32, f64, [f64; 3])>>::new();
    for (&[one, other], &(sums, points)) in &tones.0 {
        let (weight, excess) = (f64::from(points).sqrt(), sums.map(|sum| sum / f64::from(points)));
        neighbours.entry(one).or_default().push((other, weight, excess));
        neighbours.entry(other).or_default().push((one, weight, excess.map(|excess| -excess)));
    }
    let mut logarithms = BTreeMap::from_iter(neighbours.keys().map(|&photo| (photo, [0.0; 3])));
    for (&photo, links) in std::iter::repeat_n(&neighbours, SWEEPS).flatten() {
        let total = links.iter().map(|(_, weight, _)| weight).sum::<f64>() * (1.0 + STEADINESS) + 1.0;
        let wanted = |channel: usize| {
            links
                .iter()
                .map(|(other, weight, excess)| weight * (logarithms[other][channel] - excess[channel]))
                .sum::<f64>()
        };
        logarithms.insert(photo, [0, 1, 2].map(|channel| wanted(channel) / total));
    }
    logarithms.into_iter().map(|(photo, logarithms)| (photo, logarithms.map(f64::exp))).collect()
}

/// What each value of each channel becomes, from 0 to 1.
pub struct Curves([[f32; 256]; 3]);

impl Curves {
    /// A gain over 1 fades towards white, so only what was white becomes so.
    pub fn of(gains: [f64; 3]) -> Self {
        let curve = |gain: f64, value: usize| {
            let share = value as f64 / 255.0;
            let gained = gain * share / (1.0 + (gain.powi(4) - 1.0).max(0.0) * share.powi(4)).sqrt().sqrt();
            gained.min(share.max((share + 1.0) / 2.0 - 1.0 / 255.0)) as f32
        };
        Self(gains.map(|gain| std::array::from_fn(|value| curve(gain, value))))
    }

    /// The fourth lane is 1, to sum the weights in.
    #[inline]
    pub fn apply(&self, colour: [u8; 3]) -> [f32; 4] {
        let value = |channel: usize| self.0[channel][usize::from(colour[channel])];
        [value(0), value(1), value(2), 1.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_gain_clips_or_swaps_values() {
        for gain in [0.5, 1.0, 1.2, 2.0, 5.0] {
            let curves = Curves::of([gain; 3]);
            let shown = Vec::from_iter((0..=255).map(|value| 255.0 * curves.apply([value; 3])[0]));
            assert!(
                shown.is_sorted()
                    && shown[254] < 254.5
                    && (f64::from(shown[20]) / 20.0 / gain - 1.0).abs() < 0.01,
                "{gain}"
            );
        }
    }

    #[test]
    fn a_dark_photo_is_brought_to_its_neighbours() {
        let (mut tones, value) = (Tones::default(), |photo| if photo == 4 { 100 } else { 150 });
        for (photo, step) in (0..8000).map(|point| (point % 8, 1 + point / 8 % 2)) {
            tones.add([photo, photo + step], [[value(photo); 3], [value(photo + step); 3]]);
        }
        let shown = Vec::from_iter(
            gains(&tones).into_iter().map(|(photo, gains)| gains[1] * f64::from(value(photo))),
        );
        assert!(shown.len() == 10 && shown.iter().all(|value| (136.0..146.0).contains(value)), "{shown:?}");
    }
}
