//! The main loop of `mesh-worker`: frames in on standard input, frames out on standard output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::message::Condemned;
use mesh_protocols::pack::{Link, LinkReader};
use mesh_protocols::worker::{
    Attempt, Device, FromWorker, Greeting, TaskError, ToWorker, Trial, WRITE_WINDOW, frame, frame_len,
};
use mesh_protocols::{Chunk, ChunkId, ChunkSink, ChunkSource, DataError, JobId, RunId};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process, set_child_subreaper, setsid};
use rustix::time::{ClockId, clock_gettime};

use crate::workload::{Host, Lane, Workload};

/// Neighbouring tasks and records share chunks, so a lane keeps its last few.
const RECENT_CHUNKS: usize = 4;
/// Enough for the main loop to exit in the ordinary way.
const ORPHAN_TIME: Duration = Duration::from_millis(500);

/// Releases wait in a lane's inbox beside the answers to its run.
const RELEASE_WINDOW: usize = 8;

type Workloads = Arc<[Box<dyn Workload>]>;
/// Takes the node's data folder.
pub type NewLinkReader = fn(Option<PathBuf>) -> Box<dyn LinkReader>;
/// The run that a lane is busy with.
type Occupant = Arc<Mutex<Option<RunId>>>;

/// Serves until the daemon closes the pipe. The caller must then exit at once, which ends any running task.
/// Looking for GPUs starts their driver, so a CPU's worker does it only if asked.
pub fn serve(
    workloads: Vec<Box<dyn Workload>>,
    device: Device,
    finds_gpus: bool,
    data_folder: Option<PathBuf>,
    link_reader: NewLinkReader,
) -> io::Result<()> {
    // Each program gets a process group of its own, so it is by their session that all are found and ended. Started
    // by hand from a shell, a worker cannot have one.
    let _ = setsid();
    // Those that leave the session stay its descendants.
    set_child_subreaper(Some(getpid()))?;
    let outbox = Outbox::take_stdout()?;
    std::thread::Builder::new().spawn(die_with_daemon)?;
    outbox.send(&greet(&workloads, device, finds_gpus || device != Device::Cpu));
    let served = serve_runs(workloads, device, data_folder, link_reader, &outbox);
    mesh_sweep::kill_offspring_for_good();
    served
}

fn serve_runs(
    workloads: Vec<Box<dyn Workload>>,
    device: Device,
    data_folder: Option<PathBuf>,
    link_reader: NewLinkReader,
    outbox: &Outbox,
) -> io::Result<()> {
    let workloads: Workloads = workloads.into();
    let mut lanes: Vec<(Occupant, SyncSender<(RunId, ToWorker)>)> = Vec::new();
    let mut input = io::stdin().lock();
    while let Some((run, message)) = read_frame(&mut input)? {
        if let ToWorker::Release(_) = message {
            // A lane that is too busy to take it keeps a mapper a little longer.
            lanes.iter().for_each(|(_, sender)| drop(sender.try_send((run, message.clone()))));
            continue;
        }
        let starts = matches!(message, ToWorker::Start(_));
        let wanted = if starts { None } else { Some(run) };
        let mut found = lanes.iter().position(|(occupant, _)| *lock(occupant) == wanted);
        if starts && found.is_none() {
            let (sender, inbox) = sync_channel(WRITE_WINDOW + 2 + RELEASE_WINDOW);
            let (occupant, workloads) = (Occupant::default(), workloads.clone());
            let host = PipeHost::new(inbox, outbox.clone(), data_folder.clone(), link_reader);
            found = Some(lanes.len());
            lanes.push((occupant.clone(), sender));
            std::thread::Builder::new().spawn(move || serve_lane(&workloads, device, &occupant, host))?;
        }
        // Answers to the last writes of a finished run find no lane.
        if let Some((occupant, sender)) = found.map(|index| &lanes[index]) {
            if starts {
                *lock(occupant) = Some(run);
            }
            sender.send((run, message)).map_err(|_| io::Error::other("a task's thread has ended"))?;
        }
    }
    Ok(())
}

