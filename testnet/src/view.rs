//! What a node says of itself, its mesh and its jobs.

use std::fs;

use anyhow::Context;
use serde_json::Value;

use crate::{Node, until};

fn text(value: &Value, field: &str) -> anyhow::Result<String> {
    Ok(value[field].as_str().with_context(|| format!("{value} has no {field}"))?.into())
}

impl Node {
    /// The API's URL and token.
    pub fn access(&self) -> anyhow::Result<(String, String)> {
        let access = serde_json::from_slice(&fs::read(self.data_dir().join("api.json"))?)?;
        Ok((text(&access, "url")?, text(&access, "token")?))
    }

    pub fn nodeodm_url(&self) -> anyhow::Result<String> {
        text(&serde_json::from_slice(&fs::read(self.data_dir().join("api.json"))?)?, "nodeodm")
    }

    pub fn ticket(&self) -> anyhow::Result<String> {
        self.ctl(["invite"])?.text()
    }

    /// The node itself comes first.
    pub fn members(&self) -> anyhow::Result<Vec<Value>> {
        Ok(serde_json::from_value(self.ctl(["nodes", "--json"])?.json()?)?)
    }

    pub fn own(&self) -> anyhow::Result<Value> {
        self.members()?.into_iter().next().context("the node does not list itself")
    }

    pub fn id(&self) -> anyhow::Result<String> {
        text(&self.own()?, "id")
    }

    pub fn status(&self, job: &str) -> anyhow::Result<Value> {
        self.ctl(["status", job, "--json"])?.json()
    }

    /// Until it sees just `count` nodes alive, itself included, and has their profiles.
    pub fn await_alive(&self, count: usize) -> anyhow::Result<()> {
        let is_alive = |node: &&Value| node["state"] == "alive" && !node["free_storage_bytes"].is_null();
        until(&format!("{count} nodes are alive"), || {
            Ok(self.members()?.iter().filter(is_alive).count() == count)
        })
    }

    pub fn await_state(&self, id: &str, state: &str) -> anyhow::Result<()> {
        until(&format!("node {id} is {state}"), || {
            Ok(self.members()?.iter().any(|node| node["id"] == id && node["state"] == state))
        })
    }

    /// How often its log has called another node dead.
    pub fn deaths_seen(&self) -> usize {
        self.log().lines().filter(|line| line.ends_with(" is down")).count()
    }
}
