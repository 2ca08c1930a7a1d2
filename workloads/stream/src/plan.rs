//! A job's stages: mappers, reducers, and a merge that joins their files. Any of them may be left out.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Finish, Output, Stage, StageKind, Table, TableWriter, Task};
use mesh_protocols::pack::PackInfo;
use mesh_protocols::{Blob, ChunkRef, Digest};
use mesh_workload::{Computation, Host, TaskError};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::splits::{self, InputSize, Split, WANTED_TASKS};
use crate::task::{Files, Outcome, TaskPayload, Totals};
use crate::{parts, unread};

/// The cost of starting a program, in bytes of input.
const PROCESS_COST: u64 = 64 << 10;
const MAX_TASK_SPLITS: u64 = 64;

/// What the stages so far have made.
#[derive(Default, Serialize, Deserialize)]
struct PlannerState {
    has_reduced: bool,
    files: Table,
    totals: Totals,
    unread_files: u64,
}

impl Format for PlannerState {
    const NAME: &'static str = "the state of a stream job";
    const VERSION: u8 = 2;
    const ADDED_FIELDS: Option<&'static [u8]> = Some(&[0]);
}

pub fn plan(
    job: &Computation,
    settings: &Settings,
    state: &[u8],
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Output, TaskError> {
    if state.is_empty()
        && let Some(stage) = plan_mappers(job, settings, host)?
    {
        return Ok(Output::Next(Box::new(stage)));
    }
    let PlannerState { has_reduced, files, mut totals, mut unread_files } =
        if state.is_empty() { PlannerState::default() } else { codec::decode(state)? };
    let (mut files, outputs) = (files.read::<Files>(host)?, outputs.read::<Blob>(host)?);
    let mut reducers = vec![TaskInput::default(); if has_reduced { 0 } else { settings.reducers() as usize }];
    let mut unread = Vec::new();
    for output in &outputs {
        let outcome: Outcome = output.decode(host)?;
        files.extend(outcome.packs.into_iter().map(Files));
        totals.absorb(outcome.totals);
        unread.extend(outcome.unread);
        for (partition, run) in outcome.sorted.runs() {
            if let Some(input) = reducers.get_mut(partition as usize) {
                input.bytes = input.bytes.saturating_add(run.stored_bytes());
                input.add_chunks(output.chunk().into_iter().chain(run.chunks()));
            }
        }
    }
    if !unread.is_empty() {
        let errors;
        (errors, unread_files) = unread::list(unread, host)?;
        files.push(Files(errors));
    }
    let mut state = PlannerState { has_reduced: true, files: Table::default(), totals, unread_files };
    let stage = if !reducers.is_empty() {
        state.files = Table::write(host, files)?;
        plan_reducers(reducers, outputs, &state, host)?
    } else if files.len() > 1 {
        plan_join(files, &state, host)?
    } else {
        let result = files.pop().map_or_else(|| parts::join(&[], true, host), |Files(pack)| Ok(pack))?;
        return Ok(Output::Finish(Box::new(finish(result, state, host))));
    };
    Ok(Output::Next(Box::new(stage)))
}

/// `None` if there is no input.
fn plan_mappers(
    job: &Computation,
    settings: &Settings,
    host: &mut dyn Host,
) -> Result<Option<Stage>, TaskError> {
    let input_size = InputSize::measure(job, &settings.params.named, host)?;
    if input_size.files == 0 && input_size.hidden_bytes > 0 && settings.is_strict {
        return Err(TaskError::Job(
            "every input file is skipped, as a name in its path starts with _ or a dot: rename it, or name it as an input".into(),
        ));
    } else if input_size.hidden_files > 0 {
        host.note(&format!(
            "{} of the input's files are skipped, as a name in their path starts with _ or a dot",
            input_size.hidden_files
        ));
    }
    let (split_bytes, task_splits) = (
        input_size.split_bytes(settings.splits),
        (input_size.files / WANTED_TASKS).clamp(1, MAX_TASK_SPLITS),
    );
    let (mut tasks, mut group, mut count) = (TableWriter::default(), Vec::<Split>::new(), 0u32);
    splits::visit_files(job, &settings.params.named, host, |file, host| {
        for split in splits::cut(&file, split_bytes, count)? {
            let bytes: u64 = group.iter().chain([&split]).map(Split::size).sum();
            if !group.is_empty() && (bytes > split_bytes || group.len() as u64 == task_splits) {
                tasks.push(host, map_task(take(&mut group)))?;
            }
            group.push(split);
            count = count.saturating_add(1);
        }
        Ok(())
    })?;
    if group.is_empty() {
        return Ok(None);
    }
    tasks.push(host, map_task(group))?;
    let state = codec::encode(&PlannerState::default()).into();
    Ok(Some(Stage::new(StageKind::Map, tasks.finish(host)?, count.into(), state)))
}

fn map_task(splits: Vec<Split>) -> Task {
    let mut input = TaskInput { bytes: splits.iter().map(Split::size).sum(), ..TaskInput::default() };
    input.add_chunks(splits.iter().flat_map(Split::chunks));
    let identity = Digest::of_value("splits", &Vec::from_iter(splits.iter().map(Split::identity)));
    input.task(identity, splits.len() as u32, &TaskPayload::Map(splits))
}

fn plan_reducers(
    reducers: Vec<TaskInput>,
    outputs: Vec<Blob>,
    state: &PlannerState,
    host: &mut dyn Host,
) -> Result<Stage, TaskError> {
    // Written by this step, the table is made again if it is lost.
    let (mapped, mut tasks) = (Table::write(host, outputs)?, TableWriter::default());
    for (partition, input) in (0..).zip(reducers) {
        let payload = TaskPayload::Reduce { partition, mapped: mapped.clone() };
        tasks.push(host, input.task(Digest::of_value("reduce", &payload), 1, &payload))?;
    }
    let tasks = tasks.finish(host)?;
    let records = tasks.len.into();
    Ok(Stage::new(StageKind::Map, tasks, records, codec::encode(state).into()))
}

fn plan_join(files: Vec<Files>, state: &PlannerState, host: &mut dyn Host) -> Result<Stage, TaskError> {
    let bytes = files.iter().map(|Files(pack)| pack.bytes).fold(0, u64::saturating_add);
    let join = if state.unread_files == 0 { TaskPayload::Join } else { TaskPayload::JoinIncomplete };
    let payload = join(Table::write(host, files)?);
    let task =
        TaskInput { bytes, ..TaskInput::default() }.task(Digest::of_value("join", &payload), 0, &payload);
    Ok(Stage::new(StageKind::Merge, Table::write(host, [task])?, 0, codec::encode(state).into()))
}

fn finish(result: PackInfo, state: PlannerState, host: &mut dyn Host) -> Finish {
    let PlannerState { totals, unread_files, .. } = state;
    let mut tallies = BTreeMap::from([
        ("input lines".into(), totals.input_lines),
        ("output lines".into(), totals.output_lines),
    ]);
    for (name, total) in totals.counters.totals {
        match total.try_into() {
            Ok(total) => drop(tallies.insert(name, total)),
            Err(_) => host.note(&format!("the counter {name} ended at {total}")),
        }
    }
    if totals.counters.has_dropped {
        host.note("there are too many counters, so the last by name are left out");
    }
    Finish { result, failed_records: unread_files, tallies, failure: None }
}

/// What one task reads.
#[derive(Clone, Default)]
struct TaskInput {
    bytes: u64,
    chunks: BTreeSet<ChunkRef>,
}

impl TaskInput {
    fn add_chunks(&mut self, chunks: impl Iterator<Item = ChunkRef>) {
        self.chunks.extend(chunks.take(Task::MAX_PREFETCHED_CHUNKS - self.chunks.len()));
    }

    fn task(self, identity: Digest, programs: u32, payload: &TaskPayload) -> Task {
        Task {
            identity,
            inputs: self.chunks.into_iter().collect(),
            payload: codec::encode(payload).into(),
            cost: self.bytes.saturating_add(PROCESS_COST * u64::from(programs.max(1))),
            records: programs,
        }
    }
}
