//! Stops the daemon when an actor fails or is stuck.
//!
//! A node with a dead actor would be half there, which is worse than gone: it would answer probes and keep its roles.
//! So nothing is restarted in place. The next start takes the same path as after a power cut, which the simulator tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use crate::daemon::Stopped;

const LOOK_PERIOD: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 1000 });
/// Looks are counted, not timed, so that a frozen or suspended machine is not taken for a stuck one.
const MAX_LOOKS: u32 = 300;

/// Shows for how many of the supervisor's looks an actor has been at one piece of work.
#[derive(Clone, Default)]
pub(crate) struct Pulse(Arc<AtomicU32>);

/// Dropped when the work ends.
pub(crate) struct Busy(Pulse);

impl Pulse {
    /// `part` is what the message calls it if it is stuck.
    pub fn watched_by(supervisor: &ActorRef<SupervisorMessage>, part: &'static str) -> Self {
        let pulse = Self::default();
        drop(supervisor.cast(SupervisorMessage::Watch(part, pulse.clone())));
        pulse
    }

    pub fn begin(&self) -> Busy {
        self.0.store(1, Ordering::Relaxed);
        Busy(self.clone())
    }

    fn is_stuck(&self) -> bool {
        let counted =
            self.0.try_update(Ordering::Relaxed, Ordering::Relaxed, |looks| (looks > 0).then_some(looks + 1));
        counted.is_ok_and(|looks| looks > MAX_LOOKS)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.store(0, Ordering::Relaxed);
    }
}

pub(crate) enum SupervisorMessage {
    Watch(&'static str, Pulse),
    Look,
    Exit(mesh_protocols::Exit),
}

pub(crate) struct Supervisor;

pub(crate) struct SupervisorState {
    watched: Vec<(&'static str, Pulse)>,
    stopped: Option<oneshot::Sender<Stopped>>,
}

impl SupervisorState {
    fn report(&mut self, cause: Stopped) {
        drop(self.stopped.take().map(|stopped| stopped.send(cause)));
    }
}

impl Actor for Supervisor {
    type Msg = SupervisorMessage;
    type State = SupervisorState;
    type Arguments = oneshot::Sender<Stopped>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        stopped: Self::Arguments,
    ) -> Result<SupervisorState, ActorProcessingErr> {
        myself.send_after(LOOK_PERIOD, || SupervisorMessage::Look);
        Ok(SupervisorState { watched: Vec::new(), stopped: Some(stopped) })
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: SupervisorMessage,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            SupervisorMessage::Watch(part, pulse) => state.watched.push((part, pulse)),
            SupervisorMessage::Exit(exit) => state.report(Stopped::Asked(exit)),
            SupervisorMessage::Look => match state.watched.iter().find(|(_, pulse)| pulse.is_stuck()) {
                // An interval would make up for the looks that a freeze has missed.
                None => drop(myself.send_after(LOOK_PERIOD, || SupervisorMessage::Look)),
                Some((part, _)) => {
                    let cause =
                        format!("its {part} has not answered for {} s", (LOOK_PERIOD * MAX_LOOKS).as_secs());
                    // On a hung disk the daemon may never get as far as exiting.
                    tracing::error!(event = "stuck", "this node stops, as {cause}");
                    state.report(Stopped::Failed(cause));
                    myself.stop(None);
                }
            },
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut SupervisorState,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, error) = event {
            state.report(Stopped::Failed(error.to_string()));
            myself.stop(None);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_never_ends_stops_the_daemon_and_much_short_work_does_not() {
        let (sender, stopped) = oneshot::channel();
        let (supervisor, _) = Actor::spawn(None, Supervisor, sender).await.unwrap();
        let [busy, hung] = ["scheduler", "disk"].map(|part| Pulse::watched_by(&supervisor, part));
        let _hung = hung.begin();
        let keep_busy = async {
            loop {
                let _busy = busy.begin();
                tokio::time::sleep(LOOK_PERIOD).await;
            }
        };
        let stopped = tokio::select! { stopped = stopped => stopped, () = keep_busy => unreachable!() };
        assert!(matches!(stopped, Ok(Stopped::Failed(cause)) if cause.starts_with("its disk")));
    }
}
