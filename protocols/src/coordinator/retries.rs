//! What a leader does about a user's program that fails: retries elsewhere, bars a node, or stops the job.

use roaring::RoaringBitmap;

use super::election::Election;
use super::leader::{Leader, LedJob};
use super::trust::Refutation;
use crate::NodeId;
use crate::job::{Fact, StageKind, Stop, TaskId};
use crate::machine::Context;
use crate::testing::Rare;
use crate::worker::AttemptReport;

/// A job stops once this many records have failed and none has passed.
const HOPELESS_RECORDS: u64 = 100;
/// More than a task's records have tries and checkpoints.
const MAX_DRAFTS: u32 = 1 << 17;

impl Leader {
    pub fn handle_attempt_report(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        from: NodeId,
        (task, attempt): (TaskId, u64),
        report: &AttemptReport,
    ) {
        let tasks = RoaringBitmap::from([task.index]);
        let is_clean = report.is_final && report.mended == 0;
        if !is_clean && !self.failures.note(task, attempt) {
            return;
        }
        let retries = !report.is_final && state.replica.ledger().done_among(task.stage, &tasks).is_empty();
        let was_unfit = self.failures.trust.is_unfit(from);
        for Refutation { node, error, bars } in self.failures.trust.learn(from, task, report) {
            let node = state.mesh.members.describe(node);
            let note = if bars {
                cx.reach(Rare::NodeBarred);
                format!("node {node} is barred from this job, as it fails what other nodes pass: {error}")
            } else {
                format!("node {node} failed a record that another node passed: {error}")
            };
            state.replica.record(cx, Fact::Note(note));
        }
        if let Some((_, cause)) = report.error.split_once(AttemptReport::UNFIT)
            && self.failures.trust.is_unfit(from)
        {
            let (node, cause) = (state.mesh.members.describe(from), cause.trim_start_matches([':', ' ']));
            if !was_unfit {
                state.replica.record(cx, Fact::Note(format!("node {node} is barred from this job: {cause}")));
            }
            let election = Election::new(state.mesh, state.spec, StageKind::Map);
            if election.candidates().all(|other| self.failures.trust.is_unfit(other.node))
                && state.replica.ledger().stop().is_none()
            {
                return self.fail(cx, state, format!("no node can run it; on node {node}, {cause}"));
            }
        }
        let Some(step) = self.step.as_mut().filter(|step| step.stage.id == task.stage) else { return };
        let (hopeless, ledger) = (self.failures.trust.hopeless_records(), state.replica.ledger());
        let stops = !report.keeps_going
            && report.given_up > 0
            && (HOPELESS_RECORDS..step.stage.records).contains(&hopeless);
        if stops && ledger.stop().is_none() && !ledger.has_success(task.stage) {
            cx.reach(Rare::JobStopped);
            let cause = format!(
                "the first {hopeless} records failed and none passed, so the rest were not run (--keep-going runs them); one was {}",
                report.error
            );
            state.replica.record(cx, Fact::Stop(Stop { stage: task.stage, cause }));
        } else if ledger.draft(task).0 > MAX_DRAFTS {
            self.fail(cx, state, format!("a task keeps asking for another try: {}", report.error));
        } else if retries {
            cx.reach(Rare::DraftRetried);

            step.issue(cx, state, &self.failures, tasks);
        }
    }

    /// Whether the node is to start no more of the job's tasks by itself.
    pub fn pauses(&self, state: &LedJob<'_>, node: NodeId) -> bool {
        let trust = &self.failures.trust;
        if !trust.is_barred(node) && !trust.is_under_suspicion(node) {
            return false;
        }
        // Only while some other node is sure not to be paused.
        let election = Election::new(state.mesh, state.spec, StageKind::Map);
        election.candidates().any(|other| !trust.is_barred(other.node) && trust.doubt(other.node) <= 1)
    }
}
