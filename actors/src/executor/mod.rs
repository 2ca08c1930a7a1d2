//! Keeps one device's worker processes, and passes messages between them and the node.

mod child;
mod config;
mod offers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mesh_protocols::worker::{Attempt, Device, FromWorker, Greeting, Order, TaskError, ToWorker};
use mesh_protocols::{Event, JobId, RunId};
use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use self::child::Child;
pub(crate) use self::config::WorkerSetup;
pub use self::config::{WorkerConfig, WorkerProgram};
use self::offers::Offer;
use crate::inbox::Inbox;

/// A GPU's self-test includes compiling its kernels.
const GREETING_TIME: Duration = Duration::from_secs(120);
/// An idle worker then gives its memory back.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// A GPU's does so sooner, as a command may be given the card. So does a probe, which stays only in case its node was
/// started for a job.
const SHORT_IDLE_TIME: Duration = Duration::from_secs(10);
const SAMPLE_PERIOD: Duration = Duration::from_millis(200);
const KILLED: &str = "killed by its node";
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
        stderr_tail: String,
    },
    /// Time to tell the node where each run is, and to end idle workers.
    Sample,
}

struct Worker {
    child: Child,
    /// Its place among the offers.
    program: usize,
    runs: BTreeSet<RunId>,
    last_used: Instant,
    /// The unfinished jobs that it has run tasks of.
    jobs: BTreeSet<JobId>,
    /// Its programs may have loaded models on these, so it serves only runs that are given the same.
    gpus: Vec<u16>,
    /// CUDA has reported an error, which may have broken its context. It ends with its last run.
    is_spent: bool,
    has_greeted: bool,
    has_run: bool,
}

struct Executor;

struct ExecutorState {
    myself: ActorRef<ExecutorMessage>,
    inbox: Inbox,
    setup: WorkerSetup,
    device: Device,
    /// One for each worker program.
    offers: Vec<Offer>,
    workers: BTreeMap<u64, Worker>,
    /// A GPU's workers that have been killed, and may still hold the card. No other starts until they have gone.
    dying: BTreeSet<u64>,
    /// The runs that wait for that.
    deferred: BTreeMap<RunId, ToWorker>,
    spawned: u64,
    /// Keeps a second sample from being sent before the node has taken the first.
    sampling: Arc<Semaphore>,
    first_probes: Option<oneshot::Sender<Probed>>,
}

/// What the first probes of a device have found.
#[derive(Default)]
struct Probed {
    gpus: usize,
    /// The programs that can run something.
    working: Vec<WorkerProgram>,
}

/// The CPU's workers say which GPUs there are.
pub(crate) async fn start_all(
    inbox: &Inbox,
    setup: &WorkerSetup,
) -> Result<BTreeMap<Device, ActorRef<ExecutorMessage>>, SpawnErr> {
    let (cpu, Probed { gpus, working }) = start(inbox, setup, Device::Cpu).await?;
    let mut setup = setup.clone();
    setup.config.programs = working;
    let devices: Vec<_> = (0..=u16::MAX).take(gpus).map(Device::Gpu).collect();
    let started = futures::future::try_join_all(devices.iter().map(|&device| start(inbox, &setup, device)));
    let gpus = started.await?.into_iter().map(|(executor, _)| executor);
    Ok(devices.into_iter().zip(gpus).chain([(Device::Cpu, cpu)]).collect())
}

/// Returns once the node has been told what the device can run.
async fn start(
    inbox: &Inbox,
    setup: &WorkerSetup,
    device: Device,
) -> Result<(ActorRef<ExecutorMessage>, Probed), SpawnErr> {
    let (sender, probed) = oneshot::channel();
    let executor =
        crate::daemon::spawn(inbox, Executor, (inbox.clone(), setup.clone(), device, sender)).await?;
    Ok((executor, probed.await.unwrap_or_default()))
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
    type Arguments = (Inbox, WorkerSetup, Device, oneshot::Sender<Probed>);

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        arguments: Self::Arguments,
    ) -> Result<ExecutorState, ActorProcessingErr> {
        let (inbox, setup, device, first_probes) = arguments;
        myself.send_interval(SAMPLE_PERIOD, || ExecutorMessage::Sample);
        let mut state = ExecutorState {
            myself,
            inbox,
            offers: setup.config.programs.iter().cloned().map(Offer::new).collect(),
            setup,
            device,
            workers: BTreeMap::new(),
            dying: BTreeSet::new(),
            deferred: BTreeMap::new(),
            spawned: 0,
            sampling: Arc::new(Semaphore::new(1)),
            first_probes: Some(first_probes),
        };
        state.probe();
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
                    state.end_worker(child, KILLED);
                } else if state.deferred.remove(&run).is_some() {
                    state.inbox.post(Event::WorkerDied { run, cause: KILLED.into() });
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
                        events.extend(worker.progress(run).filter(|_| result.is_err()));
                        worker.runs.remove(&run);
                        worker.last_used = Instant::now();
                        worker.is_spent |= matches!(result, Err(TaskError::Gpu(_)));
                    }
                    events.push(Event::Worker { run, message });
                    state.inbox.post_all(events, permit);
                }
            }
            ExecutorMessage::Exited { child, cause, stderr_tail } => {
                state.handle_exit(child, &cause, &stderr_tail)
            }
            ExecutorMessage::Sample => state.sample(),
        }
        Ok(())
    }
}

