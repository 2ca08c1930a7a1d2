//! Cores, memory, GPUs and labels.

use std::collections::BTreeSet;

use mesh_testnet::mesh;

use super::*;

/// Passes once `count` commands have got this far, so they must run at the same time.
fn meeting(marks: &Folder, count: u32) -> String {
    format!(
        "mkdir -p {0}; touch {0}/{{#}}; until test $(ls {0} | wc -l) -ge {count}; do sleep 0.05; done",
        marks.join("met")
    )
}

#[test]
fn a_few_long_commands_spread_over_every_slot() -> Result {
    let (nodes, marks) = (mesh(3, ONE_SLOT)?, Folder::new());
    assert_eq!(nodes_used(&shell(&nodes[0], &["--range", "1..3"], &meeting(&marks, 3))?.ends(0).status()), 3);
    Ok(())
}

#[test]
fn commands_never_overlap_beyond_what_they_ask_for() -> Result {
    let (node, marks) = (Node::start(&["--slots", "4", "--memory", "1GiB", "--gpus", "1"])?, Folder::new());
    let alone = format!(
        "mkdir {0} && sleep 0.1 && rmdir {0} && echo $MESH_CORES,$CUDA_VISIBLE_DEVICES",
        marks.join("lock")
    );
    for (request, seen) in
        [(["--cores", "3"], "3,\n"), (["--memory", "600MiB"], "1,\n"), (["--gpus", "1"], "1,0\n")]
    {
        let ran =
            shell(&node, &[&["--range", "1..4", "--retries", "0"][..], &request].concat(), &alone)?.ends(0);
        assert_eq!(ran.file("stdout"), seen.repeat(4));
    }
    Ok(())
}

#[test]
fn a_task_takes_a_gpu_if_one_is_free_and_a_cpu_if_not() -> Result {
    let flags = ["--slots", "3", "--gpus", "2"];
    let (node, marks) =
        (Node::start_with(|daemon| daemon.args(flags).env("CUDA_VISIBLE_DEVICES", "5,7"))?, Folder::new());
    let script = |device| format!("{}; echo {device}$CUDA_VISIBLE_DEVICES", meeting(&marks, 3));
    let ran = shell(&node, &["--range", "1..3", "--gpu-command", &script("gpu")], &script("cpu"))?.ends(0);
    assert_eq!(BTreeSet::from_iter(ran.file("stdout").lines()), ["cpu", "gpu5", "gpu7"].into());
    assert_eq!(ran.status()["devices"]["gpu"]["tasks"], 2);
    Ok(())
}

#[test]
fn a_request_that_no_node_meets_is_said_at_once_and_waits_for_one() -> Result {
    let plain = Node::start(ONE_SLOT)?;
    let request = ["--range", "1..6", "--label", "room=lab", "--cores", "2"];
    let submitted = plain
        .ctl([&["submit", "exec", "--detach"][..], &request, &["--", "printenv", "MESH_NODE"]].concat())?;
    assert!(
        submitted.stderr.contains("no live node meets the request --cores 2 --label room=lab"),
        "{submitted:?}"
    );
    let (able, out) = (plain.invite(&["--slots", "2", "--label", "room=lab"])?, Folder::new());
    plain.ctl(["wait", &submitted.text()?, "--out", out.path()])?.text()?;
    assert_eq!(noted(&out, "stdout"), vec![able.id()?; 6]);
    assert_refused(
        &exec(&plain, &["--local", "--range", "1..1", "--gpus", "999", "--", "true"])?.output,
        1,
        &["--gpus 999"],
    );
    Ok(())
}
