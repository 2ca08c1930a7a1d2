//! Fits `foca`, the SWIM library, to this node's codec and timers.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU8, NonZeroU32, NonZeroUsize};
use std::time::Duration;

use bytes::{Buf, BufMut};
use foca::{
    AccumulatingRuntime, Config, Foca, NoCustomBroadcast, OwnedNotification as News, PeriodicParams, Timer,
};
use rand::SeedableRng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Member;
use super::backoff::Backoff;
use crate::machine::{Context, Rng};
use crate::message::Message;
use crate::{NodeId, Time, codec};

const PACKET_BYTES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const GOSSIP_FAN_OUT: NonZeroUsize = NonZeroUsize::new(3).unwrap();
const REVIVAL_PERIOD: Duration = Duration::from_millis(500);

pub(super) type Runtime = AccumulatingRuntime<Member>;
pub(super) type Detector = Foca<Member, PacketCodec, Rng, NoCustomBroadcast>;

pub(super) struct Swim {
    pub detector: Detector,
    pub runtime: Runtime,
    pub backoff: Backoff,
    timers: BTreeMap<(Time, u64), Timer<Member>>,
    timers_set: u64,
    revive_at: Time,
}

impl Swim {
    pub fn new(cx: &mut Context, me: Member) -> Self {
        let config = Config {
            probe_period: Duration::from_millis(1000),
            probe_rtt: Duration::from_millis(400),
            // Long enough for a node with every core busy to refute a suspicion.
            suspect_to_down_after: Duration::from_secs(4),
            // Enough for news to reach a thousand nodes.
            max_transmissions: NonZeroU8::new(12).expect("not zero"),
            // A dead member still counts towards replicas.
            remove_down_after: None,
            max_packet_size: PACKET_BYTES,
            notify_down_members: true,
            periodic_announce: None,
            periodic_announce_to_down_members: None,
            periodic_gossip: Some(PeriodicParams {
                frequency: Duration::from_millis(200),
                num_members: GOSSIP_FAN_OUT,
            }),
            ..Config::new_lan(NonZeroU32::MIN)
        };
        let detector = Foca::new(me, config, Rng::from_rng(&mut cx.rng), PacketCodec);
        Self {
            detector,
            runtime: Runtime::new(),
            backoff: Backoff::default(),
            timers: BTreeMap::new(),
            timers_set: 0,
            revive_at: Time::ZERO,
        }
    }

    /// Told that it is dead, foca revives and gossips. Peers that remember a later boot tell it again at once, so
    /// that is heard only now and then.
    pub fn handle_packet(&mut self, cx: &Context, packet: &[u8]) {
        let Ok(header) = take::<foca::Header<Member>>(packet) else { return };
        if header.message != foca::Message::TurnUndead || cx.due(&mut self.revive_at, REVIVAL_PERIOD) {
            // A bad packet is as good as a lost one.
            let _ = self.detector.handle_data(packet, &mut self.runtime);
        }
    }

    pub fn fire_timers(&mut self, now: Time) {
        while let Some(entry) = self.timers.first_entry().filter(|entry| entry.key().0 <= now) {
            // foca reports late timers as errors, and recovers from them by itself.
            let _ = self.detector.handle_timer(entry.remove(), &mut self.runtime);
        }
    }

    /// The members of which foca has announced a change since the last call.
    pub fn take_news(&mut self) -> BTreeSet<NodeId> {
        let subject = |news| match news {
            News::MemberUp(member)
            | News::MemberDown(member)
            | News::Rename(_, member)
            | News::Rejoin(member) => Some(member),
            _ => None,
        };
        std::iter::from_fn(|| self.runtime.to_notify()).filter_map(subject).map(|member| member.id).collect()
    }

    pub fn flush(&mut self, cx: &mut Context) {
        while let Some((to, packet)) = self.runtime.to_send() {
            cx.send(to.id, Message::Swim(packet));
        }
        while let Some((after, timer)) = self.runtime.to_schedule() {
            // A suspect's denial has to spread as fast as ever.
            let factor = if let Timer::PeriodicGossip(_) = timer { 1 } else { self.backoff.factor(cx.now) };
            self.timers_set += 1;
            self.timers.insert((cx.now + after * factor, self.timers_set), timer);
        }
    }
}

pub(super) struct PacketCodec;

#[derive(Debug, thiserror::Error)]
#[error("a SWIM packet is full or damaged")]
pub(super) struct BadPacket;

fn put<T: Serialize>(value: &T, mut packet: impl BufMut) -> Result<(), BadPacket> {
    let mut bytes = Vec::new();
    codec::append_unversioned(value, &mut bytes);
    if packet.remaining_mut() < bytes.len() {
        return Err(BadPacket);
    }
    packet.put_slice(&bytes);
    Ok(())
}

fn take<T: DeserializeOwned>(mut packet: impl Buf) -> Result<T, BadPacket> {
    let (value, used) = codec::decode_prefix(packet.chunk()).map_err(|_| BadPacket)?;
    packet.advance(used);
    Ok(value)
}

impl foca::Codec<Member> for PacketCodec {
    type Error = BadPacket;

    fn encode_header(&mut self, header: &foca::Header<Member>, packet: impl BufMut) -> Result<(), BadPacket> {
        put(header, packet)
    }

    fn decode_header(&mut self, packet: impl Buf) -> Result<foca::Header<Member>, BadPacket> {
        take(packet)
    }

    fn encode_member(&mut self, member: &foca::Member<Member>, packet: impl BufMut) -> Result<(), BadPacket> {
        put(member, packet)
    }

    fn decode_member(&mut self, packet: impl Buf) -> Result<foca::Member<Member>, BadPacket> {
        take(packet)
    }
}
