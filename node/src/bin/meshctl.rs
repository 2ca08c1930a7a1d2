//! The command-line client.

fn main() -> std::process::ExitCode {
    meshd::heap::reuse_large_buffers();
    meshd::ctl::main()
}
