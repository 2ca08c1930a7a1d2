//! The whole detection: plan, scan, group.

use crate::confirm::Judge;
use crate::filter::{self, Filter};
use crate::resize::LevelPixels;
use crate::{Cascade, Detection, GreyImage, Isa, Rect, Settings, exact, group_hits, plan_levels};

/// Finds objects with one cascade. It keeps its buffers between images, so make one for each thread.
pub struct Detector {
    cascade: Cascade,
    isa: Isa,
    filter: Option<Box<dyn Filter>>,
}

impl Detector {
    /// Prepares the cascade for `isa`, or for [`Isa::best`] if this processor lacks that.
    pub fn new(cascade: &Cascade, isa: Isa) -> Self {
        let isa = if isa.is_available() { isa } else { Isa::best() };
        Self { cascade: cascade.clone(), isa, filter: filter::for_isa(cascade, isa) }
    }

    /// A detector that judges every window in scalar code: slow, but independent of any vector path.
    pub fn scalar(cascade: &Cascade) -> Self {
        Self { cascade: cascade.clone(), isa: Isa::Portable, filter: None }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// False for [`Self::scalar`], and for a cascade that is beyond the vector paths, such as one with a
    /// window side over 128.
    pub fn is_vectorised(&self) -> bool {
        self.filter.is_some()
    }

    /// The boxes and neighbour counts that OpenCV's `detectMultiScale` gives, sorted.
    pub fn detect(&mut self, image: GreyImage<'_>, settings: &Settings) -> Vec<Detection> {
        let hits = find_hits(&self.cascade, self.filter.as_deref_mut(), image, settings);
        group_hits(&hits, settings.min_neighbors(), image.size())
    }
}

/// The hits of all levels, in no fixed order.
pub(crate) fn find_hits(
    cascade: &Cascade,
    filter: Option<&mut (dyn Filter + 'static)>,
    image: GreyImage<'_>,
    settings: &Settings,
) -> Vec<Rect> {
    let mut filter = filter.filter(|_| image.size().width >= filter::MIN_IMAGE_WIDTH);
    let mut hits = Vec::new();
    for level in plan_levels(cascade.window(), image.size(), settings) {
        let pixels = LevelPixels::new(image, level.size);
        if let Some(filter) = &mut filter {
            let mut judge = Judge::new(cascade, &pixels, &level);
            filter.scan(&pixels, &level, &mut |candidates| judge.confirm(candidates, &mut hits));
        } else {
            exact::scan_level(cascade, &pixels, &level, &mut hits);
        }
    }
    hits
}
