//! Keeps one device's `mesh-worker` children, and passes messages between them and the node.

mod child;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;
use std::time::{Duration, Instant};

use mesh_protocols::worker::{Attempt, Capability, Device, FromWorker, Greeting, TaskError, ToWorker};
use mesh_protocols::{Event, JobId, RunId};
use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use self::child::Child;
pub(crate) use self::child::WorkerProgram;
use crate::inbox::Inbox;

/// A GPU's self-test includes compiling its kernels.
const GREETING_TIME: Duration = Duration::from_secs(120);
/// An idle worker then gives its memory back.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// A GPU's does so sooner, as a command may be given the card.
const GPU_IDLE_TIME: Duration = Duration::from_secs(10);
/// CUDA's names for a card that other programs have filled or locked.
const GPU_IS_TAKEN: [&str; 2] = ["CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_DEVICE_UNAVAILABLE"];
/// Such a card takes its self-test again after this.
const RETEST_TIME: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 60 });
const SAMPLE_PERIOD: Duration = Duration::from_millis(200);
const NO_DRIVER: &str = "the machine has an NVIDIA card, but CUDA finds none: install the driver, see that `nvidia-smi` works for this user, and restart meshd";

pub(crate) enum ExecutorMessage {
    Tell(RunId, ToWorker),
    Kill(RunId),
    Release(JobId),
    Greeted {
        child: u64,
        greeting: Greeting,
    },
    Heard {
        child: u64,
        run: RunId,
        message: FromWorker,
        permit: Option<OwnedSemaphorePermit>,
    },
    /// With the end of what it wrote to standard error.
    Exited {
        child: u64,
        cause: String,
        last_words: String,
    },
    /// Time to tell the node where each run is, and to end idle workers.
    Sample,
}

struct Worker {
    child: Child,
    runs: BTreeSet<RunId>,
    last_used: Instant,
    /// The unfinished jobs that it has run tasks of.
    jobs: BTreeSet<JobId>,
    /// Its programs may have loaded models on these, so it serves only runs that are given the same.
    gpus: Vec<u16>,
    /// CUDA has reported an error, which may have broken its context. It ends with its last run.
    is_spent: bool,
    has_greeted: bool,
}

struct Executor;

struct ExecutorState {
    myself: ActorRef<ExecutorMessage>,
    inbox: Inbox,
    program: WorkerProgram,
    device: Device,
    workers: BTreeMap<u64, Worker>,
    spawned: u64,
    /// Keeps a second sample from being sent before the node has taken the first.
    sampling: Arc<Semaphore>,
    first_greeting: Option<oneshot::Sender<Result<Greeting, String>>>,
    /// What the node has been told that the device can run.
    capabilities: Vec<Capability>,
    retest_at: Option<Instant>,
}

/// The CPU's worker says which GPUs there are.
pub(crate) async fn start_all(
    inbox: &Inbox,
    program: &WorkerProgram,
) -> Result<BTreeMap<Device, ActorRef<ExecutorMessage>>, SpawnErr> {
    let (cpu, gpus) = start(inbox, program, Device::Cpu).await?;
    let devices: Vec<_> = (0..=u16::MAX).take(gpus).map(Device::Gpu).collect();
    let started = futures::future::try_join_all(devices.iter().map(|&device| start(inbox, program, device)));
    let gpus = started.await?.into_iter().map(|(executor, _)| executor);
    Ok(devices.into_iter().zip(gpus).chain([(Device::Cpu, cpu)]).collect())
}

/// Starts a first worker and tells the node what it can run. Returns how many GPUs it sees.
async fn start(
    inbox: &Inbox,
    program: &WorkerProgram,
    device: Device,
) -> Result<(ActorRef<ExecutorMessage>, usize), SpawnErr> {
    let (sender, greeting) = oneshot::channel();
    let executor =
        crate::daemon::spawn(inbox, Executor, (inbox.clone(), program.clone(), device, sender)).await?;
    let greeting = tokio::time::timeout(GREETING_TIME, greeting).await.ok().and_then(Result::ok);
    let mut greeting = greeting.unwrap_or_else(|| Err("it did not answer".into())).unwrap_or_else(|cause| {
        let warning = format!("no task will run here, as {} does not start: {cause}", program.path.display());
        Greeting { warnings: vec![warning], ..Greeting::default() }
    });
    let gpus = greeting.gpus.len();
    if device == Device::Cpu && gpus == 0 && !greeting.capabilities.is_empty() && has_nvidia_card() {
        greeting.warnings.push(NO_DRIVER.into());
    }
    inbox.post(Event::Greeted { device, greeting });
    Ok((executor, gpus))
}

