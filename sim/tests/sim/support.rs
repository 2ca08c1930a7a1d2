//! Short ways to write a script. The checkers watch scripts too.

use std::time::Duration;

use mesh_protocols::client::{JobPhase, NodeView, Reply, Request};
use mesh_protocols::job::{Ending, JobSpec, Outcome};
use mesh_protocols::membership::{AdminState, MemberState};
use mesh_protocols::{ChunkId, JobId, Pace};
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Shape, World};
use mesh_sim::{Sim, workload};

pub const SEEDS: u64 = 12;
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn plain(count: usize) -> Vec<Shape> {
    vec![Shape::default(); count]
}

pub fn run_one<T>(seed: u64, pace: Pace, shapes: &[Shape], script: impl AsyncFn(&Sim) -> T) -> T {
    let mut world = World::new(seed);
    world.pace = pace;
    let sim = Sim::new(world);
    let outcome = sim.run(async {
        sim.form(shapes.iter().copied()).await;
        sim.sleep_up_to(seconds(3)).await;
        script(&sim).await
    });
    outcome.unwrap_or_else(|| panic!("seed {seed}:\n{}", sim.world().journal.join("\n")))
}

/// Runs the script on several seeds, at the pace that `meshd` has by default.
pub fn run<T>(shapes: &[Shape], script: impl AsyncFn(&Sim) -> T) -> Vec<T> {
    run_at(Pace::default(), shapes, script)
}

pub fn run_at<T>(pace: Pace, shapes: &[Shape], script: impl AsyncFn(&Sim) -> T) -> Vec<T> {
    (0..SEEDS).map(|seed| run_one(seed, pace, shapes, &script)).collect()
}

/// Returns how long it took.
pub async fn until(sim: &Sim, limit: Duration, what: &str, holds: impl Fn(&mut World) -> bool) -> Duration {
    let began = sim.now();
    let outcome = sim.within(limit, LOOK_PERIOD, |world| holds(world).then_some(()).ok_or(())).await;
    assert!(outcome.is_ok(), "not within {limit:?}: {what}\n{}", sim.world().journal.join("\n"));
    sim.now() - began
}

pub fn views(world: &mut World, machine: usize) -> Vec<NodeView> {
    let Some(Reply::Nodes(views)) = world.ask(machine, Request::Nodes) else { panic!("m{machine} is down") };
    views
}

pub fn sees(world: &mut World, machine: usize, other: usize, state: MemberState) -> bool {
    let id = world.machines[other].id;
    views(world, machine).iter().any(|view| view.member.id == id && view.state == state)
}

pub async fn stand(sim: &Sim, asked: usize, machine: usize, admin_state: AdminState) {
    let node = sim.world().machines[machine].id;
    sim.request(asked, Request::SetAdminState(node, admin_state)).await.unwrap();
}

/// Of the machines that are up.
pub fn holders(world: &World, chunk: ChunkId) -> Vec<usize> {
    world.machines_where(|machine| machine.is_up() && machine.disk.has_sound_replica(chunk))
}

pub fn has_copies(world: &World, input: &Input, copies: usize) -> bool {
    input.chunks.0.keys().all(|&chunk| holders(world, chunk).len() == copies)
}

pub async fn submit(sim: &Sim, records: u32, record_ms: u64, edit: impl FnOnce(&mut JobSpec)) -> JobId {
    let input = sim.with(|world| Input::plain(world, records));
    let mut spec = workload::spec(input.pack.id, Duration::from_millis(record_ms));
    edit(&mut spec);
    User::at(sim, 0).submit(&input, spec).await.unwrap()
}

pub async fn finish(sim: &Sim, machine: usize, job: JobId) -> Outcome {
    for _ in 0..600 {
        if let JobPhase::Ended(outcome) = User::at(sim, machine).status(job, seconds(1)).await.unwrap() {
            assert_eq!(outcome.ending, Ending::Done);
            return outcome;
        }
    }
    let phase = User::at(sim, machine).status(job, Duration::ZERO).await;
    panic!("the job does not end: {phase:?}\n{}", sim.world().journal.join("\n"))
}

/// The time from now to the job's end.
pub async fn time_left(sim: &Sim, job: JobId) -> Duration {
    let began = sim.now();
    finish(sim, 0, job).await;
    sim.now() - began
}
