//! A parsing job on CPUs and GPUs together, with the timings of a Hadoop study, against the best that is possible.

mod sentences;
pub mod table;

use std::time::Duration;

use mesh_protocols::Pace;
use mesh_protocols::client::JobPhase;
use mesh_protocols::job::{Ending, Limits, Progress, Scheduling};
use mesh_protocols::worker::ByKind;

pub(crate) use self::sentences::{cost, times};
use crate::users::{Input, User};
use crate::world::{Shape, World};
use crate::{Sim, workload};

pub(crate) const PARAMS: &str = "study";
const LOOK_PERIOD: Duration = Duration::from_secs(5);
const MAX_LOOKS: u32 = 10_000;

#[derive(Clone, Debug)]
pub struct Study {
    pub seed: u64,
    pub sentences: u32,
    pub nodes: Vec<Shape>,
    /// A further node, and how long after the job it starts.
    pub latecomer: Option<(Shape, Duration)>,
    pub scheduling: Scheduling,
    pub speculates: bool,
}

pub struct Outcome {
    /// From the job's submission to its outcome.
    pub took: Duration,
    pub bound: Duration,
    pub progress: Progress,
}

impl Outcome {
    pub fn ratio(&self) -> f64 {
        self.took.div_duration_f64(self.bound)
    }
}

impl Study {
    /// Eleven slots parse, and the twelfth feeds the GPU.
    pub fn node() -> Shape {
        Shape { slots: 12, gpus: 1, ..Shape::default() }
    }

    pub fn new(seed: u64) -> Self {
        let (nodes, scheduling) = (vec![Self::node(); 14], Scheduling::default());
        Self { seed, sentences: 20_000, nodes, latecomer: None, scheduling, speculates: true }
    }

    pub fn with_slow_gpu(mut self) -> Self {
        self.nodes[0].gpu_slowness = 2;
        self
    }

    pub fn with_latecomer(mut self) -> Self {
        self.latecomer = self.nodes.pop().map(|node| (node, Duration::from_secs(100)));
        self
    }

    /// The error is the journal of a history that broke an invariant, or whose job did not succeed.
    pub fn run(&self) -> Result<Outcome, String> {
        let mut world = World::new(self.seed);
        world.pace = Pace::default();
        let sim = Sim::new(world);
        sim.run(self.play(&sim)).flatten().ok_or_else(|| sim.world().journal.join("\n"))
    }

    async fn play(&self, sim: &Sim) -> Option<Outcome> {
        let keys = sim.with(|world| sentences::draw(world, self.sentences));
        let bound = self.lower_bound(keys.iter().map(|key| times(cost(key))).collect());
        sim.form(self.nodes.iter().copied()).await;
        let input =
            sim.with(|world| Input::new(world, keys.into_iter().map(|key| (key, Vec::new())).collect()));
        let mut spec = workload::spec(input.pack.id, Duration::ZERO);
        (spec.computation.params, spec.limits) = (PARAMS.into(), Limits::default());
        (spec.scheduling, spec.speculates) = (self.scheduling, self.speculates);
        // The policies that deal must have heard of every device.
        sim.sleep(Duration::from_secs(10)).await;
        let (user, began) = (User::at(sim, 0), sim.now());
        let job = user.submit(&input, spec).await.ok()?;
        if let Some((shape, delay)) = self.latecomer {
            let sim = sim.clone();
            sim.clone().spawn(async move {
                sim.sleep(delay).await;
                sim.world().add_machine(shape, Some(0));
            });
        }
        for _ in 0..MAX_LOOKS {
            if let JobPhase::Ended(ended) = user.status(job, LOOK_PERIOD).await.ok()? {
                let outcome = Outcome { took: sim.now() - began, bound, progress: ended.progress };
                return (ended.ending == Ending::Done).then_some(outcome);
            }
        }
        None
    }

    /// The least time in which the devices could do the work, if tasks could be split and nothing else took time.
    fn lower_bound(&self, mut tasks: Vec<ByKind<Duration>>) -> Duration {
        let advantage = |task: &ByKind<Duration>| task.cpu.div_duration_f64(task.gpu);
        tasks.sort_by(|one, other| advantage(one).total_cmp(&advantage(other)));
        let suffices = |span: Duration| {
            let ByKind { mut cpu, mut gpu } = self.capacity(span);
            for task in &tasks {
                let on_cpu = (cpu / task.cpu.as_secs_f64()).clamp(0.0, 1.0);
                cpu -= on_cpu * task.cpu.as_secs_f64();
                gpu -= (1.0 - on_cpu) * task.gpu.as_secs_f64();
            }
            gpu >= 0.0
        };
        let (mut short, mut long) = (Duration::ZERO, LOOK_PERIOD * MAX_LOOKS);
        while long - short > Duration::from_micros(10) {
            let middle = (short + long) / 2;
            *(if suffices(middle) { &mut long } else { &mut short }) = middle;
        }
        short
    }

    /// The seconds of work that the devices can do.
    fn capacity(&self, span: Duration) -> ByKind<f64> {
        let mut capacity = ByKind::default();
        for (shape, delay) in self.nodes.iter().map(|&shape| (shape, Duration::ZERO)).chain(self.latecomer) {
            let seconds = span.saturating_sub(delay).as_secs_f64();
            let gpus = if shape.gpus > 0 {
                f64::from(shape.gpus - 1) + 1.0 / f64::from(shape.gpu_slowness)
            } else {
                0.0
            };
            capacity.cpu += seconds * f64::from(shape.slots - shape.gpus);
            capacity.gpu += seconds * gpus;
        }
        capacity
    }
}
