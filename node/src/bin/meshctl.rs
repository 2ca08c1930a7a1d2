//! The command-line client.

fn main() -> std::process::ExitCode {
    meshd::ctl::main()
}
