//! Asks every member that is up, in as many rounds as a node's limit of connections calls for.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::catalog::Mesh;
use crate::client::{Refusal, RekeyView, Reply};
use crate::connections::QUIET_TIME;
use crate::machine::Context;
use crate::machine::{Call, Tally};
use crate::message::{Answer, Nack, Question};
use crate::{NodeId, Secret, Time};

/// For the last round's connections to close.
const PAUSE: Duration = QUIET_TIME.saturating_mul(3);
const REKEY_TIME: Duration = Duration::from_secs(10);
const CHECKUP_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub(super) enum Topic {
    Checkup,
    Rekey(Secret),
}

pub(super) struct Broadcast {
    pub topic: Topic,
    unasked: Vec<NodeId>,
    answers: Vec<(NodeId, Answer)>,
    /// Set between two rounds.
    resume_at: Option<Time>,
}

impl Broadcast {
    pub fn new(mesh: &Mesh, topic: Topic) -> Self {
        // A relay that has the new secret no longer passes on this node's connections, so relays come last.
        let relays = BTreeSet::from_iter(mesh.profiles.all().flat_map(|profile| &profile.relays));
        let mut unasked = Vec::from_iter(mesh.members.present());
        unasked.sort_by_key(|node| relays.contains(node));
        Self { topic, unasked, answers: Vec::new(), resume_at: None }
    }

    pub fn next_round(&mut self, cx: &Context) -> Call {
        self.resume_at = None;
        let round = self.unasked.drain(..self.unasked.len().min(cx.pace.round_members)).collect();
        match self.topic {
            Topic::Checkup => Call::of_each(Question::Checkup { unix_ms: cx.unix_ms() }, round, CHECKUP_TIME),
            Topic::Rekey(secret) => Call::of_each(Question::Rekey(secret), round, REKEY_TIME),
        }
    }

    pub fn is_round_due(&self, cx: &Context) -> bool {
        self.resume_at.is_some_and(|at| cx.now >= at)
    }

    /// Returns the outcome if that round was the last.
    pub fn end_round(&mut self, cx: &Context, mesh: &Mesh, tally: Tally) -> Option<Result<Reply, Refusal>> {
        if matches!(self.topic, Topic::Rekey(_)) && tally.no.iter().any(|(_, nack)| *nack == Nack::Wrong) {
            let cause = "another rekey ran at the same time, and its secret holds: `meshctl invite` prints that ticket";
            return Some(Err(Refusal::Unavailable(cause.into())));
        }
        self.answers.extend(tally.yes);
        self.resume_at = Some(cx.now + PAUSE);
        self.unasked.is_empty().then(|| Ok(self.reply(mesh)))
    }

    fn reply(&mut self, mesh: &Mesh) -> Reply {
        let answers = self.answers.drain(..);
        match self.topic {
            Topic::Checkup => {
                let checkups = answers.filter_map(|(node, answer)| match answer {
                    Answer::Checkup(checkup) => Some((node, *checkup)),
                    _ => None,
                });
                Reply::Checkups(checkups.collect())
            }
            Topic::Rekey(secret) => {
                let reached = BTreeSet::from_iter(answers.map(|(node, _)| node));
                let missed =
                    mesh.members.all().map(|member| member.id).filter(|node| !reached.contains(node));
                Reply::Rekeyed(RekeyView { secret, missed: missed.collect() })
            }
        }
    }
}
