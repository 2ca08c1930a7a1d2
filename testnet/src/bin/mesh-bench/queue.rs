//! Drains a long queue of jobs on three nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mesh_testnet::{Node, mesh, pause};
use serde_json::json;

use crate::{MIB, ONE_SLOT, clock};

const SHORT_QUEUE: u32 = 100;
const SUBMITTERS: u32 = 8;

pub fn drain(jobs: u32) -> anyhow::Result<()> {
    let (short, long) = (cost_of_a_job(SHORT_QUEUE)?, cost_of_a_job(jobs)?);
    println!("a job among {jobs} costs {:.2} times as much as one among {SHORT_QUEUE}", long / short);
    Ok(())
}

/// In the daemons' CPU time, from its submission to its end.
fn cost_of_a_job(jobs: u32) -> anyhow::Result<f64> {
    let nodes = mesh(3, ONE_SLOT)?;
    let first = nodes[0].ctl(["submit", "exec", "--json", "--range", "1..1", "--", "true"])?.json()?;
    let own = nodes[0].own()?;
    let exec = own["workloads"].as_array().into_iter().flatten().find(|able| able["name"] == "exec");
    let submission = json!({
        "workload": "exec", "version": exec.context("the node cannot run exec")?["version"],
        "params": first["params"], "inputs": [], "no_cache": true, "no_speculate": true,
    });
    let tell_all =
        |verb| nodes.iter().try_for_each(|node| nodes[0].ctl([verb, node.id()?.as_str()])?.text().map(drop));
    let spent = || nodes.iter().map(|node| Ok(clock::seconds_of(node.pid()?)?)).sum::<anyhow::Result<f64>>();
    tell_all("drain")?;
    let (before, began) = (spent()?, Instant::now());
    submit(&nodes[0], &submission.to_string(), jobs)?;
    let queued_after = began.elapsed();
    tell_all("resume")?;

    let unfinished =
        || nodes[0].ctl(["jobs", "--json", "--state", "waiting,running", "--limit", "1"])?.json();
    let mut slowest = [Duration::ZERO; 3];
    while let Some(job) = unfinished()?[0]["id"].as_str() {
        for (words, slowest) in
            [&["jobs"][..], &["status", job], &["cancel", job]].into_iter().zip(&mut slowest)
        {
            let asked = Instant::now();
            // A job that has just ended cannot be cancelled.
            nodes[1].ctl(words)?;
            *slowest = asked.elapsed().max(*slowest);
        }
        pause(began.elapsed() / 20)?;
    }
    let (cost, took) = ((spent()? - before) / f64::from(jobs), began.elapsed() - queued_after);
    ensure!(nodes.iter().all(|node| node.deaths_seen() == 0), "a node took another for dead");
    ensure!(nodes[0].ctl(["jobs", "--json", "--state", "failed"])?.text()? == "[]", "a job has failed");
    println!(
        "{jobs} jobs: queued in {queued_after:.1?} and drained in {took:.1?}, at {:.1} CPU-ms each; jobs, status and cancel took \
         at most {slowest:.2?}; meshd peaked at {:.0} MiB",
        1000.0 * cost,
        nodes[0].peak_memory_bytes()? as f64 / MIB
    );
    Ok(cost)
}

fn submit(node: &Node, submission: &str, jobs: u32) -> anyhow::Result<()> {
    let (url, token) = node.access()?;
    let submit_share = |first| {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        (first..jobs).step_by(SUBMITTERS as usize).try_for_each(|_| {
            let request =
                agent.post(format!("{url}/v1/jobs")).header("authorization", format!("Bearer {token}"));
            request.content_type("application/json").send(submission)?.body_mut().read_to_vec().map(drop)
        })
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..SUBMITTERS).map(|first| scope.spawn(move || submit_share(first))));
        threads
            .into_iter()
            .try_for_each(|thread| Ok(thread.join().ok().context("a thread has panicked")??))
    })
}
