//! The main loop of a worker: frames in on standard input, frames out on standard output.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mesh_protocols::pack::LinkReader;
use mesh_protocols::worker::{Device, FromWorker, Greeting, TaskError, ToWorker, WRITE_WINDOW, frame_len};
use mesh_protocols::{RunId, codec};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process, set_child_subreaper, setsid};
use rustix::time::{ClockId, clock_gettime};

use crate::pipe_host::{Outbox, PipeHost, lock};
use crate::workload::{MapperCache, Workload};

/// Keeps a temporary node's workers to the one workload that it is for, so that they need not look for the others' engines.
pub const ONLY_VARIABLE: &str = "MESH_ONLY_WORKLOAD";

/// Enough for the main loop to exit in the ordinary way.
const ORPHAN_TIME: Duration = Duration::from_millis(500);

/// Releases wait in a slot's inbox beside the answers to its run.
const RELEASE_WINDOW: usize = 8;

type Workloads = Arc<BTreeMap<String, Box<dyn Workload>>>;
/// Takes the node's data folder.
pub type NewLinkReader = fn(Option<PathBuf>) -> Box<dyn LinkReader>;
/// The run that a slot is busy with.
type Occupant = Arc<Mutex<Option<RunId>>>;

/// Serves until the daemon closes the pipe. The caller must then exit at once, which ends any running task.
/// `machine` begins the greeting, with what does not depend on the workloads. If it gives none, the greeting is empty.
pub fn serve(
    workloads: Vec<Box<dyn Workload>>,
    device: Device,
    machine: impl FnOnce() -> Option<Greeting>,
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
    outbox.send(&machine().map(|begun| greet(&workloads, device, begun)).unwrap_or_default());
    let served = serve_runs(workloads, device, data_folder, link_reader, &outbox);
    mesh_cleanup::kill_descendants_for_good();
    served
}

fn serve_runs(
    workloads: Vec<Box<dyn Workload>>,
    device: Device,
    data_folder: Option<PathBuf>,
    link_reader: NewLinkReader,
    outbox: &Outbox,
) -> io::Result<()> {
    let named = workloads.into_iter().map(|workload| (workload.name(), workload));
    let workloads: Workloads = Arc::new(named.collect());
    let mut slots: Vec<(Occupant, SyncSender<(RunId, ToWorker)>)> = Vec::new();
    let mut input = io::stdin().lock();
    while let Some((run, message)) = read_frame(&mut input)? {
        if let ToWorker::Release(_) = message {
            // A slot that is too busy to take it keeps a mapper a little longer.
            slots.iter().for_each(|(_, sender)| drop(sender.try_send((run, message.clone()))));
            continue;
        }
        let starts = matches!(message, ToWorker::Start(_));
        let wanted = if starts { None } else { Some(run) };
        let mut found = slots.iter().position(|(occupant, _)| *lock(occupant) == wanted);
        if starts && found.is_none() {
            let (sender, inbox) = sync_channel(WRITE_WINDOW + 2 + RELEASE_WINDOW);
            let (occupant, workloads) = (Occupant::default(), workloads.clone());
            let host = PipeHost::new(inbox, outbox.clone(), data_folder.clone(), link_reader);
            found = Some(slots.len());
            slots.push((occupant.clone(), sender));
            std::thread::Builder::new().spawn(move || serve_slot(&workloads, device, &occupant, host))?;
        }
        // Answers to the last writes of a finished run find no slot.
        if let Some((occupant, sender)) = found.map(|index| &slots[index]) {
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
    mesh_cleanup::kill_descendants_for_good();
    let _ = kill_process(getpid(), Signal::KILL);
}

fn greet(workloads: &[Box<dyn Workload>], device: Device, mut greeting: Greeting) -> Greeting {
    for workload in workloads.iter().filter(|workload| workload.is_installed()) {
        let capability = workload.capability();
        let tested = match device {
            Device::Cpu => Some(Ok(())),
            Device::Gpu(_) if greeting.gpus.is_empty() => continue,
            Device::Gpu(ordinal) => workload.test_gpu(ordinal),
        };
        match tested {
            None => {}
            Some(Ok(())) => greeting.capabilities.push(capability),
            Some(Err(cause)) => {
                greeting.warnings.push(format!("{} failed its self-test: {cause}", capability.workload))
            }
        }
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

fn serve_slot(workloads: &Workloads, device: Device, occupant: &Occupant, mut host: PipeHost) {
    let mut mappers = MapperCache::new(device);
    while let Ok((run, message)) = host.inbox.recv() {
        let order = match message {
            ToWorker::Start(order) => order,
            ToWorker::Release(job) => {
                mappers.release(job);
                continue;
            }
            _ => continue,
        };
        host.begin(run, &order);
        let (name, began) = (&order.computation.workload, (device != Device::Cpu).then(thread_time));
        let result = match workloads.get(name) {
            Some(workload) => mappers.run(workload.as_ref(), &order, &mut host),
            None => Err(TaskError::Node(format!("this worker has no workload {name:?}"))),
        };
        *lock(occupant) = None;
        began.inspect(|&began| host.send(FromWorker::HostTime(thread_time().saturating_sub(began))));
        host.send(FromWorker::Finished(result));
        host.released.drain(..).for_each(|job| mappers.release(job));
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
