//! The end of leaving: with its replicas gone, the node hands over its catalog, says that it has left, and exits.

use std::time::Duration;

use super::barrier::Barrier;
use crate::catalog::Mesh;
use crate::machine::RepairTask;
use crate::machine::Tally;
use crate::machine::{Context, Signal};
use crate::membership::{AdminState, Placed};
use crate::{Effect, Exit, NodeId, Time};

const SUCCESSORS: usize = 3;
/// Lets the news spread, and a client hear it.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Departure {
    handover: Option<Barrier>,
    exit_at: Option<Time>,
}

impl Departure {
    pub fn waits_for(&self, mesh: &Mesh) -> Option<String> {
        let has_no_successor = self.handover.is_some() && mesh.members.best_present(Placed(0), 1).is_empty();
        let slow = || Some(format!("leaving waits for {}", self.handover.as_ref()?.waits_for(mesh)?));
        has_no_successor.then(|| "no storing node is up to take its names and jobs".into()).or_else(slow)
    }

    pub fn handle_ack(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        if let Some(barrier) = &mut self.handover {
            barrier.handle_ack(cx, mesh, node, tally);
        }
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh, is_ready: bool) {
        match mesh.members.admin_state(cx.me) {
            AdminState::Left => {
                if cx.now >= *self.exit_at.get_or_insert(cx.now + FAREWELL_TIME) {
                    self.exit_at = Some(Time::MAX);
                    cx.emit(Effect::Exit(Exit::Left));
                }
            }
            AdminState::Leaving if is_ready => {
                let successors = mesh.members.best_present(Placed(0), SUCCESSORS);
                let barrier = self.handover.get_or_insert_default();
                if !successors.is_empty()
                    && barrier.advance(cx, mesh, successors.into_iter(), RepairTask::Handover)
                {
                    cx.signal(Signal::SetAdminState {
                        node: cx.me,
                        state: AdminState::Left,
                        replicas: SUCCESSORS as u8,
                    });
                }
            }
            _ => self.handover = None,
        }
    }
}
