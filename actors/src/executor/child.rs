//! One `mesh-worker` process and its pipes.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mesh_protocols::RunId;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::worker::{Death, Device, FromWorker, ToWorker, frame, frame_len};
use ractor::ActorRef;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::ExecutorMessage;

const MAX_UNHANDLED_MESSAGES: usize = 8;
const LAST_WORDS_BYTES: usize = 400;
const LAST_WORDS_TIME: Duration = Duration::from_millis(200);
/// Whatever lets a process into the mesh.
const SECRET_VARIABLES: [&str; 2] = ["MESH_JOIN", "MESH_TOKEN"];

/// Dropping it kills the process group. If the daemon dies, the worker sees its input close and exits.
pub(super) struct Child {
    /// Bounded by the protocol: an order, one read and a window of writes for each run.
    input: mpsc::UnboundedSender<(RunId, ToWorker)>,
    _keep_alive: oneshot::Sender<()>,
}

impl Child {
    pub fn spawn(
        program: &Path,
        device: Device,
        number: u64,
        executor: ActorRef<ExecutorMessage>,
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        if let Device::Gpu(ordinal) = device {
            command.arg("--gpu").arg(ordinal.to_string());
        } else if number == 1 {
            // Only the first worker's greeting is used.
            command.arg("--find-gpus");
        }
        for variable in SECRET_VARIABLES {
            command.env_remove(variable);
        }
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three were piped")
        };
        let (input, queued) = mpsc::unbounded_channel();
        let (keep_alive, dropped) = oneshot::channel();
        tokio::spawn(write_input(stdin, queued));
        let last_words = tokio::spawn(read_last_words(stderr));
        tokio::spawn(async move {
            let mut listener =
                Listener { output: BufReader::new(stdout), number, executor, records: BTreeMap::new() };
            let garbled = tokio::select! {
                Err(error) = listener.listen() => Some(error).filter(|error| error.kind() == io::ErrorKind::InvalidData),
                _ = dropped => None,
            };
            // The group's id cannot have been reused, as its leader has not been waited for.
            if let Some(group) = process.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            let death = match (process.wait().await, garbled) {
                (_, Some(error)) | (Err(error), None) => {
                    Death { cause: error.to_string(), from_outside: true }
                }
                (Ok(status), None) => death_of(status),
            };
            let last_words = tokio::time::timeout(LAST_WORDS_TIME, last_words).await;
            listener.report_exit(death, last_words.ok().and_then(Result::ok).unwrap_or_default());
        });
        Ok(Self { input, _keep_alive: keep_alive })
    }

    pub fn send(&self, run: RunId, message: ToWorker) {
        // If the process has gone, its exit is on the way.
        drop(self.input.send((run, message)));
    }
}

/// The cause may end up in a result, so it says nothing of the node, such as whether a core was dumped.
fn death_of(status: ExitStatus) -> Death {
    match status.signal() {
        Some(signal) => {
            let from_outside = [Signal::KILL, Signal::TERM].map(Signal::as_raw).contains(&signal);
            Death { cause: format!("signal {signal}"), from_outside }
        }
        None => {
            Death { cause: format!("exit status {}", status.code().unwrap_or_default()), from_outside: false }
        }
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

async fn read_last_words(mut stderr: ChildStderr) -> String {
    let (mut kept, mut buffer) = (Vec::new(), [0; 1024]);
    while let Ok(len @ 1..) = stderr.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..len]);
        kept.drain(..kept.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().into()
}

struct Listener {
    output: BufReader<ChildStdout>,
    number: u64,
    executor: ActorRef<ExecutorMessage>,
    /// Where each run is. That matters only if the worker dies, so the node is not told before.
    records: BTreeMap<RunId, Option<u32>>,
}

impl Listener {
    async fn listen(&mut self) -> io::Result<()> {
        let greeting = self.read_frame().await?;
        drop(self.executor.cast(ExecutorMessage::Greeted(greeting)));
        let permits = Arc::new(Semaphore::new(MAX_UNHANDLED_MESSAGES));
        loop {
            match self.read_frame().await? {
                (run, FromWorker::AtRecord(record)) => drop(self.records.insert(run, record)),
                (run, message) => {
                    if matches!(message, FromWorker::Finished(_)) {
                        self.records.remove(&run);
                    }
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
        let mut body =
            vec![0; frame_len(header).ok_or_else(|| invalid("it sent a frame that is too long".into()))?];
        self.output.read_exact(&mut body).await?;
        codec::decode(&body).map_err(|error| invalid(error.to_string()))
    }

    fn report_exit(self, death: Death, last_words: String) {
        let child = self.number;
        for (run, record) in self.records {
            drop(self.executor.cast(ExecutorMessage::Heard {
                child,
                run,
                message: FromWorker::AtRecord(record),
                permit: None,
            }));
        }
        drop(self.executor.cast(ExecutorMessage::Exited { child, death, last_words }));
    }
}
