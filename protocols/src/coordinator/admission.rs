//! Which of the jobs that a node leads have started, and which wait in its queue.
//!
//! A started job costs work at every event, and a queued one costs none. So a leader starts only enough jobs to fill its
//! share of the slots twice over: its window. Each class of job has a window of its own, so that jobs which wait for a
//! GPU never keep a CPU idle. A job that cannot move counts in no window, and the surplus of those is parked in the queue.
//!
//! Invariant: a job is started or queued, never both, and the started ones number at most [`MAX_WINDOWS`] windows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use crate::coordinator::Mesh;
use crate::job::{Class, JobSpec};
use crate::machine::Context;
use crate::{JobId, Time};

const MAX_WINDOW: usize = 1024;
/// For the jobs that are as urgent as a newcomer.
const RIVAL_WINDOWS: usize = 4;
/// The same, for a class that has no job under way. Those that fill the windows may wait for busy GPUs.
const NEW_CLASS_WINDOWS: usize = 6;
const MAX_WINDOWS: usize = 8;
/// The most urgent classes are always looked at, and as many of the others in turn.
const CLASSES_AT_ONCE: usize = 16;
/// Each new try of a parked job takes a slot from those that can move.
const PARKING_TIME: Duration = Duration::from_secs(30);
/// Behind every job that has not been tried.
const PARKED_TURNS: u64 = 1 << 63;
const REVIEW_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Queued {
    class: Class,
    turn: u64,
    /// Until then this node listens for what an earlier leader has done, or leaves the job parked.
    pub act_at: Time,
    /// Why it could not move.
    pub parked_for: Option<String>,
}

struct Started {
    class: Class,
    is_blocked: bool,
}

#[derive(Default)]
pub(super) struct Admission {
    queued: BTreeMap<JobId, Queued>,
    by_class: BTreeMap<Class, BTreeSet<(u64, JobId)>>,
    started: BTreeMap<JobId, Started>,
    /// The part of a window that the slots call for.
    slot_jobs: usize,
    cursor: Class,
    review_at: Time,
}

impl Admission {
    pub fn started(&self) -> impl Iterator<Item = JobId> {
        self.started.keys().copied()
    }

    pub fn queued(&self, job: JobId) -> Option<&Queued> {
        self.queued.get(&job)
    }

    pub fn has_queued(&self, class: Class) -> bool {
        self.by_class.contains_key(&class)
    }

    /// Returns whether the job is new to it.
    pub fn enqueue(&mut self, job: JobId, spec: &JobSpec, act_at: Time) -> bool {
        let is_new = !self.queued.contains_key(&job) && !self.started.contains_key(&job);
        if is_new {
            let turn = spec.group().map_or(spec.submitted_unix_ms, |group| group.turn);
            self.insert(job, Queued { class: spec.class(), turn, act_at, parked_for: None });
        }
        is_new
    }

    /// Sends a started job to the back of its class.
    pub fn park(&mut self, now: Time, job: JobId, cause: String) {
        let Some(Started { class, .. }) = self.started.remove(&job) else { return };
        let turn = PARKED_TURNS + now.as_millis() as u64;
        self.insert(job, Queued { class, turn, act_at: now + PARKING_TIME, parked_for: Some(cause) });
    }

    /// Returns what the queue had of it.
    pub fn remove(&mut self, job: JobId) -> Option<Queued> {
        self.started.remove(&job);
        let queued = self.queued.remove(&job)?;
        let jobs = self.by_class.entry(queued.class).or_default();
        jobs.remove(&(queued.turn, job));
        if jobs.is_empty() {
            self.by_class.remove(&queued.class);
        }
        Some(queued)
    }

    /// Whatever its turn, unless there is no room at all.
    pub fn start(&mut self, cx: &Context, job: JobId) -> Option<Queued> {
        (self.queued.contains_key(&job) && self.started.len() < MAX_WINDOWS * self.window(cx))
            .then_some(())?;
        let queued = self.remove(job)?;
        self.started.insert(job, Started { class: queued.class, is_blocked: false });
        Some(queued)
    }

    pub fn classes_to_try(&mut self) -> Vec<Class> {
        let mut classes = Vec::from_iter(self.by_class.keys().copied().take(CLASSES_AT_ONCE));
        let after =
            (Bound::Excluded(self.cursor.max(classes.last().copied().unwrap_or_default())), Bound::Unbounded);
        let others =
            Vec::from_iter(self.by_class.range(after).map(|(&class, _)| class).take(CLASSES_AT_ONCE));
        self.cursor = others.last().or(classes.first()).copied().unwrap_or_default();
        classes.extend(others);
        let first_turn = |class: &Class| self.by_class.get(class).and_then(BTreeSet::first).copied();
        classes.sort_by_key(|class| (class.urgency(), first_turn(class)));
        classes
    }

    /// The first job of the class, if the windows have room for it.
    pub fn next_of(&self, cx: &Context, class: Class) -> Option<JobId> {
        let &(_, job) = self.by_class.get(&class)?.first()?;
        self.queued.get(&job).filter(|queued| queued.parked_for.is_none() || cx.now >= queued.act_at)?;
        let moving = self.started.values().filter(|started| !started.is_blocked).map(|started| started.class);
        let own = moving.clone().filter(|&other| other == class).count();
        let windows = if own == 0 { NEW_CLASS_WINDOWS } else { RIVAL_WINDOWS };
        let has_room = own < self.window(cx)
            && moving.filter(|other| other.is_as_urgent_as(class)).count() < windows * self.window(cx);
        has_room.then_some(job)
    }

    /// Whether it has time to look which jobs are blocked. That matters only while others wait.
    pub fn begin_review(&mut self, cx: &Context, mesh: &Mesh) -> bool {
        let is_due = !self.queued.is_empty() && cx.due(&mut self.review_at, REVIEW_PERIOD);
        if is_due {
            let slots: u64 = mesh.working_profiles().map(|profile| u64::from(profile.slots)).sum();
            self.slot_jobs = (2.0 * slots as f64 * mesh.members.own_share()) as usize;
            self.started.values_mut().for_each(|started| started.is_blocked = false);
        }
        is_due
    }

    pub fn has_room_for_blocked(&self, cx: &Context) -> bool {
        self.started.values().filter(|started| started.is_blocked).count() < self.window(cx)
    }

    pub fn mark_blocked(&mut self, job: JobId) {
        self.started.entry(job).and_modify(|started| started.is_blocked = true);
    }

    fn window(&self, cx: &Context) -> usize {
        (cx.pace.spare_jobs + self.slot_jobs).min(MAX_WINDOW)
    }

    fn insert(&mut self, job: JobId, queued: Queued) {
        debug_assert!(!self.started.contains_key(&job), "a job is started or queued, never both");
        self.by_class.entry(queued.class).or_default().insert((queued.turn, job));
        self.queued.insert(job, queued);
    }
}
