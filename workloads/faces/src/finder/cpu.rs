//! The built-in detector on the CPU.

use std::sync::OnceLock;

use mesh_haar::{Cascade, Detection, Detector, GreyImage, Isa, Settings, verified_isa};
use mesh_workload::{Host, TaskError};

use super::Finder;

pub struct CpuFinder {
    detector: Detector,
    settings: Settings,
    found: Vec<Vec<Detection>>,
}

impl CpuFinder {
    pub fn new(cascade: &Cascade, settings: Settings, host: &mut dyn Host) -> Result<Self, TaskError> {
        Ok(Self { detector: verified_detector(cascade, host)?, settings, found: Vec::new() })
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

/// A detector on the wanted path, or on the fastest slower one that passes its self-test.
fn verified_detector(cascade: &Cascade, host: &mut dyn Host) -> Result<Detector, TaskError> {
    static VERIFIED: OnceLock<Option<Isa>> = OnceLock::new();
    let wanted = Isa::wanted().map_err(TaskError::Node)?;
    let verified = *VERIFIED.get_or_init(|| verified_isa(wanted));
    if verified != Some(wanted) {
        host.note(&wanted.fallback_note(verified.map_or("scalar".into(), |isa| isa.to_string())));
    }
    Ok(verified.map_or_else(|| Detector::scalar(cascade), |isa| Detector::new(cascade, isa)))
}
