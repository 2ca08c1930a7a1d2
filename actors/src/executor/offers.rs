//! What each worker program has said that it can run on one device.
//!
//! A program is probed by starting it and reading its greeting. The node hears one greeting, merged from them all.

use std::time::{Duration, Instant};

use mesh_protocols::worker::{Capability, Greeting};

use super::WorkerProgram;

/// CUDA's names for a card that other programs have filled or locked.
const GPU_IS_TAKEN: [&str; 2] = ["CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_DEVICE_UNAVAILABLE"];
/// Such a card takes its self-test again after this.
const RETEST_TIME: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 60 });

pub(super) struct Offer {
    pub program: WorkerProgram,
    /// None until its first probe has ended.
    greeting: Option<Greeting>,
    probe_at: Option<Instant>,
}

impl Offer {
    pub fn new(program: WorkerProgram) -> Self {
        Self { program, greeting: None, probe_at: Some(Instant::now()) }
    }

    pub fn is_known(&self) -> bool {
        self.greeting.is_some()
    }

    pub fn capabilities(&self) -> &[Capability] {
        self.greeting.as_ref().map_or(&[], |greeting| &greeting.capabilities)
    }

    pub fn is_due(&self) -> bool {
        self.probe_at.is_some_and(|at| at <= Instant::now())
    }

    pub fn note_probed(&mut self) {
        self.probe_at = Some(Instant::now() + RETEST_TIME);
    }

    pub fn record(&mut self, greeting: Greeting) {
        self.probe_at = is_gpu_taken(&greeting).then(|| Instant::now() + RETEST_TIME);
        self.greeting = Some(greeting);
    }

    pub fn record_failure(&mut self, cause: &str) {
        let (workloads, path) = (self.program.workloads.join(", "), self.program.path.display());
        let warning = format!("{workloads} will not run here, as {path} does not start: {cause}");
        self.record(Greeting { warnings: vec![warning], ..Greeting::default() });
    }
}

pub(super) fn is_gpu_taken(greeting: &Greeting) -> bool {
    greeting.warnings.iter().any(|line| GPU_IS_TAKEN.iter().any(|name| line.contains(name)))
}

/// None until every program has been probed.
pub(super) fn merged(offers: &[Offer]) -> Option<Greeting> {
    let mut merged = Greeting::default();
    for offer in offers {
        let greeting = offer.greeting.as_ref()?;
        merged.capabilities.extend_from_slice(&greeting.capabilities);
        // Each describes the same machine.
        if merged.gpus.is_empty() {
            merged.gpus.clone_from(&greeting.gpus);
        }
        for warning in &greeting.warnings {
            if !merged.warnings.contains(warning) {
                merged.warnings.push(warning.clone());
            }
        }
    }
    merged.capabilities.sort_by(|a, b| a.workload.cmp(&b.workload));
    Some(merged)
}
