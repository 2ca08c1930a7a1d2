//! The built-in detector on the CPU.

use std::env;

use mesh_haar::{Cascade, Detection, Detector, GreyImage, Isa, Settings};
use mesh_workload::{Host, TaskError};

use super::Finder;

/// Names the instruction set to use in place of the fastest.
const ISA_VARIABLE: &str = "MESH_ISA";

pub struct CpuFinder {
    detector: Detector,
    settings: Settings,
    found: Vec<Vec<Detection>>,
}

impl CpuFinder {
    pub fn new(cascade: &Cascade, settings: Settings, host: &mut dyn Host) -> Result<Self, TaskError> {
        Ok(Self { detector: Detector::new(cascade, choose_isa(host)?), settings, found: Vec::new() })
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

fn choose_isa(host: &mut dyn Host) -> Result<Isa, TaskError> {
    let Some(name) = env::var_os(ISA_VARIABLE).filter(|name| !name.is_empty()) else {
        return Ok(Isa::best());
    };
    let wanted: Isa = name
        .to_string_lossy()
        .parse()
        .map_err(|error| TaskError::Node(format!("{ISA_VARIABLE}: {error}")))?;
    if wanted.is_available() {
        return Ok(wanted);
    }
    host.note(&format!("{ISA_VARIABLE} asks for {wanted}, which the processor lacks: using {}", Isa::best()));
    Ok(Isa::best())
}
