//! Jobs that are long enough to interrupt.

use anyhow::{Context, ensure};
use mesh_testnet::{Folder, Node, THOROUGH, run, until};

use super::ONE_SLOT;

const SAMPLE_PICTURES: u32 = 200;
const SIDE: usize = 300;

pub struct Load {
    input: Folder,
}

impl Load {
    /// Pictures that keep one slot of this machine busy for about so long.
    pub fn lasting(seconds: f64) -> anyhow::Result<Self> {
        let (node, sample) =
            (Node::start(ONE_SLOT)?, Self { input: Folder::of_pictures(SAMPLE_PICTURES, SIDE) });
        let (_, taken) = finish(&node, &sample.submit(&node)?)?;
        Ok(Self {
            input: Folder::of_pictures((f64::from(SAMPLE_PICTURES) * seconds / taken.max(0.01)) as u32, SIDE),
        })
    }

    pub fn submit(&self, node: &Node) -> anyhow::Result<String> {
        let arguments = ["submit", "faces", "--detach", "--no-cache", self.input.path()];
        run(node.ctl_command().args(arguments).args(THOROUGH))?.text()
    }
}

/// Until the node has finished one of the job's tasks, and is at another.
pub fn await_midway(node: &Node, job: &str) -> anyhow::Result<()> {
    until("the node is at work", || {
        let (own, status) = (node.own()?, node.status(job)?);
        ensure!(status["result"].is_null(), "the job ended before the fault");
        Ok(own["busy"] != 0 && !status["nodes"][own["id"].as_str().unwrap_or_default()].is_null())
    })
}

/// The result's id, and the seconds that the job says it took.
pub fn finish(node: &Node, job: &str) -> anyhow::Result<(String, f64)> {
    let status = node.ctl(["wait", job, "--json"])?.json()?;
    let (result, taken) =
        status["result"].as_str().zip(status["elapsed_ms"].as_f64()).context("no result")?;
    Ok((result.into(), taken / 1000.0))
}
