//! Lengths and times that have the study's ranges and means. It gives no more, so the curves between are fitted.

use std::time::Duration;

use mesh_protocols::pack::Key;
use mesh_protocols::worker::ByKind;
use rand::RngExt;

use crate::world::World;

const LONGEST: u64 = 47;

fn weight(words: u64) -> u64 {
    words * (LONGEST + 1 - words) * (words + 107) * (75 - words)
}

/// A record's key ends in its length.
pub(super) fn draw(world: &mut World, count: u32) -> Vec<Key> {
    let ends = Vec::from_iter((1..=LONGEST).map(|words| (1..=words).map(weight).sum::<u64>()));
    let key = |number| {
        let lot = world.rng.random_range(0..ends[ends.len() - 1]);
        Key::new(format!("{number:06}-{}", 1 + ends.partition_point(|&end| end <= lot)))
    };
    (0..count).map(key).collect()
}

/// The cube of the length.
pub(crate) fn cost(key: &Key) -> u64 {
    key.to_string().rsplit('-').next().and_then(|words| words.parse::<u64>().ok()).unwrap_or(1).pow(3)
}

/// The GPU's time is no straight line in the cost, so the scheduler's model is only roughly right for it.
pub(crate) fn times(cost: u64) -> ByKind<Duration> {
    let words = (1..=LONGEST).find(|words| words.pow(3) >= cost).unwrap_or(LONGEST);
    let rising = |to_us: u64, power| to_us * (words.pow(power) - 1) / (LONGEST.pow(power) - 1);
    let (cpu, gpu) = (3000 + rising(35_997_000, 3), 5000 + rising(300_000, 2) + rising(632_000, 3));
    ByKind { cpu: Duration::from_micros(cpu), gpu: Duration::from_micros(gpu) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_and_means_are_the_studys() {
        let millis = |words: u64| {
            let ByKind { cpu, gpu } = times(words.pow(3));
            [cpu, gpu].map(|time| time.as_secs_f64() * 1e3)
        };
        assert_eq!([millis(1), millis(LONGEST)], [[3.0, 5.0], [36_000.0, 937.0]]);
        let total = |of: &dyn Fn(u64) -> f64| {
            (1..=LONGEST).map(|words| weight(words) as f64 * of(words)).sum::<f64>()
        };
        let mean = |of: &dyn Fn(u64) -> f64| (total(of) / total(&|_| 1.0)).round();
        let means = [
            mean(&|words| 10.0 * words as f64),
            mean(&|words| millis(words)[0]),
            mean(&|words| millis(words)[1]),
        ];
        assert_eq!(means, [226.0, 6650.0, 206.0]);
    }
}
