//! Runs the tasks that need no library beyond C's.

fn main() -> std::process::ExitCode {
    let workloads = vec![
        mesh_exec::workload(),
        mesh_parse::workload(),
        mesh_python::workload(),
        mesh_stream::workload(),
        mesh_parse::train::workload(),
        mesh_workload::select::workload(),
    ];
    mesh_worker_main::run(env!("CARGO_BIN_NAME"), workloads)
}
