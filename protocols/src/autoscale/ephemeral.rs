//! A rented node ends itself, so that no machine depends on a leader to stop it.

use std::time::Duration;

use crate::coordinator::Mesh;
use crate::machine::{Context, Signal};
use crate::membership::AdminState;
use crate::{Effect, Exit, LogLine, Time};

/// For a leaving that does not end, as when the others' disks are full.
const LEAVING_TIME: Duration = Duration::from_secs(60);
/// A short `idle` must not turn a passing fault of the network into an exit.
const MIN_CUT_OFF_TIME: Duration = Duration::from_secs(15);

pub(crate) struct EphemeralNode {
    idle_limit: Duration,
    worked_at: Time,
    /// When a node that is not rented was last present.
    heard_at: Time,
    has_ended: bool,
}

impl EphemeralNode {
    pub fn new(idle_limit: Duration) -> Self {
        Self { idle_limit, worked_at: Time::ZERO, heard_at: Time::ZERO, has_ended: false }
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh, is_idle: bool) {
        let members = &mesh.members;
        if !is_idle {
            self.worked_at = cx.now;
        }
        if members.all().any(|member| member.rented.is_none() && members.is_present(member.id)) {
            self.heard_at = cx.now;
        }
        let idle_for = cx.now - self.worked_at;
        let is_cut_off = cx.now - self.heard_at >= self.idle_limit.max(MIN_CUT_OFF_TIME);
        if is_cut_off || idle_for >= self.idle_limit + LEAVING_TIME {
            if !std::mem::replace(&mut self.has_ended, true) {
                cx.emit(Effect::Exit(Exit::CutOff));
            }
        } else if idle_for >= self.idle_limit && members.admin_state(cx.me) < AdminState::Leaving {
            cx.log(LogLine::info("node_idle", "this rented node is idle, and leaves".into()));
            cx.signal(Signal::SetAdminState { node: cx.me, state: AdminState::Leaving, replicas: 1 });
        }
    }
}
