//! What users do, through the same requests as `meshctl`. Each step tells the checkers what was acknowledged.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use mesh_protocols::catalog::{Item, JobRecord, NameRecord};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::{JobPhase, Refusal, Reply, Request};
use mesh_protocols::job::{DeviceChoice, JobSpec, Policy};
use mesh_protocols::pack::{Key, PackBuilder, PackInfo};
use mesh_protocols::{Cutter, JobId, UploadId};
use rand::RngExt;

use crate::Sim;
use crate::checks::{Invariant, catalog, chunks, jobs};
use crate::workload::{self, HEAVY, RecordFault};
use crate::world::World;
use crate::{open, program};

const NAMES: [&str; 3] = ["red", "green", "blue"];
const RECORD_TIMES: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(250)];
const WATCH_PERIOD: Duration = Duration::from_secs(2);

pub struct Input {
    pub pack: PackInfo,
    pub records: BTreeMap<Key, Vec<u8>>,
    pub chunks: MemoryChunks,
}

impl Input {
    /// Its chunks are tiny, so that even a small pack has a tree of them.
    pub fn new(world: &mut World, records: BTreeMap<Key, Vec<u8>>) -> Rc<Self> {
        let scale = 1 + records.len() as u64 / 64;
        let mut builder = PackBuilder::with_cutters(
            Cutter::new(900 * scale, 1200 * scale, 4000 * scale),
            Cutter::new(400 * scale, 600 * scale, 2000 * scale),
        );
        let mut chunks = MemoryChunks::default();
        for (key, bytes) in &records {
            builder.append(&mut chunks, key, bytes).expect("the keys are in order");
        }
        let pack = builder.finish(&mut chunks).expect("memory takes any chunk");
        let input = Rc::new(Self { pack, records, chunks });
        world.facts.jobs.inputs.insert(pack.id, input.clone());
        input
    }

    pub fn plain(world: &mut World, count: u32) -> Rc<Self> {
        let serial = world.next_serial();
        Self::new(
            world,
            (0..count)
                .map(|number| (Key::new(format!("{serial}-{number:05}")), number.to_le_bytes().into()))
                .collect(),
        )
    }

    /// It shares no chunk with any other.
    pub fn noise(world: &mut World, count: u32, record_bytes: usize) -> Rc<Self> {
        let mut record = |number| {
            let mut bytes = vec![0; record_bytes];
            world.rng.fill(&mut bytes[..]);
            (Key::new(format!("{number:05}")), bytes)
        };
        let records = (0..count).map(&mut record).collect();
        Self::new(world, records)
    }

    /// Every record of it fails.
    pub fn hopeless(world: &mut World, count: u32) -> Rc<Self> {
        let serial = world.next_serial();
        Self::new(
            world,
            (0..count)
                .map(|number| (Key::new(format!("{serial}-{number}")), RecordFault::Fail.poison()))
                .collect(),
        )
    }

    /// It often shares most of its records, and so chunks and tasks, with an earlier one.
    fn random(world: &mut World) -> Rc<Self> {
        let earlier =
            world.pick(world.facts.jobs.inputs.values().cloned().collect()).filter(|_| world.chance(0.4));
        let most = if earlier.is_some() { 2 } else { 6 * world.machines.len() as u32 };
        let mut records = earlier.map(|earlier| earlier.records.clone()).unwrap_or_default();
        let (serial, poison) = (world.next_serial(), if world.chance(0.25) { 0.1 } else { 0.0 });
        for number in 0..world.rng.random_range(1..=most) {
            let bytes = match () {
                () if world.chance(poison) => {
                    world.pick(RecordFault::ALL.into()).map(RecordFault::poison).unwrap_or_default()
                }
                () if world.chance(0.1) => HEAVY.into(),
                () if world.chance(0.1) => program::FLAKY.into(),
                () => world.rng.random::<[u8; 8]>().into(),
            };
            records.insert(Key::new(format!("{serial}-{number}")), bytes);
        }
        Self::new(world, records)
    }
}

/// A user at one machine.
#[derive(Clone)]
pub struct User {
    pub sim: Sim,
    pub machine: usize,
    /// The longest pause between two chunks of an upload.
    pub dawdle: Duration,
}

impl User {
    pub fn at(sim: &Sim, machine: usize) -> Self {
        Self { sim: sim.clone(), machine, dawdle: Duration::ZERO }
    }

    pub(crate) fn anywhere(sim: &Sim) -> Option<Self> {
        sim.with(|world| world.pick(world.machines_where(|machine| machine.serves_clients())))
            .map(|machine| Self::at(sim, machine))
    }

