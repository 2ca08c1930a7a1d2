//! A record that hangs or leaks costs only itself.

use mesh_testnet::{Node, process};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const BAD_PICTURE: &str = "00007.pgm";

fn assert_only_the_record_fails(hook: &str, node_flags: &[&str], job_flags: &[&str], cure: &str) -> Result {
    let mut first = Node::start_with(|daemon| daemon.args(ONE_SLOT).args(node_flags).env(hook, BAD_PICTURE))?;
    let ticket = first.ticket()?;
    let second = Node::start_with(|daemon| {
        daemon.args(ONE_SLOT).args(node_flags).env(hook, BAD_PICTURE).env("MESH_JOIN", ticket)
    })?;
    let (input, out) = (Folder::of_pictures(20, 40), Folder::new());
    let submitted = submit(&second, &input, &[job_flags, &["--out", out.path()]].concat())?;
    assert_eq!(submitted.code, Some(3), "{submitted:?}");
    let errors = out.lines("errors.jsonl");
    assert_eq!((errors.len(), &errors[0]["key"]), (1, &BAD_PICTURE.into()));
    assert!(errors[0]["error"].as_str().unwrap().contains(cure), "{errors:?}");
    assert_eq!(out.lines("faces.jsonl").len(), 19);

    // The error is the nodes' and not the record's, so it is not cached.
    drop(second);
    first.restart()?;
    assert_eq!(submit(&first, &input, &["--replicas", "1"])?.text()?, undisturbed(&input)?);
    Ok(())
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug worker misbehaves on request")]
fn a_record_that_hangs_is_cut_off_at_the_timeout() -> Result {
    assert_only_the_record_fails("MESH_TEST_HANG_ON", &[], &["--timeout", "5s"], "--timeout")
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug worker misbehaves on request")]
fn a_record_that_leaks_is_cut_off_at_the_limit_of_its_task() -> Result {
    assert_only_the_record_fails("MESH_TEST_LEAK_ON", &[], &["--task-memory", "400MiB"], "400 MiB")
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug worker misbehaves on request")]
fn a_record_that_leaks_is_cut_off_at_the_limit_of_its_node() -> Result {
    assert_only_the_record_fails("MESH_TEST_LEAK_ON", &["--memory", "450MiB"], &[], "450 MiB")
}

#[test]
fn a_worker_that_is_slow_to_start_is_not_cut_off_at_the_timeout() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::of_pictures(5, 40));
    let worker = node.warm_opencv_worker()?;
    let signal = |signal| kill_process(Pid::from_raw(worker as i32).unwrap(), signal);
    signal(Signal::STOP)?;
    let job = submit(&node, &input, &["--timeout", "8s", "--detach"])?.text()?;
    await_why(&node, &job, &["no task has finished for over 10 s"])?;
    assert!(process::is_running(worker));
    signal(Signal::CONT)?;
    node.ctl(["wait", &job])?.text().map(drop)
}
