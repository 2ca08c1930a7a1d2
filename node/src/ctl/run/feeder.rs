//! Reads commands as they come, cuts them into tasks, and appends those with their files.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use mesh_exec::open::{Line, Payload, batch_size, is_heavy};
use mesh_parallel::Command;
use mesh_protocols::JobId;
use mesh_protocols::pack::Key;

use super::flow::Flow;
use super::sender::{Sender, Wanted, insist, store};
use super::{Commands, cli_error};
use crate::api::{NewTask, NewTasks};
use crate::ctl::client::{CallError, Client};

/// How many commands of a pipe are read ahead. It is what tells a long list from a short one.
const READ_AHEAD: usize = 1 << 15;
/// With long commands, fewer are.
const READ_AHEAD_BYTES: u64 = 16 << 20;
/// A round is stored and appended at once. The first is small, so that work starts early.
const ROUND_COMMANDS: std::ops::RangeInclusive<u64> = 32..=4096;
const ROUND_BYTES: usize = 2 << 20;
/// Coordinators keep in memory what is not stored in chunks.
const MAX_INLINE_BYTES: usize = 2 << 10;
/// These keep a call under the API's limit.
const TASKS_AT_ONCE: usize = 256;
const MAX_INPUTS: usize = 16;
const LOOK_PERIOD: Duration = Duration::from_millis(100);

type Read = Result<Command, mesh_parallel::Error>;

/// What has been read ahead.
#[derive(Default)]
struct Backlog {
    commands: AtomicU64,
    bytes: AtomicU64,
}

pub struct Feeder {
    client: Client,
    job: JobId,
    replicas: u8,
    sender: Sender,
    total: Option<u64>,
    /// The mesh's slots. With none, each command is a task.
    batched_for: Option<u64>,
    backlog: Arc<Backlog>,
    given: u64,
    next_task: u32,
}

fn size(read: &Read) -> u64 {
    read.as_ref().map_or(0, |command| command.script.len() as u64)
}

impl Feeder {
    pub fn new(
        client: Client,
        (job, replicas): (JobId, u8),
        sender: Sender,
        (total, batched_for): (Option<u64>, Option<u64>),
    ) -> Self {
        let backlog = Arc::default();
        Self { client, job, replicas, sender, total, batched_for, backlog, given: 0, next_task: 0 }
    }

    pub fn start(mut self, commands: Commands, flow: Arc<Flow>) -> std::io::Result<JoinHandle<()>> {
        let ((sender, receiver), backlog) = (sync_channel(READ_AHEAD), self.backlog.clone());
        std::thread::Builder::new().spawn(move || {
            for read in commands {
                while backlog.bytes.load(Relaxed) > READ_AHEAD_BYTES {
                    std::thread::sleep(LOOK_PERIOD / 10);
                }
                backlog.commands.fetch_add(1, Relaxed);
                backlog.bytes.fetch_add(size(&read), Relaxed);
                if sender.send(read).is_err() {
                    return;
                }
            }
        })?;
        std::thread::Builder::new().spawn(move || {
            // A job that lacks some of its commands must not end as done.
            flow.close(self.feed(&receiver, &flow).and_then(|()| Ok(self.append(Vec::new(), true)?)).err());
            flow.seal();
        })
    }

