//! Which of a job's tasks are done, and with what output.
//!
//! A ledger is the greatest fact for each task, so copies merge in any order and need no consensus. A lost output
//! is not erased: a fact of a later round, with no completion, outranks it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use roaring::RoaringBitmap;

use super::open_stage::OpenStage;
use crate::job::{
    Completion, Cursor, Draft, Fact, Finish, OUTPUTS_AT_ONCE, Output, Progress, Stage, StageKind, Stop, Task,
    TaskId, TaskOutput, Timeline,
};
use crate::{Blob, ChunkId, NodeId, StageId};

/// A plan that never ends is a fault of its workload.
const MAX_STAGES: usize = 256;
const MAX_NOTES: usize = 100;
const TIMED_TASKS: usize = 256;

#[derive(Debug, Default, PartialEq)]
struct StageLedger {
    entries: BTreeMap<u32, (u32, Option<Completion>)>,
    done: RoaringBitmap,
    /// Those that have had a draft.
    drafted: RoaringBitmap,
    round: u32,
}

/// What the job needs next.
pub(super) enum Frontier<'a> {
    Plan { previous: Option<&'a Stage> },
    Run(&'a Stage),
    Finished(&'a Finish),
    Broken(&'static str),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Ledger {
    stages: BTreeMap<StageId, StageLedger>,
    drafts: BTreeMap<TaskId, (u32, Option<Draft>)>,
    notes: Vec<String>,
    stop: Option<Stop>,
    pub open: OpenStage,
}

impl Ledger {
    /// Returns whether the fact was news.
    pub fn add(&mut self, fact: &Fact) -> bool {
        match fact {
            Fact::Note(line) => {
                let is_news = self.notes.len() < MAX_NOTES && !self.notes.contains(line);
                self.notes.extend(is_news.then(|| line.clone()));
                is_news
            }
            Fact::Stop(stop) => {
                let is_news = self.stop.as_ref() < Some(stop);
                if is_news {
                    self.stop = Some(stop.clone());
                }
                is_news
            }
            Fact::Draft { task, serial, draft } => {
                let is_news =
                    self.drafts.get(task).is_none_or(|known| (&known.0, &known.1) < (serial, draft));
                self.drafts.extend(is_news.then(|| (*task, (*serial, draft.clone()))));
                self.stages.entry(task.stage).or_default().drafted.insert(task.index);
                is_news
            }
            Fact::Added(addition) => {
                self.open.add(addition, &self.stages.entry(Stage::OPEN).or_default().done)
            }
            Fact::Task { task, round, completion } => {
                let stage = self.stages.entry(task.stage).or_default();
                if stage
                    .entries
                    .get(&task.index)
                    .is_some_and(|known| (&known.0, &known.1) >= (round, completion))
                {
                    return false;
                }
                stage.entries.insert(task.index, (*round, completion.clone()));
                stage.round = stage.round.max(*round);
                if completion.is_some() {
                    stage.done.insert(task.index)
                } else {
                    stage.done.remove(task.index)
                };
                if task.stage == Stage::OPEN {
                    self.open.handle_change(task.index, &stage.done);
                }
                true
            }
        }
    }

    pub fn fact(&self, task: TaskId) -> Option<Fact> {
        let (round, completion) = self.stages.get(&task.stage)?.entries.get(&task.index)?.clone();
        Some(Fact::Task { task, round, completion })
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    fn is_stopped(&self, stage: StageId) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.stage == stage)
    }

    pub fn draft(&self, task: TaskId) -> (u32, Option<Draft>) {
        self.drafts.get(&task).cloned().unwrap_or_default()
    }

    /// Those of the tasks that have had a draft, with its maker.
    pub fn drafted(
        &self,
        stage: StageId,
        tasks: &RoaringBitmap,
    ) -> impl Iterator<Item = (u32, Option<NodeId>)> {
        let [first, last] =
            [tasks.min(), tasks.max()].map(|index| TaskId { stage, index: index.unwrap_or(0) });
        let drafts = self.drafts.range(first..=last).filter(|(task, _)| tasks.contains(task.index));
        drafts.map(|(task, (_, draft))| (task.index, draft.as_ref().map(|draft| draft.by)))
    }

    /// The facts that make the tasks whose drafts need these chunks start afresh.
    pub fn lost_drafts(&self, lost: &[ChunkId]) -> Vec<Fact> {
        let is_lost = |draft: &Draft| {
            let mut named = draft.wrote.iter().copied().chain(draft.output.chunk().map(|chunk| chunk.id));
            named.any(|chunk| lost.contains(&chunk))
        };
        let drafts = self.drafts.iter().filter(|(_, (_, draft))| draft.as_ref().is_some_and(is_lost));
        drafts
            .map(|(&task, (serial, _))| Fact::Draft { task, serial: serial.saturating_add(1), draft: None })
            .collect()
    }

    pub fn round(&self, stage: StageId) -> u32 {
        self.stages.get(&stage).map_or(0, |stage| stage.round)
    }

    /// Those of the tasks that need not run.
    pub fn done_among(&self, stage: StageId, tasks: &RoaringBitmap) -> RoaringBitmap {
        if self.is_stopped(stage) {
            return tasks.clone();
        }
        self.stages.get(&stage).map(|stage| &stage.done & tasks).unwrap_or_default()
    }

    /// Less those that wait for others.
    pub fn undone(&self, stage: &Stage) -> RoaringBitmap {
        let mut tasks = if stage.is_open() { self.open.unblocked() } else { RoaringBitmap::new() };
        tasks.insert_range(0..stage.task_count());
        if let Some(known) = self.stages.get(&stage.id) {
            tasks -= &known.done;
        }
        tasks
    }

    /// Of some of the stage's tasks that were computed, if any were.
    pub fn mean_time(&self, stage: StageId) -> Option<Duration> {
        let computed = self.completions(stage).filter(|(_, completion)| completion.computed_by.is_some());
        let times: Vec<_> =
            computed.take(TIMED_TASKS).map(|(_, completion)| u64::from(completion.took_ms)).collect();
        times.iter().sum::<u64>().checked_div(times.len() as u64).map(Duration::from_millis)
    }

    /// An appended task as a worker gets it, once those that it comes after are done.
    pub fn assemble(&self, index: u32) -> Option<Task> {
        let appended = self.open.task(index)?;
        let output = |earlier| Some((earlier, self.output(Stage::OPEN, earlier)?.output));
        Some(appended.assemble(appended.after.iter().map(output).collect::<Option<_>>()?))
    }

    /// Of the first stage.
    pub fn outputs_after(&self, cursor: &Cursor) -> Vec<TaskOutput> {
        let Some((&stage, known)) = self.first_stage().and_then(|stage| self.stages.get_key_value(&stage.id))
        else {
            return Vec::new();
        };
        let done = (&known.done - &cursor.done).into_iter().filter_map(|index| self.output(stage, index));
        let drafts = (&known.drafted - &known.done - &cursor.done).into_iter().filter_map(|index| {
            let (serial, draft) = self.drafts.get(&TaskId { stage, index })?;
            let draft = draft.as_ref().filter(|_| cursor.drafts.get(&index) < Some(serial))?;
            Some(TaskOutput { index, output: draft.output.clone(), draft: Some(*serial), by: Some(draft.by) })
        });
        done.chain(drafts).take(OUTPUTS_AT_ONCE).collect()
    }

    fn output(&self, stage: StageId, index: u32) -> Option<TaskOutput> {
        match self.stages.get(&stage)?.entries.get(&index)?.1.as_ref()? {
            Completion { output: Output::Data(output), computed_by, .. } => {
                Some(TaskOutput { index, output: output.clone(), draft: None, by: *computed_by })
            }
            _ => None,
        }
    }

    pub fn first_stage(&self) -> Option<&Stage> {
        self.stage_after(None)
    }

    pub fn has_output(&self, stage: StageId) -> bool {
        self.stages.get(&stage).is_some_and(|known| !(known.done.is_empty() && known.drafted.is_empty()))
    }

    /// By index. In a stopped stage, a task's draft stands for the output that it lacks.
    pub fn outputs(&self, stage: StageId) -> BTreeMap<u32, &Blob> {
        let drafts = self.drafts.iter().filter(|(task, _)| task.stage == stage && self.is_stopped(stage));
        let drafts = drafts.filter_map(|(task, (_, draft))| Some((task.index, &draft.as_ref()?.output)));
        let done = self.completions(stage).filter_map(|(index, completion)| match &completion.output {
            Output::Data(blob) => Some((index, blob)),
            _ => None,
        });
        let mut outputs = BTreeMap::from_iter(drafts);
        outputs.extend(done);
        outputs
    }

    /// Whether any record of the stage has passed.
    pub fn has_success(&self, stage: StageId) -> bool {
        self.completions(stage).any(|(_, completion)| completion.records > completion.failed)
    }

    pub fn has_begun(&self) -> bool {
        self.plan_after(None).is_some()
    }

    pub fn frontier(&self) -> Frontier<'_> {
        let mut previous = None;
        for _ in 0..MAX_STAGES {
            match self.plan_after(previous) {
                None => return Frontier::Plan { previous },
                Some(Output::Finish(finish)) => return Frontier::Finished(finish),
                Some(Output::Next(stage)) if stage.kind != StageKind::Plan => {
                    let len = if stage.is_open() { self.open.final_len() } else { Some(stage.table.len) };
                    let done = |len| {
                        self.stages.get(&stage.id).map_or(0, |known| known.done.range_cardinality(..len))
                    };
                    if len.is_none_or(|len| done(len) < len.into()) && !self.is_stopped(stage.id) {
                        return Frontier::Run(stage);
                    }
                    previous = Some(stage);
                }
                Some(_) => return Frontier::Broken("the workload's plan gave neither a stage nor a result"),
            }
        }
        Frontier::Broken("the workload's plan has too many stages")
    }

    /// The facts that make the tasks that wrote these chunks run again, with the plans that read their outputs.
    pub fn voids_for(&self, lost: &[ChunkId]) -> Vec<Fact> {
        let lost: BTreeSet<_> = lost.iter().collect();
        let wrote_lost = |completion: &Completion| {
            let named = match &completion.output {
                Output::Data(blob) => blob.chunk().is_some_and(|chunk| lost.contains(&chunk.id)),
                Output::Next(stage) => stage.table.pages.iter().any(|page| lost.contains(&page.chunk.id)),
                Output::Finish(_) => false,
            };
            named || completion.wrote.iter().any(|chunk| lost.contains(chunk))
        };
        let mut tasks = BTreeSet::new();
        for &stage in self.stages.keys() {
            for (index, completion) in
                self.completions(stage).filter(|(_, completion)| wrote_lost(completion))
            {
                tasks.insert(TaskId { stage, index });
                if matches!(completion.output, Output::Data(_)) {
                    tasks.insert(TaskId { stage: Stage::plan_id(Some(stage)), index: 0 });
                }
            }
        }
        tasks.into_iter().map(|task| self.void(task)).collect()
    }

    /// The fact that makes the plan after a stop read the drafts again.
    pub fn void_after_stop(&self) -> Option<Fact> {
        Some(self.void(TaskId { stage: Stage::plan_id(Some(self.stop.as_ref()?.stage)), index: 0 }))
    }

    fn void(&self, task: TaskId) -> Fact {
        Fact::Task { task, round: self.round(task.stage).saturating_add(1), completion: None }
    }

    pub fn progress(&self, elapsed: Duration) -> Progress {
        let elapsed_ms = elapsed.as_millis() as u64;
        let mut progress = Progress { notes: self.notes.clone(), elapsed_ms, ..Progress::default() };
        (progress.tasks.total, progress.records_total) = (self.open.len().into(), self.open.records);
        for stage in self.planned() {
            let done_before = progress.tasks.done;
            progress.tasks.total += u64::from(stage.table.len);
            progress.records_total = progress.records_total.saturating_add(stage.records);
            progress.copies =
                self.completions(stage.id).map(|(_, completion)| completion.copies).min().unwrap_or(0);
            for (_, completion) in self.completions(stage.id) {
                progress.tasks.done += 1;
                progress.records_done += u64::from(completion.records);
                progress.records_failed += u64::from(completion.failed);
                let Some(node) = completion.computed_by else {
                    progress.tasks.cached += 1;
                    progress.records_cached += u64::from(completion.records);
                    continue;
                };
                *progress.nodes.entry(node).or_default() += 1;
                let work = &mut progress.devices[completion.device];
                (work.tasks, work.records) = (work.tasks + 1, work.records + u64::from(completion.records));
                work.busy_us = work.busy_us.saturating_add(completion.busy_us);
                if stage.kind == StageKind::Merge && !progress.merges.contains(&node) {
                    progress.merges.push(node);
                }
            }
            if let Some(heading) = &stage.heading {
                progress.add_step(heading, progress.tasks.done - done_before, stage.table.len);
            }
        }
        Progress { timeline: self.timeline(), ..progress }
    }

    fn timeline(&self) -> Timeline {
        let with_plan =
            |stage: &Stage| [(stage.id, stage.kind), (Stage::plan_id(Some(stage.id)), StageKind::Plan)];
        let stages =
            [(Stage::plan_id(None), StageKind::Plan)].into_iter().chain(self.planned().flat_map(with_plan));
        let bars =
            stages.flat_map(|(id, kind)| self.completions(id).filter_map(move |(_, done)| done.bar(kind)));
        Timeline::of(&Vec::from_iter(bars))
    }

    fn planned(&self) -> impl Iterator<Item = &Stage> {
        std::iter::successors(self.stage_after(None), |stage| self.stage_after(Some(stage))).take(MAX_STAGES)
    }

    fn completions(&self, stage: StageId) -> impl Iterator<Item = (u32, &Completion)> {
        let entries = self.stages.get(&stage).into_iter().flat_map(|stage| &stage.entries);
        entries.filter_map(|(&index, (_, completion))| Some((index, completion.as_ref()?)))
    }

    fn plan_after(&self, previous: Option<&Stage>) -> Option<&Output> {
        let plan = Stage::plan_id(previous.map(|stage| stage.id));
        self.completions(plan).next().map(|(_, completion)| &completion.output)
    }

    fn stage_after(&self, previous: Option<&Stage>) -> Option<&Stage> {
        match self.plan_after(previous)? {
            Output::Next(stage) => Some(stage),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::job::Table;
    use crate::worker::DeviceKind;
    use crate::{Chunk, ChunkRef};

    fn chunk(number: u8) -> ChunkRef {
        Chunk::new(vec![number]).unwrap().reference()
    }

    fn done(stage: StageId, index: u32, round: u32, output: Output) -> Fact {
        let completion = Completion {
            output,
            computed_by: None,
            device: DeviceKind::Cpu,
            records: 1,
            failed: 0,
            copies: 1,
            wrote: vec![],
            took_ms: 0,
            busy_us: 0,
            start_ms: 0,
            gpu: 0,
            is_stolen: false,
        };
        Fact::Task { task: TaskId { stage, index }, round, completion: Some(completion) }
    }

    fn any_fact() -> impl Strategy<Value = Fact> {
        (0..2u8, 0..3u32, 0..3u32, proptest::option::of(0..3u8)).prop_map(|(stage, index, round, output)| {
            let stage = StageId([stage; 16]);
            match output {
                Some(number) => done(stage, index, round, Output::Data(Blob::Stored(chunk(number)))),
                None => Fact::Task { task: TaskId { stage, index }, round, completion: None },
            }
        })
    }

    fn ledger_of(facts: &[Fact]) -> Ledger {
        let mut ledger = Ledger::default();
        for fact in facts {
            ledger.add(fact);
        }
        ledger
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn facts_merge_in_any_order(
            (facts, shuffled) in prop::collection::vec(any_fact(), 0..30)
                .prop_flat_map(|facts| (Just(facts.clone()), Just([&facts[..], &facts[..]].concat()).prop_shuffle()))
        ) {
            prop_assert_eq!(ledger_of(&facts), ledger_of(&shuffled));
        }
    }

    #[test]
    fn a_stopped_stage_gives_its_outputs_and_drafts() {
        let maps = Stage::new(StageKind::Map, Table { len: 3, pages: vec![] }, 3, "maps".into());
        let blob = |number| Blob::Stored(chunk(number));
        let draft = |index, number| Fact::Draft {
            task: TaskId { stage: maps.id, index },
            serial: 1,
            draft: Some(Draft { output: blob(number), wrote: vec![], by: NodeId::default() }),
        };
        let mut ledger = ledger_of(&[
            done(Stage::plan_id(None), 0, 0, Output::Next(maps.clone().into())),
            draft(0, 7),
            draft(1, 8),
            done(maps.id, 1, 0, Output::Data(blob(9))),
        ]);
        assert_eq!(ledger.outputs(maps.id), [(1, &blob(9))].into());

        ledger.add(&Fact::Stop(Stop { stage: maps.id, cause: "hopeless".into() }));
        assert!(matches!(ledger.frontier(), Frontier::Plan { previous: Some(stage) } if *stage == maps));
        assert_eq!(ledger.outputs(maps.id), [(0, &blob(7)), (1, &blob(9))].into());
    }

    #[test]
    fn a_lost_output_reopens_its_task_and_the_plan_after_it() {
        let maps = Stage::new(StageKind::Map, Table { len: 2, pages: vec![] }, 2, "maps".into());
        let merges = Stage::new(StageKind::Merge, Table { len: 1, pages: vec![] }, 0, "merges".into());
        let mut ledger = ledger_of(&[
            done(Stage::plan_id(None), 0, 0, Output::Next(maps.clone().into())),
            done(maps.id, 0, 0, Output::Data(Blob::Stored(chunk(0)))),
            done(maps.id, 1, 0, Output::Data(Blob::Stored(chunk(1)))),
            done(Stage::plan_id(Some(maps.id)), 0, 0, Output::Next(merges.clone().into())),
        ]);
        assert!(matches!(ledger.frontier(), Frontier::Run(stage) if *stage == merges));

        for void in ledger.voids_for(&[chunk(1).id]) {
            assert!(ledger.add(&void));
        }
        assert!(
            !ledger.add(&done(maps.id, 1, 0, Output::Data(Blob::Stored(chunk(1))))),
            "a late repeat revives nothing"
        );
        assert_eq!(ledger.undone(&maps), RoaringBitmap::from([1]));

        ledger.add(&done(maps.id, 1, ledger.round(maps.id), Output::Data(Blob::Stored(chunk(2)))));
        assert!(matches!(ledger.frontier(), Frontier::Plan { previous: Some(stage) } if *stage == maps));
    }
}
