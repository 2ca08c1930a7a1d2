//! Packs that a job needs, and that cannot be made until other jobs have ended.
//!
//! The spec is rewritten as they become known: a job among the sources gives way to its result, and a derivation to its
//! pack. What is left at the end is the spec of an ordinary job.
//!
//! Invariant: each rewriting lowers [`JobSpec::steps_left`], by which two copies of a spec join.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Computation, DeviceChoice, JobSpec, JobState, Limits};
use crate::extensions::{Extension, Extensions, Tag};
use crate::{Digest, JobId, PackId};

/// A failure is quoted by each job after it, and every node keeps every outcome.
const MAX_QUOTED_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chain(pub Vec<Derivation>);

impl Extension for Chain {
    const TAG: Tag = Tag::CHAIN;
}

/// A pack that a workload makes of other packs and of jobs' results, before the job starts.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Derivation {
    pub becomes: DerivedAs,
    /// The workload's inputs.
    pub sources: Vec<DerivedFrom>,
    pub workload: String,
    pub version: u32,
    /// JSON, as a string.
    pub params: String,
}

/// One more of the job's inputs, or all its files.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DerivedAs {
    Input,
    Files,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DerivedFrom {
    Pack(PackId),
    Job(JobId),
}

impl DerivedFrom {
    pub fn pack(self) -> Option<PackId> {
        if let Self::Pack(pack) = self { Some(pack) } else { None }
    }

    pub fn job(self) -> Option<JobId> {
        if let Self::Job(job) = self { Some(job) } else { None }
    }
}

/// The result of a job that has ended, or why no job may build on it. One that lacks records would give a wrong answer.
pub fn result_to_follow(
    job: JobId,
    (state, error): (JobState, &str),
    (result, failed_records): (Option<PackId>, u64),
) -> Result<PackId, String> {
    let error = &error[error.ceil_char_boundary(error.len().saturating_sub(MAX_QUOTED_BYTES))..];
    let again = format!("`meshctl retry {job}`, and submit this job again with the new id");
    Err(match (state, result) {
        (JobState::Done, Some(result)) if failed_records == 0 => return Ok(result),
        (JobState::Done, Some(result)) => format!(
            "it needs the result of job {job}, where {failed_records} of the records failed: {again}; or give pack:{result} in place of job:{job}, to go on without them"
        ),
        (JobState::Cancelled, _) => format!("it needs the result of job {job}, which was cancelled: {again}"),
        _ => format!("it needs the result of job {job}, which failed: {error}"),
    })
}

impl JobSpec {
    fn derivations(&self) -> Vec<Derivation> {
        self.extensions.get::<Chain>().unwrap_or_default().0
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = DerivedFrom> + use<> {
        self.derivations().into_iter().flat_map(|derivation| derivation.sources)
    }

    pub(crate) fn awaited(&self) -> impl Iterator<Item = JobId> + use<> {
        self.sources().filter_map(DerivedFrom::job)
    }

    pub(crate) fn steps_left(&self) -> usize {
        self.derivations().len() + self.awaited().count()
    }

    /// Whether it has all its packs, so that it may run.
    pub(crate) fn is_complete(&self) -> bool {
        self.derivations().is_empty()
    }

    pub(crate) fn set_result(&mut self, job: JobId, result: PackId) {
        let mut all = self.derivations();
        let sources = all.iter_mut().flat_map(|derivation| &mut derivation.sources);
        sources
            .filter(|source| source.job() == Some(job))
            .for_each(|source| *source = DerivedFrom::Pack(result));
        self.set_derivations(all);
    }

    /// The job that makes the next pack, once no other job is awaited. Nodes that differ on its sources differ on its id.
    pub(crate) fn helper(&self, job: JobId) -> Option<(JobId, Self)> {
        let next = self.derivations().into_iter().next().filter(|_| self.awaited().next().is_none())?;
        let Derivation { sources, workload, version, params, .. } = next;
        let inputs = sources.into_iter().filter_map(DerivedFrom::pack).collect();
        let computation = Computation { workload, version, params, files: None, inputs, earlier: None };
        let id = JobId(Digest::of_value("helper", &(job, self.steps_left(), &computation)).prefix());
        let spec = Self {
            computation,
            device: DeviceChoice::Cpu,
            use_cache: false,
            limits: Limits::default(),
            needs: Default::default(),
            scheduling: Default::default(),
            extensions: Extensions::default(),
            title: String::new(),
            ..*self
        };
        Some((id, spec))
    }

    /// Takes the helper's result.
    pub(crate) fn set_derived(&mut self, pack: PackId) {
        let mut all = self.derivations().into_iter();
        match all.next().map(|derivation| derivation.becomes) {
            Some(DerivedAs::Input) => self.computation.inputs.push(pack),
            Some(DerivedAs::Files) => self.computation.files = Some(pack),
            None => {}
        }
        self.set_derivations(all.collect());
    }

    fn set_derivations(&mut self, all: Vec<Derivation>) {
        self.extensions.remove::<Chain>();
        if !all.is_empty() {
            self.extensions = std::mem::take(&mut self.extensions).with(&Chain(all));
        }
    }
}
