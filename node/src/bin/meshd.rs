//! The daemon that makes a machine a node.

fn main() -> std::process::ExitCode {
    meshd::daemon::main()
}