impl Worker {
    fn progress(&self, run: RunId) -> Option<Event> {
        self.child.take_record(run).map(|record| Event::Worker { run, message: FromWorker::AtRecord(record) })
    }
}

impl ExecutorState {
    fn sample(&mut self) {
        let has_expired = |_: &u64, worker: &mut Worker| {
            let idle_time =
                if self.device == Device::Cpu && worker.has_run { IDLE_TIME } else { SHORT_IDLE_TIME };
            let limit = if worker.has_greeted { idle_time } else { GREETING_TIME };
            worker.runs.is_empty() && (worker.is_spent || worker.last_used.elapsed() >= limit)
        };
        for (_, worker) in self.workers.extract_if(.., has_expired) {
            let offer = &mut self.offers[worker.program];
            if !offer.is_known() {
                offer.record_failure("it did not answer");
            }
        }
        self.probe();
        let Ok(permit) = self.sampling.clone().try_acquire_owned() else { return };
        let mut events = Vec::new();
        for worker in self.workers.values() {
            for &run in &worker.runs {
                events.extend(worker.progress(run));
                // A GPU's runs share their worker, so its memory is no one task's.
                let bytes = (self.device == Device::Cpu).then(|| worker.child.resident_bytes()).flatten();
                events.extend(bytes.map(|bytes| Event::WorkerMemory { run, bytes }));
            }
        }
        if !events.is_empty() {
            self.inbox.post_all(events, Some(permit));
        }
    }

    /// Starts the programs that have yet to say what they can run.
    fn probe(&mut self) {
        // A GPU's take turns, as a card may admit one process at a time. The one that stays comes last.
        for program in (0..self.offers.len()).rev() {
            let is_in_the_way = |worker: &Worker| {
                let is_busy = !worker.has_greeted || !worker.runs.is_empty();
                worker.program == program || (self.device != Device::Cpu && is_busy)
            };
            if self.offers[program].is_due()
                && !self.workers.values().any(is_in_the_way)
                && self.make_way(program)
            {
                self.offers[program].note_probed();
                if let Err(error) = self.spawn(program, Vec::new())
                    && !self.offers[program].is_known()
                {
                    self.offers[program].record_failure(&error.to_string());
                }
            }
        }
        if self.first_probes.is_some() {
            self.announce();
        }
    }

    /// Tells the node what the device can run, if every program has been probed.
    fn announce(&mut self) {
        let Some(mut greeting) = offers::merged(&self.offers) else { return };
        let gpus = greeting.gpus.len();
        if self.device == Device::Cpu && gpus == 0 && !greeting.capabilities.is_empty() && has_nvidia_card() {
            greeting.warnings.push(NO_DRIVER.into());
        }
        self.inbox.post(Event::Greeted { device: self.device, greeting });
        if let Some(sender) = self.first_probes.take() {
            let working = self.offers.iter().filter(|offer| !offer.capabilities().is_empty());
            drop(sender.send(Probed { gpus, working: working.map(|offer| offer.program.clone()).collect() }));
        }
    }

    /// Each new worker of a GPU takes its kernels' self-test, and may fare better or worse than the first.
    fn handle_greeting(&mut self, child: u64, greeting: Greeting) {
        let Some(worker) = self.workers.get_mut(&child) else { return };
        (worker.has_greeted, worker.last_used) = (true, Instant::now());
        let offer = &mut self.offers[worker.program];
        if self.device == Device::Cpu && offer.is_known() {
            return;
        }
        if !offer.capabilities().iter().all(|known| greeting.capabilities.contains(known)) {
            let cause = greeting.warnings.first().map_or("CUDA no longer finds it", String::as_str);
            for run in self.workers.remove(&child).into_iter().flat_map(|worker| worker.runs) {
                self.inbox
                    .post(Event::Worker { run, message: FromWorker::Finished(Err(TaskError::gpu(cause))) });
            }
            return;
        }
        worker.is_spent |= offers::is_gpu_taken(&greeting);
        let is_news = !offer.is_known() || greeting.capabilities.len() > offer.capabilities().len();
        offer.record(greeting);
        if is_news {
            self.announce();
        }
        self.probe();
    }

