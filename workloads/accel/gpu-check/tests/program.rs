//! The program itself, with every GPU hidden from it.

use std::process::Command;

/// The exit status and the one line on standard error.
fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mesh-gpu-check"));
    let output = command.args(arguments).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let line = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.stdout.len(), line.lines().count()), (0, 1), "{line}");
    (output.status.code(), line)
}

#[test]
fn with_no_gpu_it_says_that_nothing_was_checked() {
    let (status, line) = run(&[]);
    assert!(status == Some(3) && line.contains("nothing was checked"), "{line}");
}

#[test]
fn a_bad_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let empty = file.path().to_str().unwrap();
    let missing = format!("{empty}.missing");
    for arguments in [&[empty][..], &["--cascade", empty], &["--points", empty], &[&missing]] {
        let (status, line) = run(arguments);
        assert!(status == Some(2) && line.contains(empty), "{line}");
    }
}
