//! A large mesh of one-slot nodes: idle, then fetching a model, then running one-second tasks.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::{JobPhase, Request};
use mesh_protocols::job::{Ending, Limits, Progress};
use mesh_protocols::membership::AdminState;
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::{Cutter, Pace};
use rand::Rng;

use crate::checks::chunks;
use crate::users::{Input, User};
use crate::world::{Count, Fate, Link, Shape, Traffic, World};
use crate::{Sim, stand_in, workload};

const TASK_TIME: Duration = Duration::from_secs(1);
const MODEL_BYTES: usize = 256 << 10;
const SETTLING_TIME: Duration = Duration::from_secs(30);
const IDLE_TIME: Duration = Duration::from_secs(60);
const LOOK_PERIOD: Duration = Duration::from_secs(10);
/// From a machine's death until its operator removes it.
const REMOVAL_DELAY: Duration = Duration::from_secs(10);
/// The user's machine, which is never replaced.
const HOME: usize = 0;

#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub seed: u64,
    pub nodes: u16,
    pub tasks: u32,
    /// The share of the nodes that die each minute, and are replaced by new ones.
    pub churn: f64,
    pub uses_cache: bool,
    /// Links then carry 1 Gbit/s, and each task reads 10 MB and writes 1 MB.
    pub moves_data: bool,
}

#[derive(Debug)]
pub struct Figures {
    /// These two are means over the nodes.
    pub idle_bytes_a_second: f64,
    pub idle_connections: f64,
    /// The most copies of the model that one node sent.
    pub model_copies: f64,
    /// From the job's submission to its outcome.
    pub took: Duration,
    pub efficiency: f64,
    /// Of the messages during the job, the share that the busiest node sent or received.
    pub busiest_share: f64,
    /// The mean over the nodes, at its highest.
    pub busy_connections: f64,
    /// The connections that a node opens in a second of the job.
    pub dials: f64,
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { idle_bytes_a_second: bytes, idle_connections, model_copies, busy_connections, .. } = self;
        writeln!(
            out,
            "idle: a node sends {bytes:.0} bytes a second and has {idle_connections:.0} connections"
        )?;
        writeln!(out, "model: no node sent over {model_copies:.1} copies")?;
        write!(
            out,
            "job: {:.1} s, an efficiency of {:.1}%; the busiest node had {:.2}% of the messages; a node had up to {busy_connections:.0} connections, and opened {:.1} a second",
            self.took.as_secs_f64(),
            100.0 * self.efficiency,
            100.0 * self.busiest_share,
            self.dials,
        )
    }
}

impl Scale {
    /// `tell` gets the job's progress. The error is the end of the journal of a history that broke an invariant, or whose job did not succeed.
    pub fn run(&self, tell: impl Fn(&str)) -> Result<Figures, String> {
        let mut world = World::new(self.seed);
        world.pace = Pace::default();
        let sim = Sim::new(world);
        sim.run(self.play(&sim, &tell)).flatten().ok_or_else(|| {
            let journal = &sim.world().journal;
            journal[journal.len().saturating_sub(100)..].join("\n")
        })
    }

    async fn play(&self, sim: &Sim, tell: &dyn Fn(&str)) -> Option<Figures> {
        sim.form((0..self.nodes).map(|_| self.shape())).await;
        sim.sleep(SETTLING_TIME).await;
        sim.world().traffic = Some(Traffic::default());
        sim.sleep(IDLE_TIME).await;
        let idle_bytes: u64 = take_counts(sim).iter().map(|count| count.bytes_sent).sum();
        let idle_connections = self.connections(sim);

        let (user, input) = (User::at(sim, HOME), sim.with(|world| self.input(world)));
        user.put(&input, "model", 2).await.ok()?;
        fetch_everywhere(sim, &input).await;
        let model_bytes = take_counts(sim).iter().map(|count| count.chunk_bytes_sent).max()?;

        if self.moves_data {
            user.put(&stand_ins(), "inputs", 2).await.ok()?;
            sim.world().weighs_stand_ins = true;
            take_counts(sim);
        }
        let (took, busy_connections) = self.run_job(&user, &input, tell).await?;
        let (messages, dials): (Vec<_>, Vec<_>) =
            take_counts(sim).iter().map(|count| (count.messages, count.dials)).unzip();
        Some(Figures {
            idle_bytes_a_second: idle_bytes as f64 / f64::from(self.nodes) / IDLE_TIME.as_secs_f64(),
            idle_connections,
            model_copies: model_bytes as f64 / MODEL_BYTES as f64,
            took,
            efficiency: self.ideal_time().div_duration_f64(took),
            // Each message is counted at both of its ends.
            busiest_share: 2.0 * *messages.iter().max()? as f64 / messages.iter().sum::<u64>() as f64,
            busy_connections,
            dials: dials.iter().sum::<u64>() as f64 / f64::from(self.nodes) / took.as_secs_f64(),
        })
    }

