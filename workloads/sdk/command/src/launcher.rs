//! Starts one job's programs on one worker.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mesh_protocols::PackId;
use mesh_workload::{Attempt, AttemptReport, Host, TaskError, node_fault};
use rustix::io::Errno;

use crate::environment::{Installed, Trouble};
use crate::oom::Kills;
use crate::sandbox::Sandbox;
use crate::shipped::{Shipped, work_place};
use crate::{Folder, Process, Setup, os_text};

/// These say where the node's programs and libraries are. Of the rest of the daemon's environment, only `HOME` is passed on.
const INHERITED: [&str; 12] = [
    "CONDA_PREFIX",
    "CUDA_DEVICE_ORDER",
    "JAVA_HOME",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "PYTHONPATH",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
];
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const GPU_LIST: &str = "CUDA_VISIBLE_DEVICES";

pub enum Input {
    Nothing,
    File(File),
    /// Through [`Process::feed`].
    Fed,
}

pub struct Launcher {
    pub folder: Folder,
    env: BTreeMap<OsString, OsString>,
    memory_bytes: Option<u64>,
    sandbox: Sandbox,
    _shipped: Option<Shipped>,
    /// The error is why this node cannot have it.
    installed: Result<Option<Installed>, String>,
    /// Stands in for the work folder where there is no node.
    _stand_in: Option<tempfile::TempDir>,
}

impl Launcher {
    /// Fetches the shipped files and the environment, unless another worker of the node has.
    pub fn new(files: Option<PackId>, setup: &Setup, host: &mut dyn Host) -> Result<Self, TaskError> {
        let fault = node_fault("make the task's folder");
        let (bounds, stand_in) = work_place(host).map_err(&fault)?;
        let shipped =
            files.map(|pack| Shipped::fetch(&bounds.read_only, pack, &setup.aliases, host)).transpose()?;
        let installed =
            match setup.environment.map(|pack| Installed::fetch(&bounds.read_only, pack, host)).transpose() {
                Ok(installed) => Ok(installed),
                Err(Trouble::Unfit(cause)) => Err(cause),
                Err(Trouble::Task(error)) => return Err(error),
            };
        let links = shipped.as_ref().map(Shipped::links).transpose().map_err(&fault)?.unwrap_or_default();
        let folder = Folder::new(&bounds.own, links).map_err(&fault)?;

        let attempt = host.attempt();
        let sandbox =
            Sandbox::new(stand_in.is_none().then_some(bounds)).map_err(node_fault("confine the task"))?;
        let env = environment(setup, &attempt, &folder, shipped.as_ref(), installed.iter().flatten().next());
        Ok(Self {
            folder,
            env,
            memory_bytes: attempt.memory_bytes,
            sandbox,
            _shipped: shipped,
            installed,
            _stand_in: stand_in,
        })
    }

    /// The task's own, as `CUDA_VISIBLE_DEVICES` lists them.
    pub fn gpus(&self) -> String {
        self.env.get(OsStr::new(GPU_LIST)).map(|list| list.to_string_lossy().into()).unwrap_or_default()
    }

    /// Call before each command, or each set of commands that share the folder.
    pub fn clean(&mut self) -> Result<(), TaskError> {
        self.sandbox.refresh().map_err(node_fault("confine the task"))?;
        self.folder.clean().map_err(node_fault("clean the task's folder"))
    }