/// By PCI's codes for the vendor, and for the class of display controllers.
fn has_nvidia_card() -> bool {
    std::fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(|device| {
        let has = |name, code| {
            std::fs::read_to_string(device.path().join(name)).is_ok_and(|text| text.starts_with(code))
        };
        has("vendor", "0x10de") && has("class", "0x03")
    })
}

impl Actor for Executor {
    type Msg = ExecutorMessage;
    type State = ExecutorState;
    type Arguments = (Inbox, WorkerProgram, Device, oneshot::Sender<Result<Greeting, String>>);

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        arguments: Self::Arguments,
    ) -> Result<ExecutorState, ActorProcessingErr> {
        let (inbox, program, device, greeting) = arguments;
        myself.send_interval(SAMPLE_PERIOD, || ExecutorMessage::Sample);
        let workers = BTreeMap::new();
        let mut state = ExecutorState {
            myself,
            inbox,
            program,
            device,
            workers,
            spawned: 0,
            sampling: Arc::new(Semaphore::new(1)),
            first_greeting: Some(greeting),
            capabilities: Vec::new(),
            retest_at: None,
        };
        if let Err(error) = state.spawn(Vec::new()) {
            state.greet(Err(error.to_string()));
        }
        Ok(state)
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: ExecutorMessage,
        state: &mut ExecutorState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            ExecutorMessage::Tell(run, message) => state.tell(run, message),
            ExecutorMessage::Kill(run) => {
                if let Some(child) = state.child_of(run) {
                    state.bury(child, "killed by its node");
                }
            }
            ExecutorMessage::Release(job) => {
                for worker in state.workers.values_mut() {
                    if worker.jobs.remove(&job) {
                        worker.child.send(RunId(0), ToWorker::Release(job));
                    }
                }
            }
            ExecutorMessage::Greeted { child, greeting } => state.handle_greeting(child, greeting),
            ExecutorMessage::Heard { child, run, message, permit } => {
                if let Some(worker) =
                    state.workers.get_mut(&child).filter(|worker| worker.runs.contains(&run))
                {
                    let mut events = Vec::new();
                    if let FromWorker::Finished(result) = &message {
                        events.extend(worker.whereabouts(run).filter(|_| result.is_err()));
                        worker.runs.remove(&run);
                        worker.last_used = Instant::now();
                        worker.is_spent |= matches!(result, Err(TaskError::Gpu(_)));
                    }
                    events.push(Event::Worker { run, message });
                    state.inbox.post_all(events, permit);
                }
            }
            ExecutorMessage::Exited { child, cause, last_words } => {
                if state.workers.contains_key(&child) {
                    tracing::warn!(
                        "a worker of the {} ended ({cause}); its last output was {last_words:?}",
                        state.device
                    );
                    state.greet(Err(format!("{cause}, {last_words:?}")));
                    state.bury(child, &cause);
                }
            }
            ExecutorMessage::Sample => state.sample(),
        }
        Ok(())
    }
}

impl Worker {
    fn whereabouts(&self, run: RunId) -> Option<Event> {
        self.child.take_record(run).map(|record| Event::Worker { run, message: FromWorker::AtRecord(record) })
    }
}

impl ExecutorState {
    fn sample(&mut self) {
        let idle_time = if self.device == Device::Cpu { IDLE_TIME } else { GPU_IDLE_TIME };
        self.workers.retain(|_, worker| {
            let limit = if worker.has_greeted { idle_time } else { GREETING_TIME };
            !worker.runs.is_empty() || (!worker.is_spent && worker.last_used.elapsed() < limit)
        });
        if let Some(at) = self.retest_at.as_mut().filter(|at| **at <= Instant::now()) {
            *at = Instant::now() + RETEST_TIME;
            if self.workers.is_empty() {
                drop(self.spawn(Vec::new()));
            }
        }
        let Ok(permit) = self.sampling.clone().try_acquire_owned() else { return };
        let mut events = Vec::new();
        for worker in self.workers.values() {
            for &run in &worker.runs {
                events.extend(worker.whereabouts(run));
                // A GPU's runs share their worker, so its memory is no one task's.
                let bytes = (self.device == Device::Cpu).then(|| worker.child.resident_bytes()).flatten();
                events.extend(bytes.map(|bytes| Event::WorkerMemory { run, bytes }));
            }
        }
        if !events.is_empty() {
            self.inbox.post_all(events, Some(permit));
        }
    }

