//! Finds the gains that make photos agree on the colours of the points that they share.

use std::collections::BTreeMap;

use crate::payload::Tone;

/// Darker or brighter values have been clipped.
const SOUND_VALUES: std::ops::RangeInclusive<u8> = 12..=245;
/// Without this pull towards no change, each photo's own shading would add up across the survey.
const STEADINESS: f64 = 0.05;
const SWEEPS: usize = 100;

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

    pub fn finish(self) -> impl Iterator<Item = Tone> {
        self.0.into_iter().map(|(photos, (sums, points))| Tone {
            photos,
            excess: sums.map(|sum| sum / f64::from(points)),
            points,
        })
    }
}

/// By photo.
pub fn gains(tones: &[Tone]) -> BTreeMap<u32, [f64; 3]> {
    let mut neighbours = BTreeMap::<u32, Vec<(u32, f64, [f64; 3])>>::new();
    for &Tone { photos: [one, other], excess, points } in tones {
        let weight = f64::from(points).sqrt();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dark_photo_is_brought_to_its_neighbours() {
        let (mut tones, value) = (Tones::default(), |photo| if photo == 4 { 100 } else { 150 });
        for (photo, step) in (0..8000).map(|point| (point % 8, 1 + point / 8 % 2)) {
            tones.add([photo, photo + step], [[value(photo); 3], [value(photo + step); 3]]);
        }
        let shown = Vec::from_iter(
            gains(&Vec::from_iter(tones.finish()))
                .into_iter()
                .map(|(photo, gains)| gains[1] * f64::from(value(photo))),
        );
        assert!(shown.len() == 10 && shown.iter().all(|value| (136.0..146.0).contains(value)), "{shown:?}");
    }
}
