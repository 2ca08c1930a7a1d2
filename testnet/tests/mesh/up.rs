//! `testnet up`, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use mesh_testnet::{eventually, process, program, program_path, run, until};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn up_gives_a_working_mesh_and_leaves_nothing_behind() -> Result {
    let temporary = Folder::new();
    let mut command = program("testnet");
    command.args(["up", "2", "--restart-after", "0"]).env("TMPDIR", temporary.path());
    let mut testnet = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let lines = BufReader::new(testnet.0.stdout.take().unwrap())
        .lines()
        .take(2)
        .collect::<std::io::Result<Vec<_>>>()?;
    let after = |line: &str, word| line.split_once(word).unwrap().1.split(' ').next().unwrap().to_owned();
    let ctl = |line: &str, arguments: &[&str]| {
        run(program("meshctl").env("MESH_DIR", after(line, "MESH_DIR=")).args(arguments))
    };
    let input = Folder::of_pictures(5, 40);
    assert_eq!(
        ctl(&lines[0], &["submit", "faces", CASCADE, "--json", input.path()])?.json()?["result_copies"],
        2
    );

    let second: u32 = after(&lines[1], "pid ").parse()?;
    kill_process(Pid::from_raw(second as i32).unwrap(), Signal::KILL)?;
    let daemons = eventually("the second node is back", || {
        Ok(Some(process::children(testnet.0.id())?).filter(|ids| ids.len() == 2 && !ids.contains(&second)))
    })?;
    until("it answers", || Ok(ctl(&lines[1], &["verify"])?.code == Some(0)))?;

    kill_process(Pid::from_child(&testnet.0), Signal::TERM)?;
    assert!(eventually("testnet exits", || Ok(testnet.0.try_wait()?))?.success());
    assert!(!daemons.into_iter().any(process::is_running));
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    Ok(())
}

#[test]
fn up_refuses_what_cannot_work() -> Result {
    for count in ["0", "1000", "some"] {
        let refused = run(program("testnet").args(["up", count]))?;
        assert!(refused.code == Some(2) && refused.stderr.contains(count), "{refused:?}");
    }
    assert_refused(&run(program("testnet").args(["up", "1", "--", "--grace", "0s"]))?, 1, &["--grace"]);

    // A copy would be open for writing in whatever other tests fork meanwhile, and so could not be run.
    let elsewhere = tempfile::tempdir_in(program_path(""))?;
    let alone = elsewhere.path().join("testnet");
    fs::hard_link(program_path("testnet"), &alone)?;
    assert_refused(&run(Command::new(alone).args(["up", "1"]))?, 1, &["meshd is missing", "cargo build"]);
    Ok(())
}
