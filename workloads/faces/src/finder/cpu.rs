//! The built-in detector on the CPU.

use mesh_haar::{Cascade, Detection, Detector, GreyImage, Settings, passes_self_test};
use mesh_isa::Verified;
use mesh_workload::{Host, TaskError};

use super::Finder;

pub struct CpuFinder {
    detector: Detector,
    settings: Settings,
    found: Vec<Vec<Detection>>,
}

impl CpuFinder {
    pub fn new(cascade: &Cascade, settings: Settings, host: &mut dyn Host) -> Result<Self, TaskError> {
        static VERIFIED: Verified = Verified::new();
        let isa = VERIFIED.get(passes_self_test, |note| host.note(note)).map_err(TaskError::Node)?;
        Ok(Self { detector: Detector::new(cascade, isa), settings, found: Vec::new() })
    }
}

impl Finder for CpuFinder {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError> {
        self.found.push(self.detector.detect(image, &self.settings));
        Ok(())
    }

    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError> {
        Ok(std::mem::take(&mut self.found))
    }
}
