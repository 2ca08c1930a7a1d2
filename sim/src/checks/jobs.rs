//! Checks how jobs end, and what they say while they wait.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use mesh_protocols::catalog::JobRecord;
use mesh_protocols::chunk::{MemoryChunks, read_value};
use mesh_protocols::client::JobPhase;
use mesh_protocols::job::{Ending, Finish, JobState, TaskCounts};
use mesh_protocols::pack::{Key, Manifest, PackCursor};
use mesh_protocols::{DataError, Digest, JobId, PackId};

use super::{Invariant, chunks};
use crate::users::Input;
use crate::workload::{FAILED, RESULT_KEY, RecordFault};
use crate::world::World;

/// A job says why after 10 s, and each change of its coordinators may start that count again.
const SILENCE: Duration = Duration::from_secs(40);
/// A job may fail, and a sound record be given up, only after this many faults.
const FAULTS_TO_FAIL: u32 = 4;
const FAULTS_TO_CONDEMN: u32 = 2;
const RECORDS_TO_STOP: usize = 100;

pub(crate) struct Job {
    pub debt: u64,
    /// The machine that acknowledged a cancellation, and its count of upsets then.
    pub cancelled_on: Option<(usize, u32)>,
    /// What it last reported, and since when it has done so with no reason.
    last_seen: (TaskCounts, Duration),
}

#[derive(Default)]
pub(crate) struct Jobs {
    /// Those that were acknowledged.
    pub taken: BTreeMap<JobId, Job>,
    pub inputs: BTreeMap<PackId, Rc<Input>>,
    /// Every chunk that a worker has written.
    pub written: MemoryChunks,
    ended_at: BTreeMap<JobId, Duration>,
    checked: BTreeSet<(PackId, PackId)>,
    faults_by_input: BTreeMap<PackId, u32>,
    faults_by_record: BTreeMap<Key, u32>,
}

impl Jobs {
    pub fn note_injected(&mut self, input: PackId, record: Option<&Key>) {
        *self.faults_by_input.entry(input).or_default() += 1;
        record.inspect(|&key| *self.faults_by_record.entry(key.clone()).or_default() += 1);
    }

    fn is_derived(&self, pack: PackId) -> bool {
        !self.inputs.contains_key(&pack) && self.written.0.contains_key(&pack.root())
    }

    fn may_fail(&self, key: &Key, bytes: &[u8]) -> bool {
        RecordFault::of(bytes).is_some() || self.faults_by_record.get(key) >= Some(&FAULTS_TO_CONDEMN)
    }

