//! The whole detection: plan, scan, group.

use crate::{Cascade, Detection, GreyImage, Isa, Settings, exact, group_hits, plan_levels};

/// Finds objects with one cascade. It keeps its buffers between images, so make one for each thread.
pub struct Detector {
    cascade: Cascade,
    isa: Isa,
}

impl Detector {
    /// Prepares the cascade for `isa`, or for [`Isa::best`] if this processor lacks that.
    pub fn new(cascade: &Cascade, isa: Isa) -> Self {
        let isa = if isa.is_available() { isa } else { Isa::best() };
        Self { cascade: cascade.clone(), isa }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The boxes and neighbour counts that OpenCV's `detectMultiScale` gives, sorted.
    pub fn detect(&mut self, image: GreyImage<'_>, settings: &Settings) -> Vec<Detection> {
        let mut hits = Vec::new();
        for level in plan_levels(self.cascade.window(), image.size(), settings) {
            exact::scan_level(&self.cascade, image, &level, &mut hits);
        }
        group_hits(&hits, settings.min_neighbors(), image.size())
    }
}
