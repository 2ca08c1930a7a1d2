//! What the executors are told of the worker programs.

use std::io;
use std::path::{Path, PathBuf};

use mesh_protocols::worker::WORK_FOLDER;
use rustix::process::Pid;

#[derive(Clone)]
pub struct WorkerConfig {
    /// Each is started once to say what it can run. It then waits briefly for a task.
    pub programs: Vec<WorkerProgram>,
    /// Removes a folder that users' programs have written to, if it is there.
    pub remove: fn(&Path) -> io::Result<()>,
    /// Kills a worker with all that it has started.
    pub kill_process_tree: fn(Pid),
}

#[derive(Clone)]
pub struct WorkerProgram {
    pub path: PathBuf,
    /// For the warning if it does not start. Tasks are routed by what it says itself.
    pub workloads: Vec<&'static str>,
}

/// The workers of one node.
#[derive(Clone)]
pub(crate) struct WorkerSetup {
    pub(super) config: WorkerConfig,
    pub(super) data_dir: PathBuf,
}

impl WorkerSetup {
    /// Clears away what the workers of the last start left.
    pub fn new(config: WorkerConfig, data_dir: &Path) -> io::Result<Self> {
        let setup = Self { config, data_dir: data_dir.canonicalize()? };
        setup.clear(&setup.data_dir.join(WORK_FOLDER));
        Ok(setup)
    }

    /// Ends a worker, and removes what it has left.
    pub(super) fn clean_up(&self, worker: Pid) {
        (self.config.kill_process_tree)(worker);
        self.clear(&self.data_dir.join(WORK_FOLDER).join(worker.as_raw_nonzero().to_string()));
    }

    fn clear(&self, folder: &Path) {
        if let Err(error) = (self.config.remove)(folder) {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
    }
}