    fn read_result(&mut self, finish: &Finish) -> Result<String, DataError> {
        let record = PackCursor::find(&mut self.written, finish.result.id, &RESULT_KEY.into())?;
        let bytes =
            record.ok_or(DataError::Invalid("the result is empty".into()))?.read(&mut self.written)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

pub(crate) fn note_taken(world: &mut World, job: JobId, debt: u64) {
    let last_seen = (TaskCounts::default(), world.now);
    world.facts.jobs.taken.insert(job, Job { debt, cancelled_on: None, last_seen });
    end_debt(world, job);
}

/// A job pins its input until it expires, which a fast clock hurries.
fn end_debt(world: &mut World, job: JobId) {
    let jobs = &world.facts.jobs;
    if let (Some(taken), Some(&ended_at)) = (jobs.taken.get(&job), jobs.ended_at.get(&job)) {
        world.facts.chunks.end_at(taken.debt, ended_at + world.pace.retention * 3 / 4);
    }
}

pub(crate) fn has_ended(world: &World, job: JobId) -> bool {
    world.facts.jobs.ended_at.contains_key(&job)
}

/// Call when a user is given a result. With faults in its tasks, or if the job was stopped, another side of a partition
/// may have a rival one.
pub(crate) fn note_result(world: &mut World, job: JobId, finish: &Finish) {
    let (jobs, root) = (&mut world.facts.jobs, finish.result.id.root());
    let until = jobs.ended_at[&job] + world.pace.retention * 3 / 4;
    if !jobs.faults_by_record.is_empty() || finish.failure.is_some() || world.now >= until {
        return;
    }
    let manifest: Manifest = read_value(&mut jobs.written, root).expect("the result has been checked");
    let debt = chunks::open_debt(world, format!("the result of job {job:?}"), 1);
    for chunk in manifest.references().1.into_iter().map(|chunk| chunk.id).chain([root]) {
        chunks::check_acknowledged(world, debt, chunk, Invariant::PinnedStays);
    }
    let replicas = world.facts.jobs.taken.get(&job).and_then(|taken| world.facts.chunks.replicas(taken.debt));
    world.facts.chunks.wish(debt, replicas.unwrap_or(1));
    chunks::make_firm(world, debt);
    world.facts.chunks.end_at(debt, until);
}

/// Call for each record that a node saves.
pub(crate) fn check_record(world: &mut World, record: &JobRecord) {
    let Some(outcome) = &record.outcome else { return };
    let jobs = &mut world.facts.jobs;
    jobs.ended_at.entry(record.id).or_insert(world.now);
    // The scripts check a job whose input comes from other jobs.
    let Some(&input) = record.spec.computation.inputs.first().filter(|input| !jobs.is_derived(**input))
    else {
        return end_debt(world, record.id);
    };
    if let Ending::Failed(cause) = &outcome.ending {
        let may_fail = |(key, bytes): &(&Key, &Vec<u8>)| jobs.may_fail(key, bytes);
        let failing =
            jobs.inputs.get(&input).map_or(0, |input| input.records.iter().filter(may_fail).count());
        let is_excused = (cause.starts_with("after 5 attempts")
            && jobs.faults_by_input.get(&input) >= Some(&FAULTS_TO_FAIL))
            // Its client has vanished, or could reach no coordinator. The scripts check that no other is stopped.
            || (cause.starts_with("its client was silent") && record.spec.open().is_some())
            || (cause.starts_with("the first") && failing >= RECORDS_TO_STOP);
        if jobs.taken.contains_key(&record.id) && !is_excused {
            world.violate(Invariant::JobsFinish, format!("job {:?} failed: {cause}", record.id));
        }
    }
    if let Some(finish) =
        outcome.finish.as_ref().filter(|finish| world.facts.jobs.checked.insert((input, finish.result.id)))
    {
        check_result(world, record.id, input, finish);
    }
    end_debt(world, record.id);
}

fn check_result(world: &mut World, job: JobId, input: PackId, finish: &Finish) {
    let text = match world.facts.jobs.read_result(finish) {
        Ok(text) => text,
        Err(error) => {
            return world.violate(Invariant::SameBytes, format!("job {job:?} has no sound result: {error}"));
        }
    };
    let input = world.facts.jobs.inputs[&input].clone();
    let lines: Vec<_> = text.lines().filter_map(|line| line.split_once(' ')).collect();
    let keys = Vec::from_iter(lines.iter().map(|(key, _)| Key::from(*key)));
    let is_stopped = finish.failure.is_some();
    let is_listed = |key: &Key| input.records.contains_key(key);
    if !(keys.is_sorted_by(|left, right| left < right) && keys.iter().all(is_listed))
        || (keys.len() < input.records.len() && !is_stopped)
    {
        return world
            .violate(Invariant::EveryRecord, format!("job {job:?} does not list each of its records once"));
    }
    // In a draft, a record that has tries left has their count.
    for ((_, found), key) in
        lines.into_iter().zip(&keys).filter(|((_, found), _)| !(is_stopped && found.starts_with('#')))
    {
        let bytes = &input.records[key];
        let may_fail = world.facts.jobs.may_fail(key, bytes);
        if found != format!("{:.16}", Digest::of(bytes)) && !(may_fail && found == FAILED) {
            return world.violate(
                Invariant::SameBytes,
                format!("job {job:?} gives {found:?} for the sound record {key}"),
            );
        }
    }
}

/// Call for each status that a user is given, or with `None` if the node gave none.
pub(crate) fn check_status(world: &mut World, machine: usize, job: JobId, phase: Option<&JobPhase>) {
    let (now, upsets) = (world.now, world.machines[machine].upsets);
    let Some(taken) = world.facts.jobs.taken.get_mut(&job) else { return };
    let silent =
        phase.filter(|phase| matches!(phase, JobPhase::Active(progress) if progress.waiting_for.is_none()));
    let tasks = phase.map_or(taken.last_seen.0, |phase| phase.progress().tasks);
    if silent.is_none() || tasks != taken.last_seen.0 {
        taken.last_seen = (tasks, now);
    }
    let (silence, state) = (now - taken.last_seen.1, phase.map(JobPhase::state));
    if taken.cancelled_on == Some((machine, upsets))
        && state.is_some_and(|state| state != JobState::Cancelled)
    {
        world.violate(
            Invariant::CancelledStays,
            format!("m{machine} cancelled job {job:?}, and now calls it {state:?}"),
        );
    }
    if silence > SILENCE {
        world.violate(
            Invariant::NoSilentWait,
            format!("job {job:?} has stood still for {silence:?} with no reason given"),
        );
    }
}
