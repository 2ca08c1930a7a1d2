//! One history: the seed picks a mesh, its users and its faults; then the mesh is healed, and has to recover.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use mesh_protocols::client::{Reply, Request};
use mesh_protocols::membership::MemberState;
use mesh_protocols::testing::Rare;
use rand::RngExt;
use serde::Serialize;

use crate::chaos::{self, Fault};
use crate::checks::{Invariant, Violation};
use crate::world::{Preparation, Shape, Weather, World};
use crate::{Sim, bursts, recovery, users};

const FORMING_TIME: Duration = Duration::from_secs(60);
const STARTED_AT_ONCE: usize = 32;
const START_PERIOD: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Options {
    /// How many machines found the mesh, if not as the seed picks.
    pub nodes: Option<u16>,
    /// The history is a burst of jobs on a mesh that grows.
    pub grows: bool,
    pub prints_trace: bool,
    pub prepare: Option<Preparation>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct History {
    pub seed: u64,
    /// Of every message sent, and its time.
    pub trace_hash: String,
    pub violations: Vec<Violation>,
    pub nodes: usize,
    pub jobs: usize,
    pub events: u64,
    pub virtual_seconds: f64,
    pub faults: BTreeMap<Fault, u64>,
    pub reached: BTreeMap<Rare, u64>,
    #[serde(skip)]
    pub journal: Vec<String>,
}

pub fn run(seed: u64, options: Options) -> History {
    let mut world = World::new(seed);
    let drawn = world.rng.random_range(1..=7u16).max(world.rng.random_range(1..=4));
    world.prints_trace = options.prints_trace;
    world.prepare = options.prepare.unwrap_or(world.prepare);
    let (sim, mut faults) = (Sim::new(world), BTreeMap::new());
    let history = async {
        match options.grows {
            true => bursts::play(&sim, options.nodes.unwrap_or(2).max(2), &mut faults).await,
            false => play(&sim, options.nodes.unwrap_or(drawn), &mut faults).await,
        }
    };
    let played = catch_unwind(AssertUnwindSafe(|| sim.run(history)));
    let mut world = sim.world();
    if played.is_err() {
        world.violate(Invariant::NoPanic, "a node or the simulator panicked".into());
    }
    History {
        seed,
        trace_hash: world.trace_hash(),
        violations: std::mem::take(&mut world.violations),
        nodes: world.machines.len(),
        jobs: world.facts.jobs.taken.len(),
        events: world.events,
        virtual_seconds: world.now.as_secs_f64(),
        faults,
        reached: std::mem::take(&mut world.reached),
        journal: std::mem::take(&mut world.journal),
    }
}

impl Sim {
    /// Starts the machines, each joining through an earlier one, and waits until all know each other.
    pub async fn form(&self, shapes: impl IntoIterator<Item = Shape>) {
        for (count, shape) in shapes.into_iter().enumerate() {
            if count >= STARTED_AT_ONCE {
                self.sleep(START_PERIOD).await;
            }
            self.with(|world| {
                let sponsor = world.pick((0..world.machines.len()).collect());
                let index = world.add_machine(shape, sponsor);
                world.machines[index].is_founder = true;
            });
        }
        let mut unformed = self.with(|world| world.machines_where(|_| true));
        let formed = self.within(FORMING_TIME, Duration::from_millis(200), |world| {
            let count = world.machines.len();
            while let Some(&machine) = unformed.last() {
                let views = match world.ask(machine, Request::Nodes) {
                    Some(Reply::Nodes(views)) => views,
                    _ => Vec::new(),
                };
                if views.iter().filter(|view| view.state == MemberState::Alive).count() < count {
                    return Err(format!("m{machine} did not find the others"));
                }
                unformed.pop();
            }
            Ok(())
        });
        formed.await.unwrap_or_else(|what| self.world().violate(Invariant::Heals, what));
        // Time for their member lists to be synced.
        self.sleep(Duration::from_millis(200)).await;
    }
}

async fn play(sim: &Sim, nodes: u16, struck: &mut BTreeMap<Fault, u64>) {
    let shapes: Vec<_> = sim.with(|world| {
        let mut shapes: Vec<_> = (0..nodes).map(|_| chaos::pick_shape(world)).collect();
        let anchor = &mut shapes[chaos::ANCHOR];
        (anchor.slots, anchor.storage_bytes) = (anchor.slots.max(1), 1 << 30);
        shapes
    });
    sim.form(shapes).await;

    let (ends_at, menu, fault_pause, user_count) = sim.with(|world| {
        let weather = Weather::pick(world);
        world.weather = weather;
        world.tell(format_args!("the chaos begins: {weather:?}"));
        let menu: Vec<_> = Fault::MENU.into_iter().filter(|_| world.chance(0.5)).collect();
        let seconds = |world: &mut World, range| {
            Duration::from_secs(world.rng.random_range::<u64, std::ops::Range<u64>>(range))
        };
        (world.now + seconds(world, 10..40), menu, seconds(world, 2..12), world.rng.random_range(1..=3u8))
    });
    let busy = std::rc::Rc::new(());
    for _ in 0..user_count {
        let (sim, busy) = (sim.clone(), busy.clone());
        sim.clone().spawn(async move {
            while sim.now() < ends_at {
                users::act(&sim).await;
                sim.sleep_up_to(Duration::from_secs(6)).await;
            }
            drop(busy);
        });
    }
    loop {
        let pause = sim.with(|world| world.up_to(fault_pause).min(ends_at - world.now));
        sim.sleep(pause).await;
        if sim.now() >= ends_at {
            break;
        }
        let fault = sim.world().pick(menu.clone());
        if let Some(fault) = fault {
            *struck.entry(fault).or_default() += 1;
            sim.spawn(chaos::strike(sim.clone(), fault, ends_at));
        }
    }

    recovery::heal_part(sim).await;
    recovery::heal_all(sim, || std::rc::Rc::strong_count(&busy) == 1).await;
    if sim.world().chance(0.1) {
        recovery::clear_out(sim).await;
        recovery::free_beside_open_work(sim).await;
    }
}
