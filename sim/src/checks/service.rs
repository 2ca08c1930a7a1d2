//! Checks what nodes answer: in time, with the right bytes, and never to a node that has been removed.

use std::time::Duration;

use mesh_protocols::ChunkId;
use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::message::{Message, Question};

use super::Invariant;
use crate::world::World;

const STORE_TIME: Duration = Duration::from_secs(30);
const READ_TIME: Duration = Duration::from_secs(120);

pub(crate) struct Watch {
    machine: usize,
    upsets: u32,
    deadline: Duration,
    wanted: Option<ChunkId>,
}

impl Watch {
    pub fn begin(world: &World, machine: usize, request: &Request) -> Self {
        let wanted = if let Request::Get(id) = request { Some(*id) } else { None };
        let deadline = world.now + if wanted.is_some() { READ_TIME } else { STORE_TIME };
        Self { machine, upsets: world.machines[machine].upsets, deadline, wanted }
    }

    pub fn end(self, world: &mut World, reply: &Result<Reply, Refusal>) {
        let machine = &world.machines[self.machine];
        if world.now > self.deadline && machine.upsets == self.upsets && machine.is_up() {
            world.violate(
                Invariant::NoSilentWait,
                format!("m{} was too slow to answer {reply:?}", self.machine),
            );
        }
        if let (Some(wanted), Ok(Reply::Chunk(chunk))) = (self.wanted, reply)
            && chunk.id() != wanted
        {
            world.violate(
                Invariant::SoundBytes,
                format!("m{} served other bytes for chunk {wanted:?}", self.machine),
            );
        }
    }
}

pub(crate) fn check_sent(world: &mut World, from: usize, to: usize, message: &Message) {
    if let Message::Ask { question: Question::Keep { id, reads: true, .. }, .. } = *message {
        world.facts.chunks.note_asked(from, id, world.now);
    }
    if matches!(message, Message::Welcome(_)) && world.machines[from].knows_departed(world.machines[to].id) {
        world.violate(
            Invariant::Closed,
            format!("m{from} welcomed m{to}, which it knows to have been removed"),
        );
    }
}
