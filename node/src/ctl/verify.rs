//! Has every copy of every chunk read, and reports what is damaged or missing.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use mesh_protocols::{DataError, NodeId, PackId};
use serde::Serialize;

use super::arguments::Format;
use super::chunks::for_each_chunk;
use super::client::Client;
use super::text::{counted, print_json, print_line};
use crate::api::{ChunkCopies, PinnedPack};

#[derive(Default, Serialize)]
struct Report {
    id: PackId,
    replicas: u8,
    sound: bool,
    chunks: u64,
    /// Chunks with no sound copy on a live node.
    missing: u64,
    /// Chunks with some sound copies, but too few.
    under_replicated: u64,
    /// How many bad copies each node had.
    damaged: BTreeMap<NodeId, u64>,
    silent: BTreeSet<NodeId>,
    /// Why the rest of the pack could not be listed.
    error: Option<String>,
}

pub fn verify(client: &Client, pack: Option<&str>, format: Format) -> anyhow::Result<ExitCode> {
    let mut packs = client.pins()?;
    if let Some(id) = pack.map(|pack| client.resolve(pack)).transpose()? {
        packs =
            vec![packs.into_iter().find(|pinned| pinned.id == id).unwrap_or(PinnedPack { id, replicas: 1 })];
    }
    let reports = packs.into_iter().map(|pack| check(client, pack)).collect::<anyhow::Result<Vec<_>>>()?;
    let faulty: Vec<_> = reports.iter().filter(|report| !report.sound).collect();
    if format.json {
        print_json(&reports)?;
    } else {
        let owners = if faulty.is_empty() { BTreeMap::new() } else { owners(client)? };
        for report in &faulty {
            let owner = owners.get(&report.id).map(|owner| format!(" ({owner})")).unwrap_or_default();
            print_line(format_args!("pack {}{owner}: {}", report.id, report.faults().join("; ")))?;
        }
        let (packs, chunks) =
            (counted(reports.len() as u64, "packs"), reports.iter().map(|report| report.chunks).sum());
        let outcome = match faulty.len() {
            0 => "all sound and fully replicated".into(),
            count if faulty.iter().any(|report| report.missing > 0) => {
                format!(
                    "{count} with faults; for what has no sound copy, start the nodes that are down or put it again"
                )
            }
            count => format!("{count} with faults, which the mesh repairs by itself"),
        };
        print_line(format_args!("checked {} of {packs}: {outcome}", counted(chunks, "chunks")))?;
    }
    Ok(if faulty.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(client: &Client, PinnedPack { id, replicas }: PinnedPack) -> anyhow::Result<Report> {
    let report = Mutex::new(Report { id, replicas, ..Report::default() });
    let walked = for_each_chunk(client, id, "verifying", |chunk| {
        let copies = client.copies(chunk, replicas)?;
        report.lock().unwrap_or_else(PoisonError::into_inner).add(copies);
        Ok(())
    });
    let mut report = report.into_inner().unwrap_or_else(PoisonError::into_inner);
    match walked {
        Err(error) if error.is::<DataError>() => report.error = Some(error.to_string()),
        other => other?,
    }
    report.sound = report.faults().is_empty();
    Ok(report)
}

/// A name or a job for each pack.
pub fn owners(client: &Client) -> anyhow::Result<BTreeMap<PackId, String>> {
    let mut owners = BTreeMap::new();
    for job in client.jobs(&Default::default())? {
        owners.extend(job.inputs.iter().map(|&input| (input, format!("input of job {}", job.id))));
        owners.extend(job.result.map(|result| (result, format!("result of job {}", job.id))));
    }
    owners.extend(client.packs()?.into_iter().filter_map(|pack| Some((pack.id, pack.name?))));
    Ok(owners)
}

impl Report {
    fn add(&mut self, copies: ChunkCopies) {
        self.chunks += 1;
        self.missing += u64::from(copies.sound.is_empty());
        self.under_replicated += u64::from((1..copies.wanted.into()).contains(&copies.sound.len()));
        copies.damaged.into_iter().for_each(|node| *self.damaged.entry(node).or_default() += 1);
        self.silent.extend(copies.silent);
    }

    fn faults(&self) -> Vec<String> {
        let counts =
            [(self.missing, "no sound copy on a live node"), (self.under_replicated, "too few copies")];
        let counts = counts.into_iter().filter(|&(count, _)| count > 0);
        let mut faults: Vec<_> =
            counts.map(|(count, what)| format!("{} with {what}", counted(count, "chunks"))).collect();
        faults.extend(
            self.damaged
                .iter()
                .map(|(node, &count)| format!("{} on node {node}", counted(count, "damaged chunks"))),
        );
        faults.extend(self.silent.iter().map(|node| format!("node {node} does not answer")));
        faults.extend(self.error.iter().map(|error| format!("the rest cannot be listed, as {error}")));
        faults
    }
}
