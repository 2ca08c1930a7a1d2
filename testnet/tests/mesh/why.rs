//! A job that is not moving says why.

use mesh_testnet::{Node, eventually, mesh};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_job_says_who_holds_it_up() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::of_pictures(20, 40));
    let worker = rustix::process::Pid::from_raw(node.warm_opencv_worker()? as i32).unwrap();
    rustix::process::kill_process(worker, Signal::STOP)?;
    let submit = |priority| {
        node.ctl(["submit", "faces", CASCADE, input.path(), "--detach", "--priority", priority])?.text()
    };
    let reason = |job: &str| {
        eventually("the job gives a reason", || {
            Ok(node.status(job)?["waiting_for"].as_str().map(String::from))
        })
    };
    let reasons = submit("1").and_then(|urgent| Ok((reason(&submit("0")?)?, reason(&urgent)?, urgent)));
    rustix::process::kill_process(worker, Signal::CONT)?;
    let (overtaken, stuck, urgent) = reasons?;
    assert!(overtaken.contains(&urgent) && overtaken.contains("priority"), "{overtaken}");
    assert!(stuck.contains(&node.id()?), "{stuck}");
    node.ctl(["wait", &urgent])?.text().map(drop)
}

#[test]
fn why_names_a_missing_gpu_and_the_holder_that_is_down() -> Result {
    let (mut nodes, input) = (mesh(1, NO_SLOTS)?, Folder::of_pictures(20, 40));
    let (holder, pack) = (nodes[0].id()?, nodes[0].ctl(["put", input.path(), "--replicas", "1"])?.text()?);
    // Jobs need a storing node, but this one has no room for the pictures.
    nodes.push(nodes[0].invite(&["--slots", "0", "--storage", "4KiB", "--cache", "0"])?);
    let job = nodes[0]
        .ctl(["submit", "faces", CASCADE, &format!("pack:{pack}"), "--replicas", "1", "--detach"])?
        .text()?;
    await_why(&nodes[1], &job, &["no live node runs", "--slots"])?;

    nodes[0].kill();
    let worker = nodes[1].invite(&["--slots", "1", "--storage", "0"])?;
    await_why(&worker, &job, &["are down", &holder])?;
    nodes[0].restart()?;
    worker.ctl(["wait", &job])?.text()?;
    await_why(&worker, &job, &["nothing holds it up", "20 images"])?;

    if worker.own()?["gpus"] == serde_json::json!([]) {
        await_why(
            &worker,
            &submit(&worker, &input, &["--device", "gpu", "--replicas", "1", "--detach"])?.text()?,
            &["GPU", "--device auto"],
        )?;
    }
    Ok(())
}
