//! The mesh's own share of a job's CPU time: on one running node with a stored pack, beside a bare worker.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use mesh_testnet::{Folder, Node, run_unlimited};
use mesh_workload::{Device, Front, Workload, run_alone};

use crate::table::Row;
use crate::{ONE_SLOT, bare, clock, faces, median};

const ROUNDS: usize = 7;

struct Job<'a> {
    front: Front,
    workload: Box<dyn Workload>,
    input: &'a Path,
    flags: &'a [&'a str],
    /// Added for a first job, which starts the worker's libraries and leaves none of the second's output stored.
    warming: &'a [&'a str],
}

pub fn of_faces(input: &Path) -> anyhow::Result<Vec<Row>> {
    let (front, workload) = (mesh_faces::FRONT, mesh_faces::workload());
    Job { front, workload, input, flags: &[], warming: &["--min-size", "300"] }.measure()
}

pub fn of_terrain(input: &Path) -> anyhow::Result<Vec<Row>> {
    let (front, workload, flags) =
        (mesh_terrain::FRONT, mesh_terrain::workload(), &["--radius", "10", "--layers", "dsm"]);
    Job { front, workload, input, flags, warming: &["--cell", "4"] }.measure()
}

pub fn of_parse(craft: &Path) -> anyhow::Result<Vec<Row>> {
    let (input, grammar) = (&craft.join("craft.bench200.txt"), craft.join("latent/craft-sm5"));
    let (front, workload, flags) =
        (mesh_parse::FRONT, mesh_parse::workload(), &["--grammar", &grammar.to_string_lossy()]);
    Job { front, workload, input, flags, warming: &["--max-words", "12"] }.measure()
}

impl Job<'_> {
    /// The two take turns, and the round of the median ratio counts.
    fn measure(&self) -> anyhow::Result<Vec<Row>> {
        let files = if self.input.is_dir() { faces::files_of(self.input)? } else { vec![self.input.into()] };
        let cache = Folder::new();
        self.bare_seconds(&files)?;
        let round = |_| Ok((self.mesh_seconds(&cache)?, self.bare_seconds(&files)?));
        let mut rounds = (0..ROUNDS).map(round).collect::<anyhow::Result<Vec<_>>>()?;
        let share = |([whole, _], bare): &([f64; 2], f64)| 100.0 * (1.0 - bare / whole);
        rounds.sort_by(|one, other| share(one).total_cmp(&share(other)));
        let outside = median(rounds.iter().map(|([whole, outside], _)| 100.0 * outside / whole).collect());
        let (name, least, most) = (self.front.name, share(&rounds[0]), share(&rounds[ROUNDS - 1]));
        println!(
            "{name}: the mesh's share is {least:.1} to {most:.1}%; meshd and meshctl take {outside:.1}%"
        );
        let ([whole, _], bare) = rounds[ROUNDS / 2];
        Ok(vec![Row::of_share(format!("`{name}` from a stored pack"), whole, bare)])
    }

    fn bare_seconds(&self, files: &[PathBuf]) -> anyhow::Result<f64> {
        let (job, mut chunks) = bare::load(&self.front, self.flags, files.iter())?;
        let before = clock::own_seconds()?;
        run_alone(&*self.workload, &job, Device::Cpu, &mut chunks)?;
        Ok(clock::own_seconds()? - before)
    }

    /// Of all processes, and of all but the worker.
    fn mesh_seconds(&self, cache: &Folder) -> anyhow::Result<[f64; 2]> {
        let node = Node::start(ONE_SLOT)?;
        let pack = format!("pack:{}", run_unlimited(node.ctl_command().arg("put").arg(self.input))?.text()?);
        let submit = |more: &[&str]| {
            let mut command = node.ctl_command();
            command.args(["submit", self.front.name, &pack, "--device", "cpu"]).args(self.flags).args(more);
            let output = run_unlimited(command.env("XDG_CACHE_HOME", cache.path()))?;
            ensure!(matches!(output.code, Some(0 | 3)), "{output:?}");
            let workers = node.workers()?.into_iter().map(clock::seconds_of).sum::<Result<f64, _>>()?;
            let others = clock::seconds_of(node.pid()?)? + clock::ended_children_seconds()?;
            Ok([workers + others, others])
        };
        let (before, after) = (submit(self.warming)?, submit(&[])?);
        Ok([0, 1].map(|part| after[part] - before[part]))
    }
}
