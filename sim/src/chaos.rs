//! The faults that strike whole machines and links, and what operators do meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::ServiceKind;
use mesh_protocols::client::Request;
use mesh_protocols::membership::AdminState;
use mesh_protocols::version::Versions;
use rand::RngExt;
use serde::Serialize;

use crate::Sim;
use crate::checks::{catalog, chunks};
use crate::users::User;
use crate::world::{Cut, Fate, Link, Shape, World};

/// This machine suffers every fault but never goes for good, so that some mesh is always left.
pub(crate) const ANCHOR: usize = 0;
const LONGEST: Duration = Duration::from_secs(20);
const SLOWNESS: u32 = 8;
/// Those of a later release, which would still speak to this one.
pub const NEXT_VERSIONS: Versions =
    Versions { newest: Versions::SUPPORTED.newest + 1, ..Versions::SUPPORTED };
/// A pack or two fill it.
pub(crate) const SMALL_QUOTA: u64 = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Crash,
    PowerCut,
    Upgrade,
    Freeze,
    /// One service is busy, while the others go on.
    Stall,
    Slow,
    Partition,
    OneWay,
    Flap,
    Rot,
    FullDisk,
    Join,
    Drain,
    Leave,
    Lose,
    Rekey,
    /// A machine gets another address.
    Move,
}

impl Fault {
    /// Some are listed twice, to strike more often.
    pub(crate) const MENU: [Self; 21] = {
        use Fault::*;
        [
            Crash, Crash, Crash, PowerCut, Upgrade, Freeze, Stall, Slow, Partition, Partition, OneWay, Flap,
            Rot, Rot, FullDisk, Join, Drain, Leave, Lose, Rekey, Move,
        ]
    };
}

pub(crate) fn pick_shape(world: &mut World) -> Shape {
    Shape {
        cache_bytes: Shape::default().cache_bytes,
        slots: world.rng.random_range(0..=3),
        gpus: world.pick(vec![0, 0, 0, 0, 0, 1, 1, 2]).unwrap_or(0),
        gpu_slowness: 1,
        lacks_program: world.chance(0.2),
        storage_bytes: world
            .pick(vec![0, SMALL_QUOTA, 1 << 30, 1 << 30, 1 << 30, 1 << 30, 3 << 30])
            .unwrap_or(0),
        versions: if world.chance(0.3) { NEXT_VERSIONS } else { Versions::SUPPORTED },
        known_tags: Shape::default().known_tags,
        clock_rate: world.rng.random_range(900..=1100),
        rented: None,
        link: world
            .chance(0.1)
            .then_some(Link { bytes_per_second: 1_250_000, latency: Duration::from_millis(25) }),
        host: world.pick(vec![0, 0, 1, 2]).unwrap_or(0),
    }
}

/// Strikes, and later undoes what it did, unless the chaos has ended by then.
pub(crate) async fn strike(sim: Sim, fault: Fault, ends_at: Duration) {
    let victims = sim.with(|world| world.machines_where(|machine| machine.is_member()));
    let Some(victim) = sim.world().pick(victims.clone()) else { return };
    let lasts = async || {
        let limit = if sim.world().chance(0.5) { LONGEST / 8 } else { LONGEST };
        sim.sleep_up_to(limit).await;
        sim.now() < ends_at
    };
    let (begin, end): (Change, Change) = match fault {
        Fault::Crash => (World::crash, World::start),
        Fault::Upgrade => (World::stop, upgrade),
        Fault::Freeze => (World::freeze, World::thaw),
        Fault::Slow => (
            |world, victim| set_slowness(world, victim, SLOWNESS),
            |world, victim| set_slowness(world, victim, 1),
        ),
        Fault::FullDisk => (fill_disk, clear_disk),
        Fault::Stall => return sim.with(|world| stall(world, victim, ends_at)),
        Fault::Rot => return sim.with(|world| rot(world, victim)),
        Fault::Move => return sim.with(|world| relocate(world, victim)),
        Fault::Join => return sim.with(|world| join(world, victim)),
        Fault::PowerCut => return power_cut(&sim, victims, ends_at),
        Fault::Partition | Fault::OneWay | Fault::Flap => {
            return partition(&sim, fault, victim, ends_at).await;
        }
        Fault::Rekey => return rekey(&sim).await,
        Fault::Drain | Fault::Leave | Fault::Lose => {
            let admin_state = sim.with(|world| doom(world, fault, victim));
            if admin_state == AdminState::Left && !lasts().await {
                return;
            }
            let is_told = stand(&sim, victim, admin_state).await;
            match admin_state {
                AdminState::Left if is_told && lasts().await => sim.with(|world| turn_up(world, victim)),
                AdminState::Draining | AdminState::Leaving
                    if sim.with(|world| world.chance(0.5)) && lasts().await =>
                {
                    stand(&sim, victim, AdminState::Working).await;
                }
                _ => {}
            }
            return;
        }
    };
    sim.with(|world| begin(world, victim));
    if lasts().await && sim.world().machines[victim].is_member() {
        sim.with(|world| end(world, victim));
    }
}

type Change = fn(&mut World, usize);

pub(crate) async fn stand(sim: &Sim, machine: usize, admin_state: AdminState) -> bool {
    let Some(user) = User::anywhere(sim) else { return false };
    let (node, fate) = sim.with(|world| (world.machines[machine].id, world.machines[machine].fate));
    let outcome = user.request(Request::SetAdminState(node, admin_state)).await;
    user.report(format!("ask that m{machine} ({fate:?}) be {admin_state:?}"), outcome).is_ok()
}

fn upgrade(world: &mut World, machine: usize) {
    if !world.machines[machine].is_up() {
        world.machines[machine].shape.versions = NEXT_VERSIONS;
        world.start(machine);
    }
}