    fn feed(&mut self, commands: &Receiver<Read>, flow: &Flow) -> anyhow::Result<()> {
        while let room @ 1.. = flow.room() {
            let first = match commands.recv_timeout(LOOK_PERIOD) {
                Err(RecvTimeoutError::Timeout) => {
                    self.sender.doubt_folders();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => break,
                Ok(first) => first,
            };
            let most = room.min(self.given.clamp(*ROUND_COMMANDS.start(), *ROUND_COMMANDS.end()));
            let (mut round, mut fault, mut bytes) = (Vec::new(), None::<anyhow::Error>, 0);
            for read in [first].into_iter().chain(commands.try_iter()) {
                self.backlog.commands.fetch_sub(1, Relaxed);
                self.backlog.bytes.fetch_sub(size(&read), Relaxed);
                bytes += size(&read) as usize;
                match read
                    .map_err(|error| cli_error(error).into())
                    .and_then(|it| Ok((self.sender.survey(&it)?, it)))
                {
                    Ok(surveyed) => round.push(surveyed),
                    Err(error) => fault = Some(error),
                }
                if fault.is_some()
                    || round.len() as u64 >= most
                    || bytes >= ROUND_BYTES
                    || is_heavy(self.sender.unsent_bytes())
                {
                    break;
                }
            }
            // The second round of a long list waits a moment, to learn whether the commands are short.
            let is_second = (1..=*ROUND_COMMANDS.start()).contains(&self.given)
                && self.backlog.commands.load(Relaxed) > 0;
            let mean_time = flow.mean_time(if is_second { LOOK_PERIOD } else { Duration::ZERO });
            let mut tasks = self.cut(round, mean_time)?.into_iter().peekable();
            while tasks.peek().is_some() {
                let some = Vec::from_iter(tasks.by_ref().take(TASKS_AT_ONCE));
                let count = some.iter().filter_map(|task| task.records).map(u64::from).sum();
                if flow.give(count) {
                    self.append(some, false).inspect_err(|_| flow.take_back(count))?;
                }
            }
            fault.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Stores the round's files, and the batches that are too large for the ledger.
    fn cut(
        &mut self,
        round: Vec<(Wanted, Command)>,
        mean_time: Option<Duration>,
    ) -> anyhow::Result<Vec<NewTask>> {
        self.sender.send(&self.client, self.replicas)?;
        let (mut batches, mut round) = (Vec::new(), round.into_iter());
        while round.len() > 0 {
            let read = round.len() as u64 + self.backlog.commands.load(Relaxed);
            let left = self.total.map_or(read, |total| total.saturating_sub(self.given));
            let size = self
                .batched_for
                .map_or(1, |slots| batch_size(self.given, left, mean_time.map(|mean| (mean, slots))));
            let (mut lines, mut inputs, mut input_bytes) = (Vec::new(), Vec::new(), 0);
            while (lines.len() as u64) < size
                && !is_heavy(input_bytes)
                && let Some((wanted, Command { number, script, tag, .. })) = round.next()
            {
                input_bytes += wanted.new_bytes;
                let files = self.sender.describe(wanted, &mut inputs);
                lines.push(Line { number, script: Key::new(script), tag: Key::new(tag), files });
            }
            self.given += lines.len() as u64;
            batches.push((serde_json::to_vec(&lines)?, lines, inputs));
        }
        self.sender.forget_oldest();
        let is_large = |json: &[u8]| json.len() > MAX_INLINE_BYTES;
        let large = batches.iter().map(|(json, ..)| &json[..]).filter(|json| is_large(json));
        let mut stored = store(&self.client, self.replicas, large.map(Ok))?.into_iter();
        let task = |(json, lines, mut inputs): (Vec<u8>, Vec<Line>, Vec<_>)| {
            let records = Some(lines.len() as u32);
            let payload = match is_large(&json).then(|| stored.next()).flatten() {
                Some(pieces) => {
                    inputs.splice(..0, pieces.iter().map(|piece| piece.chunk));
                    Payload::Stored(pieces)
                }
                None => Payload::Commands(lines),
            };
            inputs.dedup();
            let inputs = inputs.into_iter().take(MAX_INPUTS).map(Into::into).collect();
            Ok(NewTask {
                payload: serde_json::value::to_raw_value(&payload)?,
                inputs,
                after: Vec::new(),
                records,
            })
        };
        batches.into_iter().map(task).collect()
    }

    fn append(&mut self, tasks: Vec<NewTask>, seal: bool) -> Result<(), CallError> {
        let addition = NewTasks { first: self.next_task, tasks, seal };
        insist(|| self.client.append(self.job, &addition))?;
        self.next_task += addition.tasks.len() as u32;
        Ok(())
    }
}
