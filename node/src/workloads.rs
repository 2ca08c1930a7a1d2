//! The registry of workloads: one line each.
//!
//! It is a macro because a program links every crate that it names. Only `mesh-worker` expands the right-hand
//! column, so only it loads OpenCV and GDAL.

/// Keeps a temporary node's workers to the one workload that it is for, so that they need not look for the others' engines.
pub const ONLY_VARIABLE: &str = "MESH_ONLY_WORKLOAD";

/// Calls `$list!` with each workload's command line, the feature that builds it if any, and a constructor for each of its engines.
#[macro_export]
macro_rules! workloads {
    ($list:ident) => {
        $list! {
            mesh_drone_cli::CLI, "gdal", mesh_drone::sparse | mesh_drone::dense | mesh_drone::odm;
            mesh_exec::CLI, mesh_exec::workload;
            mesh_faces_cli::CLI, "opencv", mesh_faces::workload;
            mesh_parse::CLI, mesh_parse::workload;
            mesh_stream::CLI, mesh_stream::workload;
            mesh_terrain_cli::CLI, "gdal", mesh_terrain::workload;
            mesh_parse::train::CLI, mesh_parse::train::workload;
        }
    };
}

pub(crate) fn clis() -> Vec<mesh_workload::Cli> {
    macro_rules! clis {
        ($($cli:path, $($feature:literal,)? $($workload:path)|+;)*) => { vec![$($cli),*] };
    }
    workloads!(clis)
}