    fn handle_exit(&mut self, child: u64, cause: &str, stderr_tail: &str) {
        if let Some(worker) = self.workers.get(&child) {
            tracing::warn!(
                "a worker of the {} ended ({cause}); its last output was {stderr_tail:?}",
                self.device
            );
            let offer = &mut self.offers[worker.program];
            if !offer.is_known() {
                offer.record_failure(&format!("{cause}, {stderr_tail:?}"));
            }
            self.end_worker(child, cause);
        }
        self.dying.remove(&child);
        std::mem::take(&mut self.deferred).into_iter().for_each(|(run, order)| self.tell(run, order));
        self.probe();
    }

    /// Dropping the child kills it.
    fn remove(&mut self, child: u64) -> Option<Worker> {
        let worker = self.workers.remove(&child)?;
        self.dying.extend((self.device != Device::Cpu).then_some(child));
        Some(worker)
    }

    /// Ends a worker of another program whose jobs have ended, so that idle ones do not add up. On a GPU it ends all
    /// such, as a card may admit only one process. Returns whether a new one may start now.
    fn make_way(&mut self, program: usize) -> bool {
        let is_idle = |worker: &Worker| {
            worker.program != program
                && worker.has_greeted
                && worker.runs.is_empty()
                && worker.jobs.is_empty()
        };
        let idle = self.workers.iter().filter(|(_, worker)| is_idle(worker));
        let mut idle = Vec::from_iter(idle.map(|(&child, worker)| (worker.last_used, child)));
        idle.sort();
        idle.truncate(if self.device == Device::Cpu { 1 } else { usize::MAX });
        idle.into_iter().for_each(|(_, child)| drop(self.remove(child)));
        self.dying.is_empty()
    }

    fn spawn(&mut self, program: usize, gpus: Vec<u16>) -> std::io::Result<u64> {
        self.spawned += 1;
        let child =
            Child::spawn(&self.setup, &self.offers[program], self.device, self.spawned, self.myself.clone())?;
        self.workers.insert(
            self.spawned,
            Worker {
                child,
                program,
                runs: BTreeSet::new(),
                last_used: Instant::now(),
                jobs: BTreeSet::new(),
                gpus,
                is_spent: false,
                has_greeted: false,
                has_run: false,
            },
        );
        Ok(self.spawned)
    }

    fn child_of(&self, run: RunId) -> Option<u64> {
        self.workers.iter().find(|(_, worker)| worker.runs.contains(&run)).map(|(&child, _)| child)
    }

    /// On a GPU a program's runs share one worker, and so one CUDA context. On the CPU each has its own.
    /// There is none while the run must wait for another program's worker to end.
    fn free_child(&mut self, order: &Order) -> Result<Option<u64>, String> {
        let (workload, Attempt { job, gpus, .. }) = (&order.computation.workload, &order.attempt);
        let runs_it = |offer: &Offer| offer.capabilities().iter().any(|able| able.workload == *workload);
        let program =
            self.offers.iter().position(runs_it).ok_or_else(|| format!("no worker runs {workload:?}"))?;
        let is_free =
            |worker: &Worker| !worker.is_spent && (self.device != Device::Cpu || worker.runs.is_empty());
        let suits = |worker: &Worker| worker.program == program && worker.gpus == *gpus;
        let free = self.workers.iter().filter(|(_, worker)| is_free(worker) && suits(worker));
        if let Some((&child, _)) = free.min_by_key(|(_, worker)| !worker.jobs.contains(job)) {
            return Ok(Some(child));
        }
        self.make_way(program)
            .then(|| self.spawn(program, gpus.clone()))
            .transpose()
            .map_err(|error| format!("cannot start {}: {error}", self.offers[program].program.path.display()))
    }

    fn tell(&mut self, run: RunId, message: ToWorker) {
        let child = match &message {
            ToWorker::Start(order) => self.free_child(order),
            _ => Ok(self.child_of(run)),
        };
        match child.map(|child| self.workers.get_mut(&child?)) {
            Ok(Some(worker)) => {
                worker.runs.insert(run);
                worker.has_run = true;
                if let ToWorker::Start(order) = &message {
                    worker.jobs.insert(order.attempt.job);
                }
                worker.child.send(run, message);
            }
            Ok(None) if matches!(message, ToWorker::Start(_)) => drop(self.deferred.insert(run, message)),
            Ok(None) => {}
            Err(cause) => self.inbox.post(Event::WorkerDied { run, cause }),
        }
    }

    fn end_worker(&mut self, child: u64, cause: &str) {
        let Some(worker) = self.remove(child) else { return };
        for &run in &worker.runs {
            let death = Event::WorkerDied { run, cause: cause.into() };
            self.inbox.post_all(worker.progress(run).into_iter().chain([death]).collect(), None);
        }
    }
}