/// The main loop may be stuck, as in a GPU's driver, and so miss the end of its input.
fn die_with_daemon() {
    let input = io::stdin();
    // Asking for no event leaves only the hang-up.
    while poll(&mut [PollFd::new(&input, PollFlags::empty())], None).is_err() {}
    std::thread::sleep(ORPHAN_TIME);
    mesh_sweep::kill_offspring_for_good();
    let _ = kill_process(getpid(), Signal::KILL);
}

fn greet(workloads: &[Box<dyn Workload>], device: Device, finds_gpus: bool) -> Greeting {
    let mut greeting = Greeting::default();
    for workload in workloads.iter().filter(|workload| workload.is_installed()) {
        let (capability, gpus) =
            (workload.capability(), if finds_gpus { workload.gpus() } else { Vec::new() });
        let tested = match device {
            Device::Cpu => Some(Ok(())),
            Device::Gpu(_) if gpus.is_empty() => continue,
            Device::Gpu(ordinal) => workload.test_gpu(ordinal),
        };
        match tested {
            None => {}
            Some(Ok(())) => greeting.capabilities.push(capability),
            Some(Err(cause)) => {
                greeting.warnings.push(format!("{} failed its self-test: {cause}", capability.workload))
            }
        }
        greeting.gpus = std::cmp::max_by_key(greeting.gpus, gpus, Vec::len);
    }
    greeting
}

fn read_frame(input: &mut impl Read) -> io::Result<Option<(RunId, ToWorker)>> {
    let mut header = [0; 4];
    match input.read_exact(&mut header) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let len = frame_len(header).ok_or_else(|| io::Error::other("a frame is too long"))?;
    let mut body = Vec::with_capacity(len);
    input.take(len as u64).read_to_end(&mut body)?;
    codec::decode(&body).map(Some).map_err(io::Error::other)
}

fn serve_lane(workloads: &[Box<dyn Workload>], device: Device, occupant: &Occupant, mut host: PipeHost) {
    let mut lane = Lane::new(device);
    while let Ok((run, message)) = host.inbox.recv() {
        let order = match message {
            ToWorker::Start(order) => order,
            ToWorker::Release(job) => {
                lane.release(job);
                continue;
            }
            _ => continue,
        };
        (host.run, host.unanswered_writes) = (run, 0);
        (host.condemned, host.attempt) = (order.condemned.clone(), order.attempt.clone());
        let (name, began) = (&order.computation.workload, (device != Device::Cpu).then(thread_time));
        let result = match workloads.iter().find(|workload| workload.capability().workload == *name) {
            Some(workload) => lane.run(workload.as_ref(), &order, &mut host),
            None => Err(TaskError::Node(format!("this mesh-worker has no workload {name:?}"))),
        };
        *lock(occupant) = None;
        began.inspect(|&began| host.send(FromWorker::HostTime(thread_time().saturating_sub(began))));
        host.send(FromWorker::Finished(result));
        host.released.drain(..).for_each(|job| lane.release(job));
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone)]
struct Outbox(Arc<Mutex<File>>);

impl Outbox {
    /// Libraries print, so the pipe moves to a private descriptor and standard output joins standard error.
    fn take_stdout() -> io::Result<Self> {
        let pipe = rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self(Arc::new(Mutex::new(pipe.into()))))
    }

    fn send<T: Format>(&self, message: &T) {
        // A failed write means that the daemon is gone, which the main loop learns from its own pipe.
        let _ = lock(&self.0).write_all(&frame(message));
    }
}

