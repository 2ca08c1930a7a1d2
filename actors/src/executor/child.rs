//! One worker process and its standard streams.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use mesh_protocols::RunId;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::worker::{Device, FromWorker, ToWorker, frame, frame_len};
use ractor::ActorRef;
use rustix::process::{Pid, setpriority_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, ChildStdin, Command};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::offers::Offer;
use super::{ExecutorMessage, WorkerSetup};

const MAX_UNHANDLED_MESSAGES: usize = 8;
const STDERR_TAIL_BYTES: usize = 400;
const STDERR_TAIL_TIME: Duration = Duration::from_millis(200);
/// Workers give way to the daemon, so that a node with every core busy still answers its probes.
const NICENESS: i32 = 5;
/// Whatever lets a process into the mesh.
const SECRET_VARIABLES: [&str; 2] = ["MESH_JOIN", "MESH_TOKEN"];

/// Dropping it kills the worker and its programs. If the daemon dies, the worker sees its input close and does the same.
pub(super) struct Child {
    /// Bounded by the protocol: an order, one read and a window of writes for each run.
    input: mpsc::UnboundedSender<(RunId, ToWorker)>,
    id: Option<Pid>,
    records: Records,
    idle_bytes: Arc<OnceLock<u64>>,
    _keep_alive: oneshot::Sender<()>,
}

/// The record that each run has last entered, until the node is told. Telling it of each would cost too much.
#[derive(Clone, Default)]
struct Records(Arc<Mutex<BTreeMap<RunId, Option<u32>>>>);

impl Records {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<RunId, Option<u32>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Child {
    pub fn spawn(
        setup: &WorkerSetup,
        offer: &Offer,
        device: Device,
        number: u64,
        executor: ActorRef<ExecutorMessage>,
    ) -> io::Result<Self> {
        let mut command = Command::new(&offer.program.path);
        command.arg("--data-dir").arg(&setup.data_dir);
        if let Device::Gpu(ordinal) = device {
            command.arg("--gpu").arg(ordinal.to_string());
        } else {
            // Only a program's first greeting is used.
            command.args(offer.is_known().then_some("--quiet"));
            crate::user_namespace::enter_if_allowed(&mut command);
        }
        for variable in SECRET_VARIABLES {
            command.env_remove(variable);
        }
        // A socket carries chunks with fewer wake-ups than a pipe, and a user may enlarge only so many pipes.
        let (stdout, its_end) = std::os::unix::net::UnixStream::pair()?;
        stdout.set_nonblocking(true)?;
        let stdout = UnixStream::from_std(stdout)?;
        let mut process =
            command.stdin(Stdio::piped()).stdout(OwnedFd::from(its_end)).stderr(Stdio::piped()).spawn()?;
        let (Some(stdin), Some(stderr)) = (process.stdin.take(), process.stderr.take()) else {
            unreachable!("both were piped")
        };
        let id = process.id().and_then(|id| Pid::from_raw(id as i32));
        let _ = id.map(|id| setpriority_process(Some(id), NICENESS));
        let (records, idle_bytes) = (Records::default(), Arc::default());
        let mut listener = Listener {
            output: BufReader::new(stdout),
            number,
            executor,
            records: records.clone(),
            id,
            idle_bytes: Arc::clone(&idle_bytes),
        };
        let (input, queued) = mpsc::unbounded_channel();
        let (keep_alive, dropped) = oneshot::channel();
        tokio::spawn(write_input(stdin, queued));
        let stderr_tail = tokio::spawn(read_stderr_tail(stderr));
        let setup = setup.clone();
        tokio::spawn(async move {
            let garbled = tokio::select! {
                Err(error) = listener.listen() => Some(error).filter(|error| error.kind() == io::ErrorKind::InvalidData),
                _ = dropped => None,
            };
            // The session's id cannot have been reused, as its leader has not been waited for.
            if let Some(id) = id {
                drop(tokio::task::spawn_blocking(move || setup.clean_up(id)).await);
            }
            let cause = match (process.wait().await, garbled) {
                (_, Some(error)) | (Err(error), None) => error.to_string(),
                (Ok(status), None) => cause_of(status),
            };
            let stderr_tail = tokio::time::timeout(STDERR_TAIL_TIME, stderr_tail).await;
            let stderr_tail = stderr_tail.ok().and_then(Result::ok).unwrap_or_default();
            drop(listener.executor.cast(ExecutorMessage::Exited { child: number, cause, stderr_tail }));
        });
        Ok(Self { input, id, records, idle_bytes, _keep_alive: keep_alive })
    }

    /// Where the run is, if it has moved since the last call.
    pub fn take_record(&self, run: RunId) -> Option<Option<u32>> {
        self.records.lock().remove(&run)
    }

    /// Beyond what it had when it greeted, which is its libraries' and no task's.
    pub fn resident_bytes(&self) -> Option<u64> {
        Some(private_bytes(self.id?)?.saturating_sub(*self.idle_bytes.get()?))
    }

    pub fn send(&self, run: RunId, message: ToWorker) {
        // If the process has gone, its exit is on the way.
        drop(self.input.send((run, message)));
    }
}

/// Leaves out the pages of files, which workers share.
fn private_bytes(process: Pid) -> Option<u64> {
    let pages = procfs::process::Process::new(process.as_raw_nonzero().get()).ok()?.statm().ok()?;
    Some(pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

/// The cause may end up in a result, so it says nothing of the node, such as whether a core was dumped.
fn cause_of(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("signal {signal}"),
        None => format!("exit status {}", status.code().unwrap_or_default()),
    }
}

async fn write_input(
    mut stdin: ChildStdin,
    mut queued: mpsc::UnboundedReceiver<(RunId, ToWorker)>,
) -> io::Result<()> {
    while let Some(message) = queued.recv().await {
        stdin.write_all(&frame(&message)).await?;
    }
    Ok(())
}

async fn read_stderr_tail(mut stderr: ChildStderr) -> String {
    let (mut kept, mut buffer) = (Vec::new(), [0; 1024]);
    while let Ok(len @ 1..) = stderr.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..len]);
        kept.drain(..kept.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().into()
}

struct Listener {
    output: BufReader<UnixStream>,
    number: u64,
    executor: ActorRef<ExecutorMessage>,
    records: Records,
    id: Option<Pid>,
    idle_bytes: Arc<OnceLock<u64>>,
}

impl Listener {
    async fn listen(&mut self) -> io::Result<()> {
        let greeting = self.read_frame().await?;
        self.idle_bytes.get_or_init(|| self.id.and_then(private_bytes).unwrap_or(0));
        drop(self.executor.cast(ExecutorMessage::Greeted { child: self.number, greeting }));
        let permits = Arc::new(Semaphore::new(MAX_UNHANDLED_MESSAGES));
        loop {
            match self.read_frame().await? {
                (run, FromWorker::AtRecord(record)) => drop(self.records.lock().insert(run, record)),
                (run, message) => {
                    let permit = permits.clone().acquire_owned().await.ok();
                    drop(self.executor.cast(ExecutorMessage::Heard {
                        child: self.number,
                        run,
                        message,
                        permit,
                    }));
                }
            }
        }
    }

    async fn read_frame<T: Format>(&mut self) -> io::Result<T> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        let mut header = [0; 4];
        self.output.read_exact(&mut header).await?;
        let len = frame_len(header).ok_or_else(|| invalid("it sent a frame that is too long".into()))?;
        let mut body = Vec::with_capacity(len);
        if (&mut self.output).take(len as u64).read_to_end(&mut body).await? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        codec::decode(&body).map_err(|error| invalid(error.to_string()))
    }
}