    pub async fn put(&self, input: &Input, name: &str, replicas: u8) -> Result<(), Refusal> {
        let pack = input.pack;
        let debt = self.sim.with(|world| chunks::open_debt(world, format!("pack {:?}", pack.id), replicas));
        let outcome = self.upload(input, replicas, debt, async |upload| {
            self.sim.with(|world| {
                catalog::challenge(world, self.machine, name);
                catalog::note_write(world, self.machine, name, pack.id, debt);
            });
            let request = Request::Name { name: Some(name.into()), pack, replicas };
            let item = self.publish(name, Request::Within(upload, Box::new(request))).await?;
            item.inspect(|item| catalog::check_named(&mut self.sim.world(), pack.id, item, replicas));
            Ok(())
        });
        self.report(format!("put pack {:?} as {name} with {replicas} replicas", pack.id), outcome.await)
    }

    pub async fn remove(&self, name: &str) -> Result<(), Refusal> {
        let pack = self.sim.with(|world| catalog::challenge(world, self.machine, name));
        let outcome = self.publish(name, Request::Remove(name.into())).await;
        if let (Some(pack), Ok(Some(item))) = (pack, &outcome) {
            catalog::check_synced(&mut self.sim.world(), item, 1);
            catalog::note_removed(&mut self.sim.world(), pack);
        }
        self.report(format!("rm {name}, pack {pack:?}"), outcome.map(drop))
    }

    pub async fn submit(&self, input: &Input, spec: JobSpec) -> Result<JobId, Refusal> {
        let (replicas, what) = (spec.replicas, format!("the input {:?} of a job", input.pack.id));
        let told = format!(
            "submit {} records as {what}: {replicas} replicas, {:?}",
            input.records.len(),
            spec.device
        );
        let debt = self.sim.with(|world| chunks::open_debt(world, what, replicas));
        let outcome = self.upload(input, replicas, debt, async |upload| {
            let Reply::Submitted(id) = self
                .request(Request::Within(
                    upload,
                    Box::new(Request::Submit(spec.clone().into(), Default::default(), None)),
                ))
                .await?
            else {
                unreachable!("a submission gets an id")
            };
            self.sim.with(|world| {
                catalog::check_synced(
                    world,
                    &Item::Job(Box::new(JobRecord::new(id, spec.clone(), None))),
                    replicas,
                );
                jobs::note_taken(world, id, debt);
            });
            Ok(id)
        });
        self.report(told, outcome.await)
    }

    pub async fn status(&self, job: JobId, wait: Duration) -> Result<JobPhase, Refusal> {
        let cancelled_before =
            self.sim.with(|world| world.facts.jobs.taken.get(&job).map(|taken| taken.cancelled_on));
        let upsets = self.sim.world().machines[self.machine].upsets;
        let phase = self.request(Request::Status { job, wait }).await.map(|reply| match reply {
            Reply::Status(view) => view.phase,
            other => unreachable!("{other:?} is no status"),
        });
        self.sim.with(|world| {
            if cancelled_before == world.facts.jobs.taken.get(&job).map(|taken| taken.cancelled_on) {
                // An answer that a freeze held up says nothing of the time between.
                let is_fresh = world.machines[self.machine].upsets == upsets;
                jobs::check_status(world, self.machine, job, phase.as_ref().ok().filter(|_| is_fresh));
            }
        });
        phase
    }

    pub async fn cancel(&self, job: JobId) -> Result<(), Refusal> {
        let upsets = self.sim.world().machines[self.machine].upsets;
        let outcome = self.request(Request::Cancel(job)).await.map(drop);
        if outcome.is_ok() {
            self.sim
                .world()
                .facts
                .jobs
                .taken
                .entry(job)
                .and_modify(|taken| taken.cancelled_on = Some((self.machine, upsets)));
            drop(self.status(job, Duration::ZERO).await);
        }
        self.report(format!("cancel {job:?}"), outcome)
    }

    pub async fn request(&self, request: Request) -> Result<Reply, Refusal> {
        self.sim.request(self.machine, request).await
    }

    pub(crate) fn report<T: std::fmt::Debug>(
        &self,
        action: String,
        outcome: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.sim.world().tell(format_args!("user at m{}: {action}: {outcome:?}", self.machine));
        outcome
    }

    /// Also gives the name's record as the request left it, unless the node was frozen and took the request later.
    async fn publish(&self, name: &str, request: Request) -> Result<Option<Item>, Refusal> {
        let key = Item::Name(NameRecord::new(name.split('~').next().unwrap_or(name))).key();
        let mut reply = std::pin::pin!(self.request(request));
        let (mut written, mut is_first) = (None, true);
        let outcome = std::future::poll_fn(|context| {
            let polled = reply.as_mut().poll(context);
            if std::mem::take(&mut is_first) {
                written = catalog::last_saved(&self.sim.world(), self.machine, key);
            }
            polled
        });
        outcome.await.map(|_| written)
    }

