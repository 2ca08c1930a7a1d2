//! A job that is sure to be half done, and in the hands of one node, when a test strikes.

use mesh_testnet::{Host, Node, mesh_on, until};

use crate::support::*;

const PICTURES: u32 = 80;
const HANGING_PICTURE: &str = "00079.pgm";

/// The first node has taken the job, and its worker hangs on one picture. The others are drained.
pub struct Midway {
    pub nodes: Vec<Node>,
    pub ids: Vec<String>,
    pub job: String,
    input: Folder,
}

impl Midway {
    pub fn new() -> Result<Self> {
        Self::on([(); 3].map(|()| Host::loopback()))
    }

    pub fn on(hosts: impl IntoIterator<Item = Host>) -> Result<Self> {
        let (mut nodes, input) = (mesh_on(hosts, ONE_SLOT)?, Folder::of_pictures(PICTURES, 100));
        nodes[0].start_again(|daemon| daemon.env("MESH_TEST_HANG_ON", HANGING_PICTURE))?;
        nodes.iter().try_for_each(|node| node.await_alive(nodes.len()))?;
        let ids = nodes.iter().map(Node::id).collect::<Result<Vec<_>>>()?;
        for id in &ids[1..] {
            nodes[0].ctl(["drain", id])?.text()?;
            nodes.iter().try_for_each(|node| node.await_state(id, "draining"))?;
        }
        let job = submit(&nodes[0], &input, &["--detach", "--no-speculate"])?.text()?;
        until("some pictures are done", || Ok(nodes[1].status(&job)?["records"]["done"] != 0))?;
        Ok(Self { nodes, ids, job, input })
    }

    /// Lets the other nodes work.
    pub fn resume(&self) -> Result {
        self.ids[1..].iter().try_for_each(|id| self.nodes[1].ctl(["resume", id])?.text().map(drop))
    }

    #[track_caller]
    pub fn assert_finishes_at(&self, node: usize) -> Result {
        let out = Folder::new();
        assert_eq!(
            self.nodes[node].ctl(["wait", &self.job, "--out", out.path()])?.text()?,
            undisturbed(&self.input)?
        );
        assert_eq!(out.lines("faces.jsonl").len(), PICTURES as usize);
        Ok(())
    }
}
