//! The stage that a leader is handing out: who gets each task, and which are given out twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use rand::RngExt;
use roaring::RoaringBitmap;

use super::election::Election;
use super::failures::Failures;
use super::leader::LedJob;
use super::ledger::Frontier;
use super::static_split;
use crate::chunk::MemoryChunks;
use crate::job::TaskId;
use crate::job::{Stage, StageKind, TableWriter};
use crate::machine::{Context, Signal, Waiter};
use crate::message::{Assignment, Message, Past, Pinner};
use crate::storage::replication::{self, Copies};
use crate::testing::{Rare, Sabotage};
use crate::worker::ByKind;
use crate::{Blob, ChunkRef, DataError, NodeId, Time};

/// A stage must stand still at least this long, and half again a task's mean time, before its tasks are duplicated.
const MIN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_DUPLICATES: u8 = 2;
/// Only near the end are nodes idle, so there is no need to look at more.
const MAX_STRAGGLERS: usize = 4096;

pub(super) struct Step {
    pub stage: Stage,
    pub round: u32,
    pub serial: u64,
    /// A plan's pages are stored first. A merge's are read, for the election, and so are those of maps to be dealt.
    pub pages_awaited: usize,
    pub inputs: BTreeMap<u32, Vec<ChunkRef>>,
    pub costs: BTreeMap<u32, u64>,
    /// At the last sweep. `None` before the first, which issues all of them.
    pub unheld: Option<RoaringBitmap>,
    /// The tasks that have been ready. In an open stage more become so.
    pub seen: RoaringBitmap,
    /// The nodes that each task was elected to, or failed on.
    pub tried: BTreeMap<u32, BTreeSet<NodeId>>,
    duplicates: BTreeMap<u32, u8>,
    /// When the step began, or last duplicated a task.
    patient_since: Time,
}

enum Lot {
    Elected(RoaringBitmap),
    Common(ByKind<RoaringBitmap>),
}

impl Step {
    pub fn prepare(cx: &mut Context, state: &LedJob<'_>, frontier: &Frontier<'_>) -> Result<Self, DataError> {
        let (ledger, serial) = (state.replica.ledger(), cx.rng.random());
        let waiter = Waiter::Leader(state.job, serial);
        let mut signals = Vec::new();
        let stage = match *frontier {
            Frontier::Run(stage) => {
                let pages = stage
                    .table
                    .pages
                    .iter()
                    .filter(|_| stage.kind == StageKind::Merge || state.spec.is_static());
                signals.extend(pages.map(|page| Signal::Fetch(waiter, page.chunk.id)));
                stage.clone()
            }
            Frontier::Plan { previous } => {
                let (mut outputs, mut pages) = (TableWriter::default(), MemoryChunks::default());
                let drops_last = cx.is_sabotaged(Sabotage::DropLastOutput);
                for stage in previous.iter() {
                    let (mut known, lacking) = (ledger.outputs(stage.id), Blob::Inline(Bytes::new()));
                    if drops_last && known.len() > 1 {
                        known.pop_last();
                    } else if state.spec.is_incremental() {
                        for index in 0..stage.table.len {
                            known.entry(index).or_insert(&lacking);
                        }
                    }
                    known.retain(|&index, _| stage.is_open() || index < stage.table.len);
                    known.into_values().try_for_each(|output| outputs.push(&mut pages, output.clone()))?;
                }
                let stage = Stage::plan(previous, outputs.finish(&mut pages)?);
                let put = |page| {
                    replication::put(
                        &state.mesh.members,
                        page,
                        Copies::Wished(state.spec.replicas),
                        Pinner::Job(state.job).into(),
                    )
                };
                signals.extend(pages.0.into_values().map(|page| Signal::Call(waiter, put(page))));
                stage
            }
            Frontier::Finished(_) | Frontier::Broken(_) => unreachable!("an ended job has no step"),
        };
        let mut inputs = BTreeMap::new();
        if stage.kind == StageKind::Plan {
            inputs.insert(0, stage.table.pages.iter().map(|page| page.chunk).collect());
        }
        let (round, pages_awaited) = (ledger.round(stage.id), signals.len());
        signals.into_iter().for_each(|signal| cx.signal(signal));
        let (costs, tried, duplicates) = Default::default();
        Ok(Self {
            stage,
            round,
            serial,
            pages_awaited,
            inputs,
            costs,
            unheld: None,
            seen: RoaringBitmap::new(),
            tried,
            duplicates,
            patient_since: cx.now,
        })
    }

