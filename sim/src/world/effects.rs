//! Feeds nodes their events, and carries out their effects.

use std::time::Duration;

use mesh_protocols::catalog::StoredItem;
use mesh_protocols::codec::CodecError;
use mesh_protocols::message::{Envelope, Message};
use mesh_protocols::worker::FromWorker;
use mesh_protocols::{DiskOp, Effect, Event, Exit, Input, RowOp, RowTable, ServiceKind, TICK, codec};

use super::machine::departed_node;
use super::{Action, Fate, World};
use crate::checks::{self, Invariant};

const GAUGE_PERIOD: Duration = Duration::from_secs(2);
const DISK_TIME: Duration = Duration::from_millis(3);

impl World {
    pub(super) fn act(&mut self, index: usize, action: Action) {
        let machine = &mut self.machines[index];
        let Some(process) = &mut machine.process else { return };
        if let Some((_, parked)) = &mut process.frozen {
            return parked.push(action);
        }
        match action {
            Action::Event(Event::Tick) => {
                self.schedule(index, TICK, Action::Event(Event::Tick));
                self.feed(index, Event::Tick);
            }
            Action::Event(event) => self.feed(index, event),
            Action::Serve(service) => self.empty_mailbox(index, service),
            Action::Gauge => {
                let free_disk = machine.disk.free_bytes();
                self.schedule(index, GAUGE_PERIOD, Action::Gauge);
                self.feed(
                    index,
                    Event::Gauges { free_disk, free_memory: 0, unix_ms: self.now.as_millis() as u64 },
                );
                checks::bounds::check_sizes(self, index);
            }
            Action::Chunks(op) => {
                if let DiskOp::Delete { id, role } = op {
                    checks::chunks::check_deletion(self, index, id, role);
                }
                self.machines[index].disk.chunk_op(op).into_iter().for_each(|event| self.feed(index, event));
            }
            Action::Rows(op) => machine.disk.row_op(op).into_iter().for_each(|event| self.feed(index, event)),
            Action::FromRun(run, event) if process.attempts.contains_key(&run) => {
                if matches!(
                    event,
                    Event::WorkerDied { .. } | Event::Worker { message: FromWorker::Finished(_), .. }
                ) {
                    process.attempts.remove(&run);
                }
                self.feed(index, event);
            }
            Action::FromRun(..) => {}
            Action::DialEnds(target) => self.end_dial(index, target),
            Action::Arrive { from, bytes } => match Envelope::decode(&bytes[4..], machine.shape.versions) {
                Ok(envelope) => {
                    envelope.messages.into_iter().for_each(|message| self.receive(index, from, message))
                }
                Err(CodecError::Version { found: version, .. }) if !self.can_talk(index, from) => {
                    self.feed(index, Event::Unreadable { from: self.machines[from].id, version })
                }
                Err(error) => {
                    self.violate(Invariant::Versions, format!("m{index} cannot read m{from}: {error}"))
                }
            },
        }
    }

    fn can_talk(&self, one: usize, other: usize) -> bool {
        self.machines[one].shape.versions.highest_common(self.machines[other].shape.versions).is_some()
    }

    pub(super) fn serve(&mut self, index: usize, service: ServiceKind, input: Input) {
        let machine = &mut self.machines[index];
        let Some(process) = &mut machine.process else { return };
        if self.prints_trace && !matches!(input, Input::Event(Event::Tick | Event::Gauges { .. })) {
            eprintln!(
                "{:>10.6} m{index} {service:?} <- {:.400}",
                self.now.as_secs_f64(),
                format!("{input:?}")
            );
        }
        self.events += 1;
        let clock = Duration::from_nanos(
            (self.now - process.started).as_micros() as u64 * u64::from(machine.shape.clock_rate),
        );
        let (response, mut exit) = (process.node.services[service as usize].handle(clock, input), None);
        for effect in response.effects {
            exit = self.carry_out(index, effect).or(exit);
        }
        response.mail.into_iter().for_each(|(to, mail)| self.post_mail(index, to, mail));
        match exit {
            None => {}
            Some(Exit::Left) => {
                self.stop(index);
                checks::chunks::note_departure(self, index);
                self.machines[index].fate = Fate::Left;
            }
            Some(Exit::CutOff) => {
                self.stop(index);
                self.machines[index].fate = Fate::Lost;
            }
            Some(Exit::Outdated) => {
                self.violate(Invariant::Heals, format!("m{index} takes its own disk for a backup"))
            }
            Some(Exit::Rekeyed(secret)) => {
                self.stop(index);
                self.machines[index].secret = secret.max(self.machines[index].secret);
                self.start(index);
            }
        }
    }

    fn receive(&mut self, index: usize, from: usize, message: Message) {
        let (now, moves) = (self.now, self.machines[from].moves);
        if let Some(process) = self.machines[index].process.as_mut().filter(|_| moves > 0) {
            process.callers.insert(from, (moves, now));
        }
        self.machines[index].has_joined |= matches!(message, Message::Welcome(_));
        self.feed(index, Event::Received { from: self.machines[from].id, message });
    }

    fn carry_out(&mut self, index: usize, effect: Effect) -> Option<Exit> {
        let process = self.machines[index].process.as_mut()?;
        match effect {
            Effect::Reply { id, result } => {
                self.replies.insert(id, result);
                process.clients.remove(&id).inspect(|&script| self.wake(script, Duration::ZERO));
            }
            Effect::Route { member, version } => {
                drop(process.routes.insert(member.id, (version, member.addresses)))
            }
            Effect::Send { to, message } => self.send(index, to, message),
            Effect::Disk(op) => {
                self.machines[index].disk.begin(&op);
                self.use_disk(index, 0, Action::Chunks(op));
            }
            Effect::Rows(op) => {
                self.observe(index, &op);
                self.use_disk(index, 1, Action::Rows(op));
            }
            Effect::Worker { device, run, message } => self.tell_worker(index, device, run, message),
            Effect::Release(_) | Effect::Relays { .. } => {}
            Effect::Provide(provider_call) => self.begin_provider_call(index, provider_call),
            Effect::Kill { device, run } => self.kill_worker(index, device, run, "killed"),
            Effect::Log(line) => self.tell(format_args!("m{index} logs: {}", line.text)),
            Effect::Reached(branch) => *self.reached.entry(branch).or_default() += 1,
            Effect::Exit(exit) => return Some(exit),
        }
        None
    }

    /// The rows that a node saves show the checkers what its catalog holds.
    fn observe(&mut self, index: usize, op: &RowOp) {
        match op {
            RowOp::Save { table: RowTable::Catalog, value, .. } => {
                let StoredItem { item, .. } = codec::decode(value).expect("a node reads what it stores");
                if let Some(process) = &mut self.machines[index].process {
                    process.departing.extend(departed_node(&item));
                }
                checks::catalog::check_saved(self, index, item);
            }
            RowOp::Erase { table: RowTable::Catalog, prefix } => {
                checks::catalog::note_erased(self, index, prefix)
            }
            _ => {}
        }
    }

    fn use_disk(&mut self, index: usize, queue: usize, action: Action) {
        let is_quick = matches!(action, Action::Rows(RowOp::Save { .. } | RowOp::Erase { .. }));
        let takes =
            if is_quick { Duration::ZERO } else { self.up_to(DISK_TIME) * self.machines[index].slowness };
        if let Some(process) = &mut self.machines[index].process {
            let free_at = &mut process.disk_free_at[queue];
            *free_at = (*free_at).max(self.now) + takes;
            let after = *free_at - self.now;
            self.schedule(index, after, action);
        }
    }
}
