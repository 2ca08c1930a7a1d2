//! Replacing the mesh's secret. It is sent to each member by name, and never gossiped, so it reaches no other node.

use std::time::Duration;

use crate::machine::{Caller, Context, Signal};
use crate::message::{Answer, Nack};
use crate::{Effect, Exit, OwnRow, RowTable, Secret, Time};

/// Lets the answer get out, and a repeat of the question get in.
const CHANGE_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Keyring {
    newest: Secret,
    change_at: Option<Time>,
}

impl Keyring {
    pub fn new(in_use: Secret, rows: &[OwnRow]) -> Self {
        let stored =
            rows.iter().filter_map(|row| if let OwnRow::Secret(secret) = row { Some(*secret) } else { None });
        let newest = stored.filter(|secret| secret.mesh == in_use.mesh).fold(in_use, Secret::max);
        Self { newest, change_at: (newest != in_use).then_some(Time::ZERO) }
    }

    pub fn newest(&self) -> Secret {
        self.newest
    }

    pub fn handle_rekey(&mut self, cx: &mut Context, caller: Caller, secret: Secret) {
        if secret.mesh != self.newest.mesh || secret < self.newest {
            return cx.answer(caller, Answer::No(Nack::Wrong));
        }
        if std::mem::replace(&mut self.newest, secret) != secret {
            self.change_at = Some(cx.now + CHANGE_AFTER);
            cx.signal(Signal::Rekeyed(secret));
        }
        cx.save(RowTable::Own, "secret", &OwnRow::Secret(secret));
        cx.signal(Signal::AnswerOnceSynced(caller, Answer::Kept));
    }

    /// The node that spreads the secret changes last.
    pub fn tick(&mut self, cx: &mut Context, is_spreading: bool) {
        if is_spreading {
            self.change_at = self.change_at.map(|at| at.max(cx.now + CHANGE_AFTER / 4));
        } else if self.change_at.take_if(|at| cx.now >= *at).is_some() {
            cx.emit(Effect::Exit(Exit::Rekeyed(self.newest)));
        }
    }
}