    /// Runs scripts. Users write bash, of which other shells silently misread some, such as `&>`.
    pub fn shell(&self) -> &'static str {
        if self.find(OsStr::new("bash")).is_some() { "bash" } else { "sh" }
    }

    /// A bare name is looked for among the shipped files, then on `PATH`. An error is the command's failure, in words.
    pub fn start(
        &self,
        words: &[OsString],
        env: &[(OsString, OsString)],
        input: Input,
    ) -> Result<Process, String> {
        self.installed.as_ref().map_err(|cause| format!("{}: {cause}", AttemptReport::UNFIT))?;
        let (name, arguments) = words.split_first().ok_or("the command is empty")?;
        let program = self
            .find(name)
            .ok_or_else(|| format!("{name:?} was not found: install it, or ship it with --file"))?;
        let spawn = |mut command: Command| {
            let stdin = match &input {
                Input::Nothing => Stdio::null(),
                Input::File(file) => file.try_clone()?.into(),
                Input::Fed => Stdio::piped(),
            };
            command
                .args(arguments)
                .env_clear()
                .envs(self.sandbox.home().map(|home| ("HOME", home)))
                .envs(&self.env)
                .envs(env.iter().map(|(name, value)| (name, value)));
            command.current_dir(&self.folder.current).process_group(0);
            command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
            self.sandbox.spawn(command)
        };
        let mut command = Command::new(&program);
        command.arg0(name);
        let kills = Kills::so_far();
        let child = spawn(command).or_else(|error| {
            // As shells do, for a script with no #! line.
            if error.raw_os_error() != Some(Errno::NOEXEC.raw_os_error()) {
                return Err(error);
            }
            let mut shell = Command::new(self.find(self.shell().as_ref()).unwrap_or("/bin/sh".into()));
            shell.arg(&program);
            spawn(shell)
        });
        child
            .and_then(|child| Process::new(child, self.memory_bytes, kills))
            .map_err(|error| explain(name, &program, &error))
    }

    /// Given a bare name, the standard library would fork to search.
    fn find(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Some(self.folder.current.join(name)).filter(|path| path.exists());
        }
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let folders = std::env::split_paths(self.env.get(OsStr::new("PATH"))?);
        folders.map(|folder| self.folder.current.join(folder).join(name)).find(is_program)
    }
}

fn explain(name: &OsStr, program: &Path, error: &io::Error) -> String {
    let mut start = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(256).read_to_end(&mut start));
    let line = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next().unwrap_or_default());
    match line.strip_prefix("#!").filter(|_| error.kind() == io::ErrorKind::NotFound) {
        Some(line) if line.ends_with('\r') => {
            format!("{name:?} has Windows line ends: save it with LF, as dos2unix does")
        }
        Some(line) => format!("{name:?} needs {:?}, which was not found", line.trim()),
        None => format!("{name:?} could not be started: {error}"),
    }
}

fn environment(
    setup: &Setup,
    attempt: &Attempt,
    folder: &Folder,
    shipped: Option<&Shipped>,
    installed: Option<&Installed>,
) -> BTreeMap<OsString, OsString> {
    let mut env = BTreeMap::<OsString, OsString>::from([("PATH".into(), USUAL_PATH.into())]);
    env.extend(INHERITED.iter().filter_map(|&name| Some((name.into(), std::env::var_os(name)?))));
    installed.inspect(|installed| installed.set_variables(&mut env));
    // Ordinals count within the GPUs that the daemon was given.
    let visible = std::env::var(GPU_LIST).unwrap_or_default();
    let gpu_name = |&ordinal: &u16| {
        let listed = visible.split(',').nth(ordinal.into()).filter(|name| !name.is_empty());
        listed.map_or(ordinal.to_string(), Into::into)
    };
    let own: [(&str, OsString); 7] = [
        ("MESH_JOB", attempt.job.to_string().into()),
        ("MESH_NODE", attempt.node.to_string().into()),
        ("MESH_OUT", folder.out.clone().into()),
        ("TMPDIR", folder.temporary.clone().into()),
        ("MESH_CORES", attempt.cores.max(1).to_string().into()),
        ("OMP_NUM_THREADS", attempt.cores.max(1).to_string().into()),
        (GPU_LIST, attempt.gpus.iter().map(gpu_name).collect::<Vec<_>>().join(",").into()),
    ];
    env.extend(own.map(|(name, value)| (name.into(), value)));
    env.extend(setup.env.iter().map(|(name, value)| (os_text(name).into(), os_text(value).into())));
    installed.inspect(|installed| installed.lead_search_paths(&mut env));
    if let (Some(shipped), Some(path)) = (shipped, env.get_mut(OsStr::new("PATH"))) {
        *path = [shipped.folder.as_os_str(), path].join(OsStr::new(":"));
    }
    env
}
