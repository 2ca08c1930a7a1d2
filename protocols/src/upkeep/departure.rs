//! The end of leaving: with its replicas gone, the node hands over its catalog, says that it has left, and exits.

use std::time::Duration;

use super::Chore;
use super::census::Census;
use crate::canvass::Tally;
use crate::membership::{Placed, Standing};
use crate::node::{Context, Mesh, Signal};
use crate::{Effect, Exit, NodeId, Time};

const HEIRS: usize = 3;
/// Lets the news spread, and a client hear it.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Departure {
    handover: Option<Census>,
    exit_at: Option<Time>,
}

impl Departure {
    pub fn waits_for(&self, mesh: &Mesh) -> Option<String> {
        let has_no_heir = self.handover.is_some() && mesh.members.best_present(Placed(0), 1).is_empty();
        let slow = || Some(format!("leaving waits for {}", self.handover.as_ref()?.waits_for(mesh)?));
        has_no_heir.then(|| "no storing node is up to take its names and jobs".into()).or_else(slow)
    }

    pub fn handle_return(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        if let Some(census) = &mut self.handover {
            census.handle_return(cx, mesh, node, tally);
        }
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh, is_ready: bool) {
        match mesh.members.standing(cx.me) {
            Standing::Left => {
                if cx.now >= *self.exit_at.get_or_insert(cx.now + FAREWELL_TIME) {
                    self.exit_at = Some(Time::MAX);
                    cx.emit(Effect::Exit(Exit::Left));
                }
            }
            Standing::Leaving if is_ready => {
                let heirs = mesh.members.best_present(Placed(0), HEIRS);
                let census = self.handover.get_or_insert_default();
                if !heirs.is_empty() && census.advance(cx, mesh, heirs.into_iter(), Chore::Handover) {
                    let item = mesh.catalog.next_standing(cx.me, Standing::Left);
                    cx.signal(Signal::Announce { item, replicas: HEIRS as u8 });
                }
            }
            _ => self.handover = None,
        }
    }
}
