//! How a job ends before its time: by a cancel, a failure, or a client that has gone.
//!
//! An incremental job does not just end. A stop goes into its ledger, its first stage counts as over, and the outputs and
//! drafts so far are merged as a whole job's are.

use std::time::Duration;

use super::leader::{Leader, LedJob, conclude};
use crate::job::{Ending, Fact, Stop};
use crate::machine::Context;
use crate::testing::Rare;

const CANCELLED: &str = "it was cancelled";
/// For the holders to report what they had finished.
const SETTLING_TIME: Duration = Duration::from_secs(5);

impl Leader {
    /// Stops the job if that is called for. Returns whether the leader may hand out work.
    pub(super) fn review_stop(&mut self, cx: &mut Context, state: &mut LedJob<'_>) -> bool {
        if state.replica.ledger().stop().is_none()
            && let Some(cause) = self.cause_to_stop(cx, state)
        {
            self.fail(cx, state, cause);
        }
        let ledger = state.replica.ledger();
        let Some(Stop { stage, cause }) = ledger.stop().filter(|_| self.step.is_none()) else {
            return !*state.is_concluded;
        };
        if cx.now < self.settled_at && state.leases.holders().next().is_some() {
            return false;
        }
        self.settled_at = cx.now;
        if !ledger.has_output(*stage) {
            conclude(cx, state, Ending::Failed(cause.clone()), None);
        }
        !*state.is_concluded
    }

    pub(super) fn fail(&mut self, cx: &mut Context, state: &mut LedJob<'_>, cause: String) {
        let ledger = state.replica.ledger();
        match (ledger.stop(), ledger.first_stage().filter(|_| state.spec.is_incremental())) {
            (None, Some(first)) => {
                cx.reach(Rare::JobSalvaged);
                let stop = Stop { stage: first.id, cause };
                state.replica.record(cx, Fact::Stop(stop));
                // Whatever is handed out from now on has to know of the stop.
                (self.step, self.settled_at) = (None, cx.now + SETTLING_TIME);
            }
            (stop, _) => {
                conclude(cx, state, Ending::Failed(stop.map_or(cause, |stop| stop.cause.clone())), None)
            }
        }
    }

    fn cause_to_stop(&self, cx: &mut Context, state: &mut LedJob<'_>) -> Option<String> {
        if state.mesh.catalog.is_cancelled(state.job) {
            return Some(CANCELLED.into());
        }
        let lease = state.spec.open().filter(|_| state.replica.ledger().open.final_len().is_none())?.lease();
        // A leader that is cut off from most nodes may be cut off from the client too.
        let members = &state.mesh.members;
        if cx.now >= state.replica.renewed_at + lease / 2 && 2 * members.present().count() <= members.count()
        {
            state.replica.renewed_at = cx.now;
        }
        (cx.now > state.replica.renewed_at.max(self.since) + lease).then_some(())?;
        cx.reach(Rare::LeaseLapsed);
        Some(format!("its client was silent for {} s, before it had given all tasks", lease.as_secs()))
    }
}