    async fn run_job(&self, user: &User, input: &Input, tell: &dyn Fn(&str)) -> Option<(Duration, f64)> {
        let mut spec = workload::spec(input.pack.id, TASK_TIME);
        spec.computation.params = workload::range_params(self.tasks, TASK_TIME, self.moves_data);
        (spec.limits, spec.use_cache) = (Limits::default(), self.uses_cache);
        let (sim, mut connections) = (&user.sim, 0f64);
        let (began, job) = (sim.now(), user.submit(input, spec).await.ok()?);
        if self.churn > 0.0 {
            let period = Duration::from_secs_f64(60.0 / self.churn / f64::from(self.nodes));
            sim.spawn(replace_machines(sim.clone(), period, self.shape()));
        }
        while sim.now() - began < 3 * self.ideal_time() + 10 * LOOK_PERIOD {
            let phase = user.status(job, LOOK_PERIOD).await.ok()?;
            let Progress { tasks, waiting_for, .. } = phase.progress();
            let (seconds, cause) =
                ((sim.now() - began).as_secs(), waiting_for.as_deref().unwrap_or_default());
            tell(format!("{seconds} s: {} of {} tasks {cause}", tasks.done, tasks.total).trim_end());
            connections = connections.max(self.connections(sim));
            if let JobPhase::Ended(outcome) = phase {
                return (outcome.ending == Ending::Done).then_some((sim.now() - began, connections));
            }
        }
        None
    }

    fn shape(&self) -> Shape {
        Shape { cache_bytes: 4 << 20, link: self.moves_data.then_some(Link::GIGABIT), ..Shape::default() }
    }

    fn ideal_time(&self) -> Duration {
        TASK_TIME * self.tasks / self.nodes.into()
    }

    fn connections(&self, sim: &Sim) -> f64 {
        let all = sim.with(|world| world.traffic.get_or_insert_default().connections(world.now));
        2.0 * all as f64 / f64::from(self.nodes)
    }

    /// Its pack is the model, and its records are what the checker expects in the result.
    fn input(&self, world: &mut World) -> Rc<Input> {
        let (mut builder, mut chunks, mut model) =
            (PackBuilder::default(), MemoryChunks::default(), vec![0; MODEL_BYTES]);
        world.rng.fill_bytes(&mut model);
        builder.append(&mut chunks, &"model".into(), &model).expect("it has one key");
        let pack = builder.finish(&mut chunks).expect("memory takes any chunk");
        let records = (0..self.tasks).map(|number| (workload::range_key(number), Vec::new())).collect();
        let input = Rc::new(Input { pack, records, chunks });
        world.facts.jobs.inputs.insert(pack.id, input.clone());
        input
    }
}

/// Each is a chunk of its own.
fn stand_ins() -> Input {
    let mut builder =
        PackBuilder::with_cutters(Cutter::new(1, 2, 3), Cutter::new(16 << 10, 48 << 10, 256 << 10));
    let mut chunks = MemoryChunks::default();
    for number in 0..stand_in::INPUTS {
        let key = workload::range_key(number);
        builder.append(&mut chunks, &key, stand_in::input(number).bytes()).expect("the keys rise");
    }
    Input {
        pack: builder.finish(&mut chunks).expect("memory takes any chunk"),
        records: Default::default(),
        chunks,
    }
}

fn take_counts(sim: &Sim) -> Vec<Count> {
    std::mem::take(&mut sim.world().traffic.get_or_insert_default().counts).into_values().collect()
}

/// All at one instant, by the way that a worker's reads take.
async fn fetch_everywhere(sim: &Sim, input: &Rc<Input>) {
    let (busy, count) = (Rc::new(()), sim.world().machines.len());
    for machine in 0..count {
        let (user, input, busy) = (User::at(sim, machine), input.clone(), busy.clone());
        sim.spawn(async move {
            for &id in input.chunks.0.keys() {
                user.request(Request::Get(id)).await.expect("the model is stored");
            }
            drop(busy);
        });
    }
    while Rc::strong_count(&busy) > 1 {
        sim.sleep(TASK_TIME).await;
    }
}

async fn replace_machines(sim: Sim, period: Duration, shape: Shape) {
    loop {
        sim.sleep(period).await;
        let lost = sim.with(|world| {
            let others = world.machines_where(|machine| machine.is_up()).split_off(HOME + 1);
            let index = world.pick(others)?;
            world.crash(index);
            chunks::note_departure(world, index);
            world.machines[index].fate = Fate::Lost;
            let sponsor = world.pick(world.machines_where(|machine| machine.serves_clients()));
            world.add_machine(shape, sponsor);
            Some(world.machines[index].id)
        });
        let (operator, Some(node)) = (User::at(&sim, HOME), lost) else { return };
        sim.spawn(async move {
            operator.sim.sleep(REMOVAL_DELAY).await;
            let outcome = operator.request(Request::SetAdminState(node, AdminState::Left)).await.map(drop);
            drop(operator.report(format!("remove {node}"), outcome));
        });
    }
}
