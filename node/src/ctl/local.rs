//! The temporary node of `submit --local`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use mesh_protocols::job::DeviceChoice;
use mesh_protocols::worker::Device;
use mesh_workload::ONLY_VARIABLE;

use super::client::Client;
use super::text::bytes;
use crate::api::Submission;
use crate::places;
use crate::workloads::worker_of;

const START_TIME: Duration = Duration::from_secs(300);
/// Enough for all that a node logs before it is ready.
const START_LOG_BYTES: usize = 16 << 10;

/// It stops, and deletes its folder, when its standard input closes. That holds even if `meshctl` is killed.
pub struct LocalNode {
    process: Child,
    folder: tempfile::TempDir,
    log: File,
}

impl LocalNode {
    pub fn start(workload: &str, slots: Option<u16>) -> anyhow::Result<(Self, Client)> {
        // /tmp may be small, and Landlock could not hide a data folder there.
        let parent =
            std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).unwrap_or("/var/tmp".into());
        let folder = tempfile::TempDir::with_prefix_in("meshd-", parent)
            .context("cannot make a temporary folder (set TMPDIR)")?;
        let log = tempfile::tempfile()?;
        let program = places::sibling_program("meshd")?;
        let process = Command::new(&program)
            .args(["--temporary", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", "--data-dir"])
            .arg(folder.path())
            .args(slots.map(|slots| format!("--slots={slots}")))
            .env_remove("MESH_JOIN")
            .env(ONLY_VARIABLE, workload)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {} (install it beside meshctl)", program.display()))?;
        let (mut node, started) = (Self { process, folder, log }, Instant::now());
        loop {
            if let Some(client) = Client::of_folder(node.folder.path())? {
                return Ok((node, client));
            }
            if node.process.try_wait()?.is_some() || started.elapsed() > START_TIME {
                // It watches its standard input only once it is ready.
                drop(node.process.kill());
                bail!("the temporary node did not start: {}", node.complaint().unwrap_or_default());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// In a mesh such a job waits for a node to join. Here none will.
    pub fn check_able(&self, client: &Client, job: &Submission) -> anyhow::Result<()> {
        let (workload, device, needs) = (&job.workload, job.device, &job.needs);
        let node = client.nodes()?.into_iter().next().context("the temporary node does not list itself")?;
        if needs.fit(node.slots.into(), node.memory_bytes, node.gpu_count) == 0
            || !needs.accepts(&node.labels)
        {
            let (request, memory) = (needs.flags().join(" "), bytes(node.memory_bytes));
            bail!(
                "this machine cannot meet the request {request}: it has {} slots, {memory}, {} GPUs and no labels",
                node.slots,
                node.gpu_count
            );
        }
        let abilities = node.workloads.into_iter();
        let devices: Vec<_> =
            abilities.filter(|ability| ability.name == *workload).map(|ability| ability.device).collect();
        let complaint = self.complaint().map(|line| format!(" ({line})")).unwrap_or_default();
        if devices.is_empty() {
            bail!(
                "this machine cannot run {workload}: install {}, with its libraries, beside meshd{complaint}",
                worker_of(workload)
            );
        }
        if device == DeviceChoice::Gpu && devices == [Device::Cpu.to_string()] {
            bail!("this machine has no working NVIDIA GPU: use --device auto or cpu{complaint}");
        }
        Ok(())
    }

    fn complaint(&self) -> Option<String> {
        let mut log = vec![0; START_LOG_BYTES];
        let len = self.log.read_at(&mut log, 0).ok()?;
        String::from_utf8_lossy(&log[..len])
            .lines()
            .rfind(|line| !line.contains("is ready at"))
            .map(Into::into)
    }
}

impl Drop for LocalNode {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        drop(self.process.wait());
    }
}
