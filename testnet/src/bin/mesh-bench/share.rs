//! The mesh's own share of a job's CPU time: on one running node with a stored pack, beside a bare worker.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use mesh_testnet::{Folder, Node, run_unlimited};
use mesh_workload::{Cli, Device, Workload, run_alone};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::table::Row;
use crate::{ONE_SLOT, bare, clock, faces, median};

const ROUNDS: usize = 7;

struct Job<'a> {
    cli: Cli,
    workload: Box<dyn Workload>,
    input: &'a Path,
    flags: &'a [&'a str],
    /// Added for a first job, which starts the worker's libraries and leaves none of the second's output stored.
    warming: &'a [&'a str],
}

pub fn of_faces(input: &Path) -> anyhow::Result<Vec<Row>> {
    let (cli, workload) = (mesh_faces::CLI, mesh_faces::workload());
    Job { cli, workload, input, flags: &[mesh_testnet::CASCADE], warming: &["--min-size", "300"] }.measure()
}

pub fn of_terrain(input: &Path) -> anyhow::Result<Vec<Row>> {
    let (cli, workload, flags) =
        (mesh_terrain::CLI, mesh_terrain::workload(), &["--radius", "10", "--layers", "dsm"]);
    Job { cli, workload, input, flags, warming: &["--cell", "4"] }.measure()
}

pub fn of_parse(craft: &Path) -> anyhow::Result<Vec<Row>> {
    let (input, grammar) = (&craft.join("craft.bench200.txt"), craft.join("latent/craft-sm5"));
    let (cli, workload, flags) =
        (mesh_parse::CLI, mesh_parse::workload(), &["--grammar", &grammar.to_string_lossy()]);
    Job { cli, workload, input, flags, warming: &["--max-words", "12"] }.measure()
}

impl Job<'_> {
    /// The round of the median ratio counts.
    fn measure(&self) -> anyhow::Result<Vec<Row>> {
        let files = if self.input.is_dir() { faces::files_of(self.input)? } else { vec![self.input.into()] };
        let cache = Folder::new();
        keep_freed_memory();
        self.round(&files, &cache)?;
        let round = |_| self.round(&files, &cache);
        let mut rounds = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
        let share = |([whole, _], bare): &([f64; 2], f64)| 100.0 * (1.0 - bare / whole);
        rounds.sort_by(|one, other| share(one).total_cmp(&share(other)));
        let outside = median(rounds.iter().map(|([whole, outside], _)| 100.0 * outside / whole).collect());
        let (name, least, most) = (self.cli.name, share(&rounds[0]), share(&rounds[ROUNDS - 1]));
        println!(
            "{name}: the mesh's share is {least:.1} to {most:.1}%; meshd and meshctl take {outside:.1}%"
        );
        let ([whole, _], bare) = rounds[ROUNDS / 2];
        Ok(vec![Row::of_share(format!("`{name}` from a stored pack"), whole, bare)])
    }

    /// The seconds of all the mesh's processes and of all but its worker, and then those of the bare worker.
    ///
    /// A shared machine's speed drifts by more than the share. So both workers run at once, in slices of one core.
    fn round(&self, files: &[PathBuf], cache: &Folder) -> anyhow::Result<([f64; 2], f64)> {
        let (job, mut chunks) = bare::load(&self.cli, self.flags, files.iter())?;
        // Another program's worker could end between the two readings, and take its time out of the second.
        let node = Node::start_with(|daemon| {
            daemon.args(ONE_SLOT).env(mesh_workload::ONLY_VARIABLE, self.cli.name)
        })?;
        let pack = format!("pack:{}", run_unlimited(node.ctl_command().arg("put").arg(self.input))?.text()?);
        let submit = |more: &[&str]| {
            let mut command = node.ctl_command();
            command.args(["submit", self.cli.name, &pack, "--device", "cpu"]).args(self.flags).args(more);
            let output = run_unlimited(command.env("XDG_CACHE_HOME", cache.path()))?;
            ensure!(matches!(output.code, Some(0 | 3)), "{output:?}");
            let workers = node.workers()?.into_iter().map(clock::seconds_of).sum::<Result<f64, _>>()?;
            let others = clock::seconds_of(node.pid()?)? + clock::ended_children_seconds()?;
            Ok([workers + others, others])
        };
        let before = submit(self.warming)?;
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        node.workers()?.into_iter().try_for_each(|worker| pin(worker, &core))?;
        std::thread::scope(|scope| {
            // This thread is the bare worker, as earlier rounds have warmed it.
            let (after, all_cores) =
                (scope.spawn(|| (submit(&[]), clock::thread_seconds())), sched_getaffinity(None)?);
            sched_setaffinity(None, &core)?;
            let began = clock::own_seconds()?;
            let outcome = run_alone(&*self.workload, &job, Device::Cpu, &mut chunks);
            let bare = clock::own_seconds()? - began;
            sched_setaffinity(None, &all_cores)?;
            outcome?;
            let (after, waiting) = after.join().map_err(|_| anyhow!("a thread panicked"))?;
            let (after, bare) = (after?, bare - waiting?);
            Ok(([0, 1].map(|part| after[part] - before[part]), bare))
        })
    }
}

fn pin(process: u32, core: &CpuSet) -> anyhow::Result<()> {
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        sched_setaffinity(Pid::from_raw(thread?.file_name().to_string_lossy().parse()?), core)?;
    }
    Ok(())
}

/// Page faults that a real worker is spared would count for the bare one, and hide some of the share.
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_MMAP_MAX, 0), (libc::M_TRIM_THRESHOLD, i32::MAX)] {
        // SAFETY: it only changes a setting of the allocator.
        unsafe { libc::mallopt(setting, value) };
    }
}
