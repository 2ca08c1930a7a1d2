//! Runs the tasks that need GDAL.

fn main() -> std::process::ExitCode {
    let workloads = vec![mesh_drone::colmap(), mesh_drone::odm(), mesh_terrain::workload()];
    mesh_worker_main::run(env!("CARGO_BIN_NAME"), workloads)
}
