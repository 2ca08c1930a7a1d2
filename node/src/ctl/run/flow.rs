//! What the threads of `meshctl run` tell each other: how far each is, and when to stop.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mesh_protocols::JobId;
use signal_hook::consts::SIGINT;
use signal_hook::iterator::Signals;

use crate::api::NewTasks;
use crate::ctl::client::Client;
use crate::ctl::text::tell;

/// As a shell reports SIGINT.
pub const INTERRUPTED: u8 = 130;
const TIMED_COMMANDS: u64 = 8;

#[derive(Default)]
struct State {
    given: u64,
    delivered: u64,
    /// How long those took together.
    took: Duration,
    /// No more commands will be given.
    is_closed: bool,
    is_sealed: bool,
    is_interrupted: bool,
    error: Option<anyhow::Error>,
}

pub struct Flow {
    state: Mutex<State>,
    changed: Condvar,
    /// The most commands that may be given and not delivered.
    window: u64,
}

impl Flow {
    pub fn new(window: u64) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), window }
    }

    /// Renews the job's lease, and cancels the job on Ctrl-C. A second Ctrl-C ends the process.
    pub fn watch(self: &Arc<Self>, client: Client, job: JobId, period: Duration) -> std::io::Result<()> {
        let (flow, mut signals, renewer) = (self.clone(), Signals::new([SIGINT])?, client.clone());
        std::thread::Builder::new().spawn(move || {
            signals.forever().next();
            tell(format_args!("cancelling job {job}, and keeping what has finished"));
            flow.change(|state| (state.is_closed, state.is_interrupted) = (true, true));
            std::thread::spawn(move || client.cancel(job));
            signals.forever().next();
            std::process::exit(INTERRUPTED.into());
        })?;
        let flow = self.clone();
        let renew = move || {
            while !flow.lock().is_closed {
                std::thread::sleep(period);
                // The next one may get through.
                drop(renewer.append(job, &NewTasks::default()));
            }
        };
        std::thread::Builder::new().spawn(renew).map(drop)
    }

    /// Waits until some commands may be given, and says how many. None may, once it is closed.
    pub fn room(&self) -> u64 {
        let room = |state: &State| self.window.saturating_sub(state.given.saturating_sub(state.delivered));
        let state = self.changed.wait_while(self.lock(), |state| !state.is_closed && room(state) == 0);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_closed { 0 } else { room(&state) }
    }

    /// Call before they are appended. Returns whether they still may be.
    pub fn give(&self, count: u64) -> bool {
        let mut state = self.lock();
        state.given += if state.is_closed { 0 } else { count };
        !state.is_closed
    }

    /// For those that could not be appended.
    pub fn take_back(&self, count: u64) {
        self.change(|state| state.given -= count);
    }

    pub fn deliver(&self, took: Duration) {
        self.change(|state| {
            (state.delivered, state.took) = (state.delivered + 1, state.took.saturating_add(took))
        });
    }

    /// Of the commands so far, once a few have ended. It waits this long for those.
    pub fn mean_time(&self, wait: Duration) -> Option<Duration> {
        let state =
            self.changed.wait_timeout_while(self.lock(), wait, |state| state.delivered < TIMED_COMMANDS);
        let (state, _) = state.unwrap_or_else(PoisonError::into_inner);
        (state.delivered >= TIMED_COMMANDS).then(|| state.took.div_f64(state.delivered as f64))
    }

    pub fn close(&self, error: Option<anyhow::Error>) {
        self.change(|state| (state.is_closed, state.error) = (true, state.error.take().or(error)));
    }

    pub fn given(&self) -> u64 {
        self.lock().given
    }

    pub fn is_interrupted(&self) -> bool {
        self.lock().is_interrupted
    }

    pub fn take_error(&self) -> Option<anyhow::Error> {
        self.lock().error.take()
    }

    /// Call once the job is sealed, or cannot be.
    pub fn seal(&self) {
        self.change(|state| state.is_sealed = true);
    }

    /// Whether every command has been given and delivered.
    pub fn is_over(&self) -> bool {
        let state = self.lock();
        state.is_sealed && state.delivered >= state.given
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