    async fn upload<T>(
        &self,
        input: &Input,
        replicas: u8,
        debt: u64,
        pin: impl AsyncFnOnce(UploadId) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Reply::Opened(upload) = self.request(Request::OpenUpload).await? else {
            unreachable!("an upload gets an id")
        };
        let within = |request| self.request(Request::Within(upload, Box::new(request)));
        for (&id, chunk) in &input.chunks.0 {
            if within(Request::Holds { id, replicas, verify: true }).await.is_err() {
                within(Request::Put { chunk: chunk.clone(), replicas }).await?;
            }
            self.sim.with(|world| chunks::check_acknowledged(world, debt, id, Invariant::AcknowledgedIsKept));
            self.sim.sleep_up_to(self.dawdle).await;
        }
        while self
            .sim
            .with(|world| world.machines[self.machine].is_up() && !world.machines[self.machine].is_running())
        {
            self.sim.sleep(Duration::from_millis(100)).await;
        }
        let pinned = pin(upload).await?;
        self.sim.with(|world| chunks::make_firm(world, debt));
        drop(self.request(Request::CloseUpload(upload)).await);
        Ok(pinned)
    }
}

/// Does one thing that a user might.
pub(crate) async fn act(sim: &Sim) {
    let Some(mut user) = User::anywhere(sim) else { return };
    let (choice, replicas, name, job) = sim.with(|world| {
        user.dawdle = if world.chance(0.15) { Duration::from_secs(5) } else { Duration::ZERO };
        let job = world.pick(world.facts.jobs.taken.keys().copied().collect());
        (
            world.rng.random_range(0..10u8),
            world.pick(vec![1, 2, 2, 2, 3]).unwrap_or(2),
            world.pick(NAMES.into()).unwrap_or_default(),
            job,
        )
    });
    match (choice, job) {
        (0..3, _) => {
            let input = sim.with(Input::random);
            drop(user.put(&input, name, replicas).await);
        }
        (3, _) => {
            let listed = sim.with(|world| {
                let names = catalog::listing(world, user.machine);
                world.pick(names).and_then(|view| view.name)
            });
            drop(user.remove(listed.as_deref().unwrap_or(name)).await);
        }
        (4, Some(job)) => drop(user.cancel(job).await),
        (5, _) => read_some(&user).await,
        _ => submit_some(&user, replicas).await,
    }
}

async fn read_some(user: &User) {
    let input = user.sim.with(|world| world.pick(world.facts.jobs.inputs.values().cloned().collect()));
    for &id in input.iter().flat_map(|input| input.chunks.0.keys()) {
        drop(user.request(Request::Get(id)).await);
    }
}

async fn submit_some(user: &User, replicas: u8) {
    let (input, spec) = user.sim.with(|world| {
        let is_program = world.chance(0.3);
        let input =
            if is_program && world.chance(0.02) { Input::hopeless(world, 110) } else { Input::random(world) };
        let mut spec = workload::spec(input.pack.id, world.pick(RECORD_TIMES.into()).unwrap_or_default());
        (spec.replicas, spec.use_cache, spec.speculates) = (replicas, world.chance(0.8), world.chance(0.8));
        spec.priority = world.pick(vec![0, 0, 0, 1, -1]).unwrap_or(0);
        spec.device = world
            .pick([[DeviceChoice::Auto; 8].as_slice(), &[DeviceChoice::Cpu, DeviceChoice::Gpu]].concat())
            .unwrap_or_default();
        if world.chance(0.2) {
            let policy = world.pick(vec![Policy::Static, Policy::Interleave, Policy::Threshold]);
            spec.scheduling.policy = policy.unwrap_or_default();
        }
        match world.rng.random_range(0..10) {
            0 | 1 => open::adapt(&mut spec),
            2..5 => open::make_incremental(&mut spec),
            _ => {}
        }
        if is_program {
            program::adapt(&mut spec);
            spec.needs.memory_bytes = if world.chance(0.3) { workload::NODE_MEMORY / 2 } else { 0 };
            (spec.needs.gpus, spec.needs.gpus_are_optional) = (world.chance(0.3).into(), true);
        }
        (input, spec)
    });
    let is_open = spec.open().is_some();
    let Ok(job) = user.submit(&input, spec).await else { return };
    let sim = user.sim.clone();
    sim.spawn(watch(sim.clone(), job));
    if is_open {
        let (tasks, vanishes) = sim.with(|world| (open::tasks(world, &input, 0.3), world.chance(0.1)));
        sim.spawn(open::feed(sim.clone(), job, tasks, vanishes));
        user.sim.spawn(async move { drop(open::read(sim, job).await) });
    }
}

/// Follows a job from any node, and checks that its result has not been collected.
async fn watch(sim: Sim, job: JobId) {
    loop {
        let Some(user) = User::anywhere(&sim) else {
            sim.with(|world| jobs::check_status(world, 0, job, None));
            sim.sleep(WATCH_PERIOD).await;
            continue;
        };
        match user.status(job, WATCH_PERIOD).await {
            Ok(JobPhase::Ended(outcome)) => {
                drop(user.report(format!("wait {job:?}"), Ok(&outcome.ending)));
                return outcome
                    .finish
                    .into_iter()
                    .for_each(|finish| jobs::note_result(&mut sim.world(), job, &finish));
            }
            Ok(JobPhase::Active(_)) => {}
            Err(_) if jobs::has_ended(&sim.world(), job) => return,
            Err(_) => sim.sleep(WATCH_PERIOD).await,
        }
    }
}
