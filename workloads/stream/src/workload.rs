//! The half of `stream` that runs in `mesh-worker`, and its count of attempts.

use mesh_command::Launcher;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_protocols::{Blob, DataError};
use mesh_workload::{AttemptReport, Computation, Device, Host, Mapper, TaskError, Workload, read_params};
use serde::{Deserialize, Serialize};

use crate::contract::Counters;
use crate::programs::{Programs, TaskFailure};
use crate::settings::Settings;
use crate::shuffle::SortLimits;
use crate::steps::Steps;
use crate::task::{Files, Outcome, TaskPayload};
use crate::{CLI, parts, plan};

const MAX_SORT_BYTES: usize = 64 << 20;
/// A combiner has a sort on either side, and the programs need memory too.
const SORT_SHARE_OF_LIMIT: u64 = 8;

pub fn workload() -> Box<dyn Workload> {
    workload_within(MAX_SORT_BYTES)
}

/// The workload with less memory for each sort, so that tests can make it use the disk.
pub fn workload_within(sort_bytes: usize) -> Box<dyn Workload> {
    Box::new(Stream { sort_bytes: sort_bytes.min(MAX_SORT_BYTES) })
}

struct Stream {
    sort_bytes: usize,
}

impl Workload for Stream {
    fn capability(&self) -> Capability {
        CLI.capability(String::new())
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        plan::plan(job, &read_settings(job)?, state, outputs, host)
    }

    fn mapper(
        &self,
        job: &Computation,
        _: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        let settings = read_settings(job)?;
        let launcher = Launcher::new(job.files, &settings.params.setup, host)?;
        settings.params.archives.iter().try_for_each(|archive| archive.unpack(&launcher.folder))?;
        let sizes =
            [settings.sort_bytes, host.attempt().memory_bytes.map(|limit| limit / SORT_SHARE_OF_LIMIT)];
        let memory_bytes = sizes.into_iter().flatten().fold(self.sort_bytes as u64, u64::min) as usize;
        let limits = SortLimits { memory_bytes, folder: launcher.folder.spool.clone() };
        Ok(Box::new(Runner { settings, launcher, limits }))
    }

    fn merge(&self, _: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let (files, is_complete) = match read_payload(task)? {
            TaskPayload::Join(files) => (files, true),
            TaskPayload::JoinIncomplete(files) => (files, false),
            TaskPayload::Map(_) | TaskPayload::Reduce { .. } => return Err(misplaced()),
        };
        let packs = Vec::from_iter(files.read(host)?.into_iter().map(|Files(pack)| pack));
        Outcome { packs: vec![parts::join(&packs, is_complete, host)?], ..Outcome::default() }.store(host)
    }
}

/// Runs map and reduce tasks alike, since idle nodes may steal either.
struct Runner {
    settings: Settings,
    launcher: Launcher,
    limits: SortLimits,
}

/// What a failed attempt leaves for the next.
#[derive(Default, Serialize, Deserialize)]
struct FailedAttempts(u32);

impl Format for FailedAttempts {
    const NAME: &'static str = "a task's count of attempts";
}

impl Mapper for Runner {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let earlier = host.attempt().earlier.map(|draft| draft.decode(host)).transpose()?;
        let FailedAttempts(attempt) = earlier.unwrap_or_default();
        let (settings, launcher) = (&self.settings, &mut self.launcher);
        let programs =
            Programs { settings, launcher, attempt, counters: Counters::default(), side_files: Vec::new() };
        let steps = Steps { programs, limits: &self.limits };
        let (outcome, allowed) = match read_payload(task)? {
            TaskPayload::Map(splits) => (steps.map(&splits, host), settings.map_attempts),
            TaskPayload::Reduce { partition, mapped } => {
                (steps.reduce(partition, &mapped, host), settings.reduce_attempts)
            }
            TaskPayload::Join(_) | TaskPayload::JoinIncomplete(_) => return Err(misplaced()),
        };
        // The worker may now be idle for minutes.
        self.launcher.clean()?;
        match (outcome, attempt.saturating_add(1)) {
            (Ok(outcome), made) => {
                host.report_attempt(AttemptReport {
                    passed: 1,
                    mended: (made > 1).into(),
                    // This keeps the output from the cache.
                    given_up: outcome.unread.len() as u32,
                    is_final: true,
                    ..AttemptReport::default()
                });
                outcome.store(host)
            }
            (Err(TaskFailure::Task(error)), _) => Err(error),
            (Err(TaskFailure::Program(error)), made) if made < allowed => {
                host.report_attempt(AttemptReport { failing: 1, error, ..AttemptReport::default() });
                Ok(Blob::Inline(codec::encode(&FailedAttempts(made)).into()))
            }
            (Err(TaskFailure::Program(error)), 1) => Err(TaskError::Job(error)),
            (Err(TaskFailure::Program(error)), made) => {
                Err(TaskError::Job(format!("after {made} attempts, {error}")))
            }
        }
    }
}

fn read_settings(job: &Computation) -> Result<Settings, TaskError> {
    Settings::new(read_params(job)?, job.version).map_err(TaskError::Job)
}

fn read_payload(task: &Task) -> Result<TaskPayload, DataError> {
    Ok(codec::decode(&task.payload)?)
}

fn misplaced() -> TaskError {
    TaskError::Job("a task of stream is in the wrong kind of stage".into())
}
