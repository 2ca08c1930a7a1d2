//! What every machine is handed, and the signals by which machines reach each other.

use std::collections::VecDeque;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::calendar::Calendar;
use super::{Effect, Pace, RowOp, RowTable, Time};
use crate::canvass::{Poll, Tally};
use crate::catalog::{Catalog, Item};
use crate::codec::{self, Format};
use crate::membership::{Membership, Profile, Profiles, Standing};
use crate::message::{Answer, Message, News, TaskId};
use crate::testing::{Rare, Sabotage};
use crate::upkeep::Chore;
use crate::{Chunk, ChunkId, JobId, LogLine, NodeId, RequestId, RunId, StageId};

/// Named, unlike `SmallRng`, so that a seed gives the same run on every machine.
pub(crate) type Rng = Xoshiro256PlusPlus;

/// What this node knows of the mesh. Other machines only read it.
pub(crate) struct Mesh {
    pub members: Membership,
    pub profiles: Profiles,
    pub catalog: Catalog,
}

impl Mesh {
    /// Of the members that are present, and neither drained nor leaving.
    pub fn working_profiles(&self) -> impl Iterator<Item = &Profile> {
        let works = |node| self.members.is_present(node) && self.members.standing(node) == Standing::Working;
        self.profiles.all().filter(move |profile| works(profile.node))
    }
}

/// Who is waiting for a fetch or a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asker {
    Client(RequestId),
    /// A run, before it starts.
    Preparing(RunId),
    /// A run's worker.
    Worker(RunId),
    Queue(JobId, StageId),
    /// With the serial number of the step being prepared.
    Lead(JobId, u64),
    Fetcher(ChunkId),
    Upkeep(Chore),
    Nobody,
}

#[derive(Debug)]
pub(crate) enum Signal {
    /// A message from this node to itself.
    Loopback(Message),
    /// The two nodes are to compare their profiles and catalogs.
    Met(NodeId),
    /// The node will not answer what it has been asked.
    Lost(NodeId),
    Poll(Asker, Poll),
    Polled(Asker, Tally),
    Fetch(Asker, ChunkId),
    Fetched(Asker, ChunkId, Option<Chunk>),
    /// A chunk came from another node.
    Arrived(Chunk),
    /// A replica has been synced.
    Stored(ChunkId),
    /// A replica is rotten, gone or unreadable.
    Damaged(ChunkId),
    /// Sends the answer once the rows saved so far are on disk.
    AnswerOnceSynced(Caller, Answer),
    Stands(NodeId, Standing),
    /// A name or a job has been removed.
    Unpinned,
    /// Adds an item to the catalog and sends it to `replicas` nodes, or to as many as answer.
    Announce {
        item: Item,
        replicas: u8,
    },
    /// `fresh` is set when the news came straight from its source, not from catching up.
    JobChanged {
        job: JobId,
        fresh: bool,
    },
    /// For the job's lead. If it names a task, this node is done with that task.
    News(JobId, News),
    /// This node will not run a task that it had claimed.
    HandedBack(JobId, TaskId),
}

/// Where to send the answer to a question.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub node: NodeId,
    pub id: u64,
}

/// The last readings, which are only ever shown to people.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauged {
    pub at: Time,
    pub unix_ms: u64,
    pub free_disk: u64,
}

pub(crate) struct Context {
    pub me: NodeId,
    pub boot: u32,
    pub now: Time,
    pub rng: Rng,
    pub pace: Pace,
    pub calendar: Calendar,
    pub(super) gauged: Gauged,
    pub(super) sabotage: Option<Sabotage>,
    pub(super) effects: Vec<Effect>,
    pub(super) signals: VecDeque<Signal>,
}

impl Context {
    pub(super) fn new(me: NodeId, boot: u32, seed: u64, pace: Pace, calendar: Calendar) -> Self {
        Self {
            me,
            boot,
            now: Time::ZERO,
            rng: Rng::seed_from_u64(seed),
            pace,
            calendar,
            gauged: Gauged::default(),
            sabotage: None,
            effects: Vec::new(),
            signals: VecDeque::new(),
        }
    }

    /// Over all of the node's starts.
    pub fn uptime(&self) -> Duration {
        self.calendar.uptime_at_start + self.now
    }

    pub(super) fn unix_ms(&self) -> u64 {
        self.gauged.unix_ms.saturating_add((self.now - self.gauged.at).as_millis() as u64)
    }

    pub fn reach(&mut self, branch: Rare) {
        self.emit(Effect::Reached(branch));
    }

    pub fn is_sabotaged(&self, fault: Sabotage) -> bool {
        cfg!(feature = "sabotage") && self.sabotage == Some(fault)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.signals.push_back(signal);
    }

    pub fn send(&mut self, to: NodeId, message: Message) {
        if to == self.me {
            self.signal(Signal::Loopback(message))
        } else {
            self.emit(Effect::Send { to, message })
        }
    }

    pub fn answer(&mut self, caller: Caller, answer: Answer) {
        self.send(caller.node, Message::Answer { id: caller.id, answer });
    }

    pub fn save<T: Format>(&mut self, table: RowTable, key: impl Into<Vec<u8>>, value: &T) {
        self.emit(Effect::Rows(RowOp::Save { table, key: key.into(), value: codec::encode(value) }));
    }

    pub fn log(&mut self, line: LogLine) {
        self.emit(Effect::Log(line));
    }

    /// Whether the timer has run out, in which case it is set again.
    pub fn due(&self, timer: &mut Time, period: Time) -> bool {
        let due = self.now >= *timer;
        if due {
            *timer = self.now + period;
        }
        due
    }
}
