//! A history of growth: a burst of jobs meets a few permanent nodes, whose leader is killed midway.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::autoscale::{Growth, Size};
use mesh_protocols::client::{Reply, Request};
use rand::RngExt;

use crate::chaos::Fault;
use crate::checks::{Invariant, Pending, jobs};
use crate::recovery::expect;
use crate::users::{Input, User};
use crate::world::{Cut, Fate, Shape, World};
use crate::{Sim, workload};

const MAX_MACHINES: u16 = 3;
const RECORD_TIME: Duration = Duration::from_secs(1);
const PROVIDER_PERIOD: Duration = Duration::from_millis(200);
const GROWING_TIME: Duration = Duration::from_secs(60);
const JOB_TIME: Duration = Duration::from_secs(900);
/// For the idle time, a list after a calm rest, and a machine that only its boot time gives away, with faults.
const SHRINKING_TIME: Duration = Duration::from_secs(400);

pub(crate) async fn play(sim: &Sim, nodes: u16, struck: &mut BTreeMap<Fault, u64>) {
    let is_gentle = sim.with(set_up_provider);
    sim.form(vec![Shape::default(); nodes.into()]).await;
    let provider = sim.clone();
    sim.spawn(async move {
        loop {
            provider.world().run_provider();
            provider.sleep(PROVIDER_PERIOD).await;
        }
    });
    let mut taken = Vec::new();
    for _ in 0..3 {
        let input = sim.with(|world| Input::plain(world, 60 * u32::from(nodes)));
        taken.extend(User::at(sim, 0).submit(&input, workload::spec(input.pack.id, RECORD_TIME)).await);
    }
    let wanted = if is_gentle { MAX_MACHINES.into() } else { 0 };
    expect(sim, GROWING_TIME, |world| {
        let count = world.provider.most_rented;
        (count >= wanted)
            .then_some(())
            .ok_or((Invariant::Machines, format!("only {count} machines were started")))
    })
    .await;

    sim.sleep_up_to(Duration::from_secs(20)).await;
    let leader = sim.world().provider.leader.unwrap_or(0);
    sim.world().crash(leader);
    *struck.entry(Fault::Crash).or_default() += 1;
    if !is_gentle {
        upset_rented(sim, struck).await;
    }
    let comes_back = sim.world().chance(0.5);
    if comes_back {
        sim.sleep_up_to(Duration::from_secs(60)).await;
        sim.world().start(leader);
    }
    expect(sim, JOB_TIME, |world| match taken.iter().find(|&&job| !jobs::has_ended(world, job)) {
        Some(job) => Err((Invariant::JobsFinish, format!("job {job:?} has not ended"))),
        None => Ok(()),
    })
    .await;
    expect(sim, SHRINKING_TIME, has_shrunk).await;
}

/// Returns whether it is free of faults and quotas.
fn set_up_provider(world: &mut World) -> bool {
    let size = |name: &str, slots| Size {
        name: name.into(),
        slots,
        memory_bytes: workload::NODE_MEMORY,
        ..Size::default()
    };
    world.provider.growth = Some(Growth {
        max_machines: MAX_MACHINES,
        sizes: vec![size("small", 1), size("large", 2)],
        patience: Duration::from_secs(world.rng.random_range(1..8)),
        boot_time: Duration::from_secs(30),
    });
    world.provider.idle_limit = Duration::from_secs(world.rng.random_range(2..30));
    let is_gentle = world.chance(0.4);
    if !is_gentle {
        world.provider.faults = 0.15;
        world.provider.quota = world.chance(0.3).then(|| world.rng.random_range(0..MAX_MACHINES).into());
    }
    is_gentle
}

/// One is killed, or cut off from the rest for a while.
async fn upset_rented(sim: &Sim, struck: &mut BTreeMap<Fault, u64>) {
    sim.sleep_up_to(Duration::from_secs(20)).await;
    let rented =
        sim.with(|world| world.pick(world.machines_where(|machine| machine.is_up() && !machine.is_founder)));
    let Some(index) = rented else { return };
    if sim.world().chance(0.5) {
        *struck.entry(Fault::Crash).or_default() += 1;
        sim.world().crash(index);
        sim.world().machines[index].fate = Fate::Lost;
    } else {
        *struck.entry(Fault::Partition).or_default() += 1;
        sim.world().cuts.insert(0, Cut::around([index]));
        sim.sleep_up_to(Duration::from_secs(60)).await;
        sim.world().cuts.clear();
    }
}

fn has_shrunk(world: &mut World) -> Pending {
    if let Some(name) = world.provider.rentals.keys().next() {
        return Err((Invariant::Machines, format!("{name} is left")));
    }
    for machine in world.machines_where(|machine| machine.is_up()) {
        let Some(Reply::Nodes(views)) = world.ask(machine, Request::Nodes) else { continue };
        if let Some(view) = views.iter().find(|view| view.member.rented.is_some()) {
            return Err((
                Invariant::Machines,
                format!("m{machine} still has the member {}", view.member.name),
            ));
        }
    }
    Ok(())
}
