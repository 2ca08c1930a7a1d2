//! Runs the tasks that need OpenCV.

fn main() -> std::process::ExitCode {
    mesh_worker_main::run(env!("CARGO_BIN_NAME"), vec![mesh_faces::workload()])
}