    /// Map tasks go to this node's queue, to be stolen from there, or are dealt. The others go to elected nodes.
    pub fn issue(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        failures: &Failures,
        tasks: RoaringBitmap,
    ) {
        if tasks.is_empty() {
            return;
        }
        for (index, maker) in state.replica.ledger().drafted(self.stage.id, &tasks) {
            self.tried.entry(index).or_default().extend(maker);
        }
        self.tried.extend(failures.trust.suspects(self.stage.id, &tasks));
        let to_elect = match self.stage.kind {
            StageKind::Map => self.tried_among(&tasks).collect(),
            StageKind::Plan | StageKind::Merge => tasks.clone(),
        };
        self.hand_out(cx, state, failures, tasks - &to_elect);
        let mut shares = BTreeMap::<NodeId, RoaringBitmap>::new();
        let mut election = Election::new(state.mesh, state.spec, self.stage.kind).trusting(&failures.trust);
        if self.stage.kind == StageKind::Map {
            election.add_holdings(|node| state.leases.count(node, self.stage.id));
        }
        for index in to_elect {
            let (task, tried) =
                (TaskId { stage: self.stage.id, index }, self.tried.entry(index).or_default());
            if !failures.trust.awaits_proof(task, state.leases.holders())
                && let Some(winner) =
                    election.winner(task, self.inputs.get(&index).map_or(&[], Vec::as_slice), tried)
            {
                tried.insert(winner);
                shares.entry(winner).or_default().insert(index);
            }
        }
        shares
            .into_iter()
            .for_each(|(node, tasks)| self.assign(cx, state, failures, node, Lot::Elected(tasks)));
    }

    /// Gives idle nodes a copy of the tasks that the stage is waiting for. The first to finish wins.
    pub fn duplicate_stragglers(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        failures: &Failures,
        undone: &RoaringBitmap,
    ) {
        let still_for = state.replica.still_for(cx.now).min(cx.now - self.patient_since);
        if !state.spec.restarts_slow_tasks() || still_for < MIN_PATIENCE {
            return;
        }
        // With no other task to go by, a long one is left alone while it shows progress.
        let mean = state.replica.ledger().mean_time(self.stage.id);
        if mean.map_or(!state.leases.is_any_stalled(), |mean| still_for < mean * 3 / 2) {
            return;
        }
        let mut election = Election::new(state.mesh, state.spec, self.stage.kind).trusting(&failures.trust);
        for index in undone.iter().take(MAX_STRAGGLERS) {
            let holders: BTreeSet<_> =
                state.leases.holders_of(TaskId { stage: self.stage.id, index }).collect();
            let may_duplicate = !holders.is_empty() && self.duplicates.get(&index) < Some(&MAX_DUPLICATES);
            if may_duplicate && let Some(winner) = election.idle_winner(&holders) {
                cx.reach(Rare::StragglerDuplicated);
                *self.duplicates.entry(index).or_default() += 1;
                self.patient_since = cx.now;
                self.assign(cx, state, failures, winner, Lot::Elected([index].into()));
            }
        }
    }

    fn hand_out(&self, cx: &mut Context, state: &mut LedJob<'_>, failures: &Failures, tasks: RoaringBitmap) {
        if !state.spec.is_static() {
            return self.assign(
                cx,
                state,
                failures,
                cx.me,
                Lot::Common(ByKind { cpu: tasks, ..ByKind::default() }),
            );
        }
        let election = Election::new(state.mesh, state.spec, StageKind::Map).trusting(&failures.trust);
        let costs = tasks.iter().map(|index| (index, self.costs.get(&index).copied().unwrap_or(0)));
        let (recipe, nodes) =
            (self.stage.recipe(&state.spec.computation), Vec::from_iter(election.candidates()));
        for (node, hand) in static_split::deal(state.spec, recipe, &nodes, costs.collect()) {
            self.assign(cx, state, failures, node, Lot::Common(hand));
        }
    }

    fn tried_among(&self, tasks: &RoaringBitmap) -> impl Iterator<Item = u32> {
        let span = tasks.min().unwrap_or(0)..=tasks.max().unwrap_or(0);
        self.tried.range(span).map(|(&index, _)| index).filter(|&index| tasks.contains(index))
    }

    fn assign(&self, cx: &mut Context, state: &mut LedJob<'_>, failures: &Failures, node: NodeId, lot: Lot) {
        let (elected, tasks, for_gpu) = match lot {
            Lot::Elected(tasks) => (true, tasks, RoaringBitmap::new()),
            Lot::Common(ByKind { cpu, gpu }) => (false, cpu | &gpu, gpu),
        };
        if tasks.is_empty() {
            return;
        }
        let past = |index| {
            let task = TaskId { stage: self.stage.id, index };
            let (serial, draft) = state.replica.ledger().draft(task);
            let stop = state.replica.ledger().stop().cloned();
            Some((index, Past { condemned: failures.condemned(task), serial, draft, stop }))
                .filter(|(_, past)| *past != Past::default())
        };
        let pasts = self.tried_among(&tasks).filter_map(past).collect();
        let (job, stage, round) = (state.job, self.stage.clone(), self.round);
        let age_ms = state.replica.age(cx.now).as_millis() as u64;
        let listed = BTreeMap::new();
        let mut assignment = Assignment { job, stage, round, tasks, elected, for_gpu, pasts, listed, age_ms };
        assignment.list(node != cx.me, |index| state.replica.ledger().assemble(index));
        state.leases.assign(cx.now, node, self.stage.id, &assignment.tasks);
        cx.send(node, Message::Assign(assignment.into()));
    }
}
