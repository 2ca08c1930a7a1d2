//! Daemons that are killed, frozen, stopped or overworked in the middle of a job.

use std::time::Duration;

use mesh_testnet::{Host, Node, mesh, process, storm, until};
use rustix::process::Signal;

use crate::midway::Midway;
use crate::support::*;

fn await_gone(workers: &[u32]) -> Result {
    assert!(!workers.is_empty());
    until("the workers are gone", || Ok(!workers.iter().any(|&id| process::is_running(id))))
}

#[test]
fn random_kills_lose_nothing_acknowledged_and_change_no_result() -> Result {
    let report = storm(1, 12)?;
    assert!(report.puts > report.removals && report.jobs > 0, "{report:?}");
    assert!(report.losses.is_empty() && report.changed_results.is_empty(), "{report:#?}");
    Ok(())
}

#[test]
fn a_daemon_killed_during_its_first_start_starts_again() -> Result {
    for step in 0..10 {
        let mut node = Node::on(Host::loopback())?;
        let mut daemon = node.daemon();
        node.spawn(daemon.args(["--slots", "0", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"]))?;
        // The rows are laid out next, which takes milliseconds.
        while !node.data_dir().join("node.json").exists() {
            node.check_running()?;
            std::thread::sleep(Duration::from_micros(100));
        }
        std::thread::sleep(Duration::from_micros(500) * step);
        node.start_again(|daemon| daemon.args(NO_SLOTS))?;
        assert_eq!(node.own()?["state"], "alive");
    }
    Ok(())
}

#[test]
fn a_job_outlives_the_node_that_took_it() -> Result {
    let mut mesh = Midway::new()?;
    mesh.nodes[0].kill();
    mesh.resume()?;
    mesh.assert_finishes_at(2)?;
    mesh.nodes[1..].iter().try_for_each(|node| node.await_state(&mesh.ids[0], "dead"))
}

#[test]
fn a_job_outlives_a_frozen_node_which_then_comes_back() -> Result {
    let mesh = Midway::new()?;
    mesh.nodes[0].signal(Signal::STOP)?;
    mesh.resume()?;
    mesh.assert_finishes_at(2)?;
    mesh.nodes[1].await_state(&mesh.ids[0], "dead")?;

    mesh.nodes[0].signal(Signal::CONT)?;
    mesh.nodes.iter().try_for_each(|node| node.await_alive(3))?;
    mesh.assert_finishes_at(0)?;
    until("it has dropped its tasks", || Ok(mesh.nodes[0].own()?["busy"] == 0))
}

#[test]
fn a_job_and_its_data_outlive_a_power_cut() -> Result {
    let (mut mesh, input) = (Midway::new()?, Folder::of_noise(1, 5 << 20));
    mesh.nodes[1].ctl(["put", input.path(), "--name", "kept"])?.text()?;
    mesh.nodes.iter().try_for_each(|node| node.signal(Signal::KILL))?;
    [2, 0, 1].into_iter().try_for_each(|node| mesh.nodes[node].restart())?;
    mesh.assert_finishes_at(2)?;
    mesh.nodes[1].await_state(&mesh.ids[2], "draining")?;
    assert_holds(&mesh.nodes[1], "kept", &input)
}

#[test]
fn sigterm_hands_work_back_and_ends_the_workers() -> Result {
    let mut mesh = Midway::new()?;
    let workers = mesh.nodes[0].workers()?;
    assert!(mesh.nodes[0].stop()?);
    assert!(!mesh.nodes[0].data_dir().join("api.json").exists());
    await_gone(&workers)?;
    mesh.resume()?;
    mesh.assert_finishes_at(1)
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug worker misbehaves on request")]
fn a_killed_daemon_leaves_no_worker_whether_idle_busy_or_hung() -> Result {
    let mut node =
        Node::start_with(|daemon| daemon.args(["--slots", "3"]).env("MESH_TEST_HANG_ON", "hangs.pgm"))?;
    let (endless, hanging) = (Folder::of_pictures(1, 4000), Folder::new());
    hanging.add("hangs.pgm", picture(1, 40));
    for input in [&endless, &hanging] {
        let command =
            ["submit", "faces", input.path(), "--scale-factor", "1.001", "--detach", "--no-speculate"];
        let job = node.ctl(command)?.text()?;
        until("the job is planned", || Ok(node.status(&job)?["records"]["total"] == 1))?;
    }
    node.ctl(["submit", "faces", CASCADE, Folder::of_pictures(1, 40).path()])?.text()?;
    let workers = node.workers()?;
    assert_eq!(node.opencv_workers()?.len(), 3);
    node.kill();
    await_gone(&workers)
}

#[test]
fn nodes_with_every_core_busy_are_never_declared_dead() -> Result {
    let slots = std::thread::available_parallelism()?.get().min(8);
    let (nodes, input) =
        (mesh(2, &["--slots", &slots.to_string()])?, Folder::of_pictures(8 * slots as u32, 1500));
    let job =
        nodes[0].ctl(["submit", "faces", input.path(), "--scale-factor", "1.001", "--detach"])?.text()?;
    until("both nodes are busy", || Ok(nodes[0].members()?.iter().all(|node| node["busy"] != 0)))?;
    // By then a silent node would be dead.
    await_why(&nodes[1], &job, &["no task has finished"])?;
    assert!(nodes[0].opencv_workers()?.len() + nodes[1].opencv_workers()?.len() >= slots);
    assert_eq!(nodes.iter().map(Node::deaths_seen).sum::<usize>(), 0);
    Ok(())
}