    /// Each new worker of a GPU takes the self-test, and may fare better or worse than the first.
    fn handle_greeting(&mut self, child: u64, greeting: Greeting) {
        self.workers.entry(child).and_modify(|worker| worker.has_greeted = true);
        if self.device == Device::Cpu {
            return self.greet(Ok(greeting));
        }
        if !self.capabilities.iter().all(|known| greeting.capabilities.contains(known)) {
            let cause = greeting.warnings.first().map_or("CUDA no longer finds it", String::as_str);
            for run in self.workers.remove(&child).into_iter().flat_map(|worker| worker.runs) {
                self.inbox
                    .post(Event::Worker { run, message: FromWorker::Finished(Err(TaskError::gpu(cause))) });
            }
            return;
        }
        let is_taken =
            greeting.warnings.iter().any(|line| GPU_IS_TAKEN.iter().any(|name| line.contains(name)));
        self.retest_at = is_taken.then(|| Instant::now() + RETEST_TIME);
        self.workers.entry(child).and_modify(|worker| worker.is_spent |= is_taken);
        let has_gained = greeting.capabilities.len() > self.capabilities.len();
        self.capabilities.clone_from(&greeting.capabilities);
        if self.first_greeting.is_some() {
            self.greet(Ok(greeting));
        } else if has_gained {
            self.inbox.post(Event::Greeted { device: self.device, greeting });
        }
    }

    fn greet(&mut self, greeting: Result<Greeting, String>) {
        if let Some(sender) = self.first_greeting.take() {
            drop(sender.send(greeting));
        }
    }

    fn spawn(&mut self, gpus: Vec<u16>) -> std::io::Result<u64> {
        self.spawned += 1;
        let child = Child::spawn(&self.program, self.device, self.spawned, self.myself.clone())?;
        self.workers.insert(
            self.spawned,
            Worker {
                child,
                runs: BTreeSet::new(),
                last_used: Instant::now(),
                jobs: BTreeSet::new(),
                gpus,
                is_spent: false,
                has_greeted: false,
            },
        );
        Ok(self.spawned)
    }

    fn child_of(&self, run: RunId) -> Option<u64> {
        self.workers.iter().find(|(_, worker)| worker.runs.contains(&run)).map(|(&child, _)| child)
    }

    /// A GPU's runs share one worker, and so one CUDA context. A CPU's each have their own.
    fn free_child(&mut self, Attempt { job, gpus, .. }: &Attempt) -> std::io::Result<u64> {
        let is_free =
            |worker: &Worker| !worker.is_spent && (self.device != Device::Cpu || worker.runs.is_empty());
        let free = self.workers.iter().filter(|(_, worker)| is_free(worker) && worker.gpus == *gpus);
        let best = free.min_by_key(|(_, worker)| !worker.jobs.contains(job));
        best.map(|(&child, _)| child).map_or_else(|| self.spawn(gpus.clone()), Ok)
    }

    fn tell(&mut self, run: RunId, message: ToWorker) {
        let child = match &message {
            ToWorker::Start(order) => self.free_child(&order.attempt).map(Some),
            _ => Ok(self.child_of(run)),
        };
        match child.map(|child| self.workers.get_mut(&child?)) {
            Ok(Some(worker)) => {
                worker.runs.insert(run);
                if let ToWorker::Start(order) = &message {
                    worker.jobs.insert(order.attempt.job);
                }
                worker.child.send(run, message);
            }
            Ok(None) => {}
            Err(error) => {
                let cause = format!("cannot start {}: {error}", self.program.path.display());
                self.inbox.post(Event::WorkerDied { run, cause });
            }
        }
    }

    /// Dropping the child kills it.
    fn bury(&mut self, child: u64, cause: &str) {
        let Some(worker) = self.workers.remove(&child) else { return };
        for &run in &worker.runs {
            let death = Event::WorkerDied { run, cause: cause.into() };
            self.inbox.post_all(worker.whereabouts(run).into_iter().chain([death]).collect(), None);
        }
    }
}