struct PipeHost {
    run: RunId,
    inbox: Receiver<(RunId, ToWorker)>,
    outbox: Outbox,
    condemned: Condemned,
    unanswered_writes: usize,
    recent: VecDeque<(ChunkId, Bytes)>,
    attempt: Attempt,
    data_folder: Option<PathBuf>,
    links: Box<dyn LinkReader>,
    /// The jobs that have ended during this run.
    released: Vec<JobId>,
}

impl PipeHost {
    fn new(
        inbox: Receiver<(RunId, ToWorker)>,
        outbox: Outbox,
        data_folder: Option<PathBuf>,
        link_reader: NewLinkReader,
    ) -> Self {
        let (condemned, recent, attempt, released) = Default::default();
        Self {
            run: RunId(0),
            inbox,
            outbox,
            condemned,
            unanswered_writes: 0,
            recent,
            attempt,
            links: link_reader(data_folder.clone()),
            data_folder,
            released,
        }
    }

    fn send(&self, message: FromWorker) {
        self.outbox.send(&(self.run, message));
    }

    /// Takes one answer, which is a chunk's bytes or the end of a write.
    fn receive(&mut self) -> Result<Option<Bytes>, DataError> {
        let (run, answer) =
            self.inbox.recv().map_err(|_| DataError::Unavailable("the daemon has gone".into()))?;
        match answer {
            ToWorker::Release(job) => {
                self.released.push(job);
                Ok(None)
            }
            _ if run != self.run => Ok(None),
            ToWorker::Chunk(bytes) => Ok(Some(bytes)),
            ToWorker::Refused(TaskError::Missing(id)) => Err(DataError::Missing(id)),
            ToWorker::Refused(error) => Err(DataError::Unavailable(error.to_string())),
            ToWorker::Written | ToWorker::Start(_) => {
                self.unanswered_writes = self.unanswered_writes.saturating_sub(1);
                Ok(None)
            }
        }
    }
}

impl ChunkSource for PipeHost {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        let known = self.recent.iter().position(|(known, _)| *known == id);
        let mut bytes = known.and_then(|index| self.recent.remove(index)).map(|(_, bytes)| bytes);
        if bytes.is_none() {
            self.send(FromWorker::Read(id));
        }
        loop {
            if let Some(bytes) = bytes {
                self.recent.truncate(RECENT_CHUNKS - 1);
                self.recent.push_front((id, bytes.clone()));
                return Ok(bytes);
            }
            bytes = self.receive()?;
        }
    }

    fn read_link(&mut self, link: &Link) -> Result<Bytes, DataError> {
        let read = self.links.read(link);
        if let Err(DataError::Unavailable(_)) = read {
            // No record is to blame for a missing mount or key.
            self.leave_records();
        }
        read
    }

    fn foresee(&mut self, links: Vec<Link>) {
        self.links.foresee(links);
    }
}

impl ChunkSink for PipeHost {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        while self.unanswered_writes >= WRITE_WINDOW {
            self.receive()?;
        }
        self.unanswered_writes += 1;
        self.send(FromWorker::Write(chunk));
        Ok(())
    }
}

impl Host for PipeHost {
    fn note(&mut self, line: &str) {
        self.send(FromWorker::Note(line.into()));
    }

    fn enter_record(&mut self, position: u32) -> Result<(), String> {
        if let Some(error) = self.condemned.get(&position) {
            return Err(error.clone());
        }
        self.send(FromWorker::AtRecord(Some(position)));
        Ok(())
    }

    fn leave_records(&mut self) {
        self.send(FromWorker::AtRecord(None));
    }

    fn attempt(&self) -> Attempt {
        self.attempt.clone()
    }

    fn data_folder(&self) -> Option<&Path> {
        self.data_folder.as_deref()
    }

    fn say(&mut self, lines: Vec<String>) {
        self.send(FromWorker::Said(lines));
    }

    fn report_memory(&mut self, bytes: u64) {
        self.send(FromWorker::Memory(bytes));
    }

    fn report_trial(&mut self, trial: Trial) {
        self.send(FromWorker::Tried(trial));
    }
}
