//! The simulated job as an open one, and its client, which may speak to any node and may vanish.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::JobId;
use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::job::{
    Addition, Appended, Computation, Cursor, Incremental, JobSpec, Open, Policy, TaskOutput,
};

use crate::Sim;
use crate::checks::{Invariant, jobs};
use crate::users::{Input, User};
use crate::workload;
use crate::world::World;

pub const LEASE: Duration = Duration::from_secs(30);
const OPEN: &str = " open";
const INCREMENTAL: &str = " incremental";
const PAUSE: Duration = Duration::from_millis(500);

/// A program's tasks then make checkpoints. Call before [`crate::program::adapt`].
pub fn make_incremental(spec: &mut JobSpec) {
    spec.computation.params += INCREMENTAL;
    spec.extensions = spec.extensions.clone().with(&Incremental);
}

pub fn adapt(spec: &mut JobSpec) {
    make_incremental(spec);
    spec.computation.params += OPEN;
    spec.extensions = spec.extensions.clone().with(&Open { lease_ms: LEASE.as_millis() as u64 });
    spec.scheduling.policy = Policy::Steal;
}

pub(crate) fn is_open(job: &Computation) -> bool {
    job.params.contains(OPEN)
}

pub(crate) fn is_incremental(job: &Computation) -> bool {
    job.params.contains(INCREMENTAL)
}

/// The input's batches. Each comes after an earlier one with this chance.
pub fn tasks(world: &mut World, input: &Input, chance: f64) -> Vec<Appended> {
    let appended = |(index, task)| {
        let after = world.pick((0..index).collect()).filter(|_| world.chance(chance));
        Appended { task, after: after.into_iter().collect() }
    };
    (0..).zip(workload::batches_of(input)).map(appended).collect()
}

/// Tries any node, until one takes it. Returns whether one did before the job had ended.
pub async fn append(sim: &Sim, job: JobId, addition: Addition) -> bool {
    loop {
        if let Some(user) = User::anywhere(sim) {
            match user.request(Request::Append(job, addition.clone())).await {
                Ok(_) => return true,
                Err(Refusal::Invalid(cause))
                    if cause.contains("is stopped") || cause.contains("has ended") =>
                {
                    return false;
                }
                Err(Refusal::Invalid(cause)) => sim.world().violate(Invariant::JobsFinish, cause),
                Err(_) if jobs::has_ended(&sim.world(), job) => return false,
                Err(_) => {}
            }
        }
        sim.sleep(PAUSE).await;
    }
}

/// Appends the tasks a few at a time, and seals the job unless it `vanishes`.
pub async fn feed(sim: Sim, job: JobId, tasks: Vec<Appended>, vanishes: bool) {
    let mut first = 0;
    for some in tasks.chunks(1 + tasks.len() / 4) {
        let addition = Addition { first, tasks: some.into(), seals: false };
        first = addition.end();
        if !append(&sim, job, addition).await {
            return;
        }
        sim.sleep_up_to(2 * PAUSE).await;
    }
    if !vanishes {
        append(&sim, job, Addition { first, tasks: Vec::new(), seals: true }).await;
    }
}

/// Reads through one cursor from any node until the job ends, and checks that no task's output comes twice.
pub async fn read(sim: Sim, job: JobId) -> Vec<TaskOutput> {
    let (mut cursor, mut seen, mut all) = (Cursor::default(), BTreeSet::new(), Vec::new());
    loop {
        let request = Request::Outputs { job, cursor: cursor.clone(), wait: 2 * PAUSE };
        let Some(user) = User::anywhere(&sim) else {
            sim.sleep(PAUSE).await;
            continue;
        };
        match user.request(request).await {
            Ok(Reply::Outputs(Some(outputs))) if !outputs.is_empty() => {
                cursor.pass(&outputs);
                for output in outputs.into_iter().filter(|output| output.draft.is_none()) {
                    if !seen.insert(output.index) {
                        sim.world()
                            .violate(Invariant::EveryRecord, format!("job {job:?} gave {output:?} twice"));
                    }
                    all.push(output);
                }
            }
            Ok(Reply::Outputs(None)) => return all,
            Err(_) if jobs::has_ended(&sim.world(), job) => return all,
            _ => sim.sleep(PAUSE / 10).await,
        }
    }
}
