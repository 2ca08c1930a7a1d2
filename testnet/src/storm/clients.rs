//! The clients of a storm. Each command goes to any node, up or not, and what it acknowledges is noted.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rand::RngExt;

use super::Rng;
use crate::{Folder, Node, THOROUGH, noise, pause, picture, program, run};

const PAUSE: Duration = Duration::from_millis(200);
/// A job is left to itself after this many looks, so that several may overlap.
const LOOKS: usize = 15;
const PICTURES_PER_JOB: u32 = 60;
/// However slow the machine, a storm has this many puts and jobs to audit.
const MIN_ACKNOWLEDGED: usize = 3;

pub(super) struct Put {
    pub number: u32,
    pub id: String,
    pub is_removed: bool,
}

pub(super) struct Job {
    pub number: u32,
    pub id: String,
}

pub(super) fn name(number: u32) -> String {
    format!("pack-{number}")
}

/// From bytes to several chunks. Packs share their second file, so collecting one must spare the others' chunks.
pub(super) fn files(number: u32) -> Folder {
    let folder = Folder::of_noise(number, 100 << (number % 16));
    folder.add("shared", noise(u32::MAX - number % 3, 300_000));
    folder
}

/// Half of them were in the job before, so the result cache is in play.
pub(super) fn pictures(number: u32) -> Folder {
    let (folder, first) = (Folder::new(), number * PICTURES_PER_JOB / 2);
    (first..first + PICTURES_PER_JOB)
        .for_each(|seed| folder.add(format!("{seed:07}.pgm"), picture(seed, 200)));
    folder
}

pub(super) struct Clients {
    data_dirs: Vec<PathBuf>,
    refusals: AtomicUsize,
}

impl Clients {
    pub fn new(nodes: &[Node]) -> Self {
        Self { data_dirs: nodes.iter().map(Node::data_dir).collect(), refusals: AtomicUsize::new(0) }
    }

    pub fn refusals(&self) -> usize {
        self.refusals.load(Ordering::Relaxed)
    }

    pub fn put_until(&self, is_over: &AtomicBool, mut rng: Rng) -> anyhow::Result<Vec<Put>> {
        let mut puts = Vec::<Put>::new();
        for number in rounds(is_over) {
            if puts.len() >= MIN_ACKNOWLEDGED && is_over.load(Ordering::Relaxed) {
                break;
            }
            let id = self.ask(&mut rng, &["put", files(number).path(), "--name", &name(number)])?;
            puts.extend(id.map(|id| Put { number, id, is_removed: false }));
            let kept = rng.random_range(0..=4 * puts.len());
            if puts.get(kept).is_some_and(|put| !put.is_removed) {
                match self.ask(&mut rng, &["rm", &name(puts[kept].number)])? {
                    Some(_) => puts[kept].is_removed = true,
                    // It may or may not have been removed.
                    None => drop(puts.remove(kept)),
                }
            }
            pause(PAUSE)?;
        }
        Ok(puts)
    }

    pub fn submit_until(&self, is_over: &AtomicBool, mut rng: Rng) -> anyhow::Result<Vec<Job>> {
        let mut jobs = Vec::new();
        for number in rounds(is_over) {
            if jobs.len() >= MIN_ACKNOWLEDGED && is_over.load(Ordering::Relaxed) {
                break;
            }
            let input = pictures(number);
            let command = [&["submit", "faces", "--detach", input.path()], THOROUGH].concat();
            let Some(id) = self.ask(&mut rng, &command)? else { continue };
            for _ in 0..LOOKS {
                pause(PAUSE)?;
                let status = self.ask(&mut rng, &["status", &id, "--json"])?.unwrap_or_default();
                if serde_json::from_str(&status)
                    .is_ok_and(|status: serde_json::Value| status["state"] == "done")
                {
                    break;
                }
            }
            jobs.push(Job { number, id });
        }
        Ok(jobs)
    }

    /// What the command printed, if it succeeded.
    fn ask(&self, rng: &mut Rng, arguments: &[&str]) -> anyhow::Result<Option<String>> {
        let data_dir = &self.data_dirs[rng.random_range(0..self.data_dirs.len())];
        let output = run(program("meshctl").env("MESH_DIR", data_dir).args(arguments))?;
        anyhow::ensure!(matches!(output.code, Some(0 | 1)), "meshctl {arguments:?} gave {output:?}");
        self.refusals.fetch_add(usize::from(output.code != Some(0)), Ordering::Relaxed);
        Ok(output.text().ok())
    }
}

/// Numbers a client's tries, which end soon after the storm even if the mesh acknowledges nothing.
fn rounds(is_over: &AtomicBool) -> impl Iterator<Item = u32> {
    let mut spare = 10 * MIN_ACKNOWLEDGED;
    (0..).take_while(move |_| {
        spare -= usize::from(is_over.load(Ordering::Relaxed));
        spare > 0
    })
}