pub(crate) fn clear_disk(world: &mut World, machine: usize) {
    let disk = &mut world.machines[machine].disk;
    disk.is_brimful = false;
    if std::mem::take(&mut disk.is_full) {
        world.tell(format_args!("m{machine} has room on its disk"));
    }
}

/// A lost machine comes back with its old disk, once every member that is up knows that it has been removed.
pub(crate) fn turn_up(world: &mut World, lost: usize) {
    let admin_state = mesh_protocols::catalog::Item::AdminState {
        node: world.machines[lost].id,
        counter: 0,
        admin_state: AdminState::Left,
    };
    let knows = |machine: &crate::world::Machine| {
        matches!(
            machine.disk.synced_item(admin_state.key()),
            Some(mesh_protocols::catalog::Item::AdminState { admin_state: AdminState::Left, .. })
        )
    };
    if world.machines.iter().all(|machine| !machine.is_member() || knows(machine)) {
        world.start(lost);
    }
}

fn stall(world: &mut World, machine: usize, ends_at: Duration) {
    let span = world.up_to(LONGEST).min(ends_at.saturating_sub(world.now + Duration::from_micros(1)));
    world.pick(ServiceKind::ALL.into()).into_iter().for_each(|service| world.stall(machine, service, span));
}

fn set_slowness(world: &mut World, machine: usize, slowness: u32) {
    world.machines[machine].slowness = slowness;
    world.tell(format_args!("m{machine} takes {slowness} times its usual time"));
}

/// Sometimes every disk fills at once.
fn fill_disk(world: &mut World, machine: usize) {
    let (is_brimful, fills_all) = (world.chance(0.3), world.chance(0.2));
    for index in (0..world.machines.len()).filter(|&index| index == machine || fills_all) {
        let disk = &mut world.machines[index].disk;
        (disk.is_full, disk.is_brimful) = (true, is_brimful && index == machine);
        world.tell(format_args!("m{index} has a full disk"));
    }
}

fn rot(world: &mut World, machine: usize) {
    for _ in 0..world.rng.random_range(1..=6u8) {
        let Some(chunk) = world.pick(world.machines[machine].disk.replicas().collect()) else { return };
        let is_unreadable = world.chance(0.2);
        if world.machines[machine].disk.has_sound_replica(chunk) {
            chunks::lose_copy(world, chunk);
        }
        world.machines[machine].disk.rot(chunk, is_unreadable);
        world.tell(format_args!("chunk {chunk:?} rots on m{machine}"));
    }
}

/// Every founder knows the anchor, which stays where it is. Real nodes also have their host names.
fn relocate(world: &mut World, machine: usize) {
    if machine != ANCHOR && world.machines[machine].is_founder {
        world.relocate(machine);
    }
}

fn join(world: &mut World, sponsor: usize) {
    if world.machines[sponsor].serves_clients() {
        let shape = pick_shape(world);
        world.add_machine(shape, Some(sponsor));
    }
}

/// Returns what the operator is to ask for. Only a machine with no sole copy of a name or job is lost.
fn doom(world: &mut World, fault: Fault, victim: usize) -> AdminState {
    let has_lost_one = world.machines.iter().any(|machine| machine.fate == Fate::Lost);
    match fault {
        _ if victim == ANCHOR => AdminState::Draining,
        Fault::Lose
            if !has_lost_one
                && world.machines[victim].is_founder
                && catalog::is_dispensable(world, victim) =>
        {
            world.crash(victim);
            chunks::note_departure(world, victim);
            world.machines[victim].fate = Fate::Lost;
            world.tell(format_args!("m{victim} is lost"));
            AdminState::Left
        }
        Fault::Leave => {
            world.machines[victim].fate = Fate::Dismissed;
            AdminState::Leaving
        }
        _ => AdminState::Draining,
    }
}

fn power_cut(sim: &Sim, victims: Vec<usize>, ends_at: Duration) {
    for victim in victims {
        sim.world().crash(victim);
        let sim = sim.clone();
        sim.clone().spawn(async move {
            sim.sleep_up_to(LONGEST / 4).await;
            if sim.now() < ends_at && sim.world().machines[victim].is_member() {
                sim.world().start(victim);
            }
        });
    }
}

async fn partition(sim: &Sim, fault: Fault, victim: usize, ends_at: Duration) {
    let (number, cut) = sim.with(|world| {
        let side: BTreeSet<_> =
            (0..world.machines.len()).filter(|&index| index == victim || world.chance(0.25)).collect();
        let blocks_out = fault != Fault::OneWay || world.chance(0.5);
        (world.next_serial(), Cut { side, blocks_out, blocks_in: fault != Fault::OneWay || !blocks_out })
    });
    let (rounds, longest) = if fault == Fault::Flap { (6, LONGEST / 6) } else { (1, LONGEST) };
    for _ in 0..rounds {
        if sim.now() >= ends_at {
            return;
        }
        sim.world().cuts.insert(number, cut.clone());
        sim.world().tell(format_args!("partition {number} begins: {cut:?}"));
        sim.sleep_up_to(longest).await;
        sim.with(|world| {
            world.cuts.remove(&number).inspect(|_| world.tell(format_args!("partition {number} ends")))
        });
        sim.sleep_up_to(longest).await;
    }
}

async fn rekey(sim: &Sim) {
    let Some(user) = User::anywhere(sim) else { return };
    let (key, forced) = sim.with(|world| (world.rng.random(), world.chance(0.2)));
    let outcome = user.request(Request::Rekey { key, forced }).await;
    drop(user.report("rekey".into(), outcome));
}
