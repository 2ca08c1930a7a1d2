//! The registry of workloads, and which worker program runs each.
//!
//! A program links every crate that it names. So only the workers in `bin/` name the crates that use OpenCV and GDAL.

use mesh_actors::{WorkerConfig, WorkerProgram};
use mesh_workload::{Cli, ONLY_VARIABLE};

use crate::places;

const PLAIN: &str = "mesh-worker";
const OPENCV: &str = "mesh-worker-opencv";
const GDAL: &str = "mesh-worker-gdal";

/// Each with whether this build has it.
const PROGRAMS: [(&str, bool); 3] =
    [(PLAIN, true), (OPENCV, cfg!(feature = "opencv")), (GDAL, cfg!(feature = "gdal"))];

const WORKLOADS: &[(Cli, &str)] = &[
    (mesh_drone_cli::CLI, GDAL),
    (mesh_exec::CLI, PLAIN),
    (mesh_faces_cli::CLI, OPENCV),
    (mesh_parse::CLI, PLAIN),
    (mesh_python::CLI, PLAIN),
    (mesh_stream::CLI, PLAIN),
    (mesh_terrain_cli::CLI, GDAL),
    (mesh_parse::train::CLI, PLAIN),
];

pub(crate) fn clis() -> Vec<Cli> {
    WORKLOADS.iter().map(|&(cli, _)| cli).collect()
}

/// An engine's name begins with its workload's.
pub(crate) fn worker_of(workload: &str) -> &'static str {
    WORKLOADS.iter().find(|(cli, _)| workload.starts_with(cli.name)).map_or(PLAIN, |&(_, program)| program)
}

/// The workers of this build and any that lie beside it, or the one that a temporary node needs.
pub(crate) fn worker_config() -> anyhow::Result<WorkerConfig> {
    let only = std::env::var(ONLY_VARIABLE).ok().map(|workload| worker_of(&workload));
    let mut programs = Vec::new();
    for (name, is_built) in PROGRAMS {
        let path = places::sibling_program(name)?;
        if (is_built || path.exists()) && only.is_none_or(|only| only == name) {
            let own = WORKLOADS.iter().filter(|(_, program)| *program == name);
            let workloads = own.map(|(cli, _)| cli.name).collect();
            programs.push(WorkerProgram { path, workloads });
        }
    }
    Ok(WorkerConfig {
        programs,
        remove: mesh_cleanup::remove,
        kill_process_tree: mesh_cleanup::kill_process_tree,
    })
}
