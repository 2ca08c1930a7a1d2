//! The registry of workloads: one line each.
//!
//! It is a macro because a program links every crate that it names. Only `mesh-worker` expands the right-hand
//! column, so only it loads OpenCV and GDAL.

/// Keeps a temporary node's workers to the one workload that it is for, so that they need not look for the others' engines.
pub const ONLY_VARIABLE: &str = "MESH_ONLY_WORKLOAD";

/// Calls `$list!` with each workload's front, the feature that builds it if any, and a constructor for each of its engines.
#[macro_export]
macro_rules! workloads {
    ($list:ident) => {
        $list! {
            mesh_drone_front::FRONT, "gdal", mesh_drone::sparse | mesh_drone::dense | mesh_drone::odm;
            mesh_exec::FRONT, mesh_exec::workload;
            mesh_faces_front::FRONT, "opencv", mesh_faces::workload;
            mesh_parse::FRONT, mesh_parse::workload;
            mesh_stream::FRONT, mesh_stream::workload;
            mesh_terrain_front::FRONT, "gdal", mesh_terrain::workload;
            mesh_parse::train::FRONT, mesh_parse::train::workload;
        }
    };
}

pub(crate) fn fronts() -> Vec<mesh_workload::Front> {
    macro_rules! fronts {
        ($($front:path, $($feature:literal,)? $($workload:path)|+;)*) => { vec![$($front),*] };
    }
    workloads!(fronts)
}
