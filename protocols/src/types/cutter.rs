//! Content-defined grouping: where a list is cut depends on its items, not on their positions, so a new item
//! changes only the group it falls in.

use crate::Digest;

/// Groups weigh at least `min`, on average about `min + spread`, and end with the item that reaches `max`.
#[derive(Clone, Copy, Debug)]
pub struct Cutter {
    min: u64,
    spread: u64,
    max: u64,
    weight: u64,
}

impl Cutter {
    pub const fn new(min: u64, spread: u64, max: u64) -> Self {
        Self { min, spread, max, weight: 0 }
    }

    /// Adds an item, and says whether its group ends with it.
    pub fn cuts_after(&mut self, item: &Digest, weight: u64) -> bool {
        self.weight += weight;
        let cuts = self.weight >= self.max || (self.weight >= self.min && item.draw() % self.spread < weight);
        if cuts {
            self.restart();
        }
        cuts
    }

    pub fn restart(&mut self) {
        self.weight = 0;
    }
}
