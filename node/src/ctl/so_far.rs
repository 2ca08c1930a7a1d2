//! Fetches what a job has finished while it still runs, by merging its tasks' outputs here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use mesh_protocols::job::{JobState, OUTPUTS_AT_ONCE};
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkSink, ChunkSource, DataError, JobId};
use mesh_workload::{Host, MergeSoFar};

use super::client::Client;
use super::get;
use super::scratch::Scratch;
use super::text::tell;
use crate::api::{JobStatus, OutputQuery, word};
use crate::recent::Recent;
use crate::workloads::clis;

/// Each round reads all that there is so far, so rounds take at most this part of the time.
const REST_PER_ROUND: u32 = 20;
const RECENT_CHUNKS: usize = 16;

pub struct SoFar {
    merge: MergeSoFar,
    query: OutputQuery,
    outputs: BTreeMap<u32, Blob>,
    rest_until: Instant,
}

struct Here<'a>(Recent<&'a Client>, &'a Scratch);

impl ChunkSource for Here<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.0.read(id)
    }
}

impl ChunkSink for Here<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.1.write(&chunk)
    }
}

impl Host for Here<'_> {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}
}

impl SoFar {
    /// Unless the workload's outputs are of no use before its end.
    pub fn of(job: &JobStatus) -> Option<Self> {
        let merge = clis().into_iter().find(|cli| cli.name == job.workload)?.merge_so_far?;
        Some(Self {
            merge,
            query: OutputQuery::default(),
            outputs: BTreeMap::new(),
            rest_until: Instant::now(),
        })
    }

    /// Writes out what is new, unless the last round was too recent. Returns whether it wrote.
    pub fn fetch(&mut self, client: &Client, job: &JobStatus, out: &Path) -> anyhow::Result<bool> {
        let (began, mut has_news) = (Instant::now(), false);
        if began < self.rest_until {
            return Ok(false);
        }
        loop {
            let page = client.outputs(job.id, &mut self.query)?;
            if page.ended {
                return Ok(false);
            }
            for output in &page.outputs {
                self.outputs.insert(output.task, output.blob()?);
            }
            has_news |= !page.outputs.is_empty();
            if page.outputs.len() < OUTPUTS_AT_ONCE {
                break;
            }
        }
        if has_news {
            let (scratch, mut client) = (Arc::new(Scratch::new()?), client.clone());
            client.scratch = Some(scratch.clone());
            let outputs = self.outputs.values().cloned().collect();
            let finish = (self.merge)(outputs, &mut Here(Recent::new(&client, RECENT_CHUNKS), &scratch))?;
            get::get(&client, finish.result.id, Some(job), out)?;
            self.rest_until = Instant::now() + began.elapsed() * REST_PER_ROUND;
        }
        Ok(has_news)
    }
}

/// `meshctl get job:ID`.
pub fn get_job(client: &Client, job: JobId, out: &Path) -> anyhow::Result<()> {
    let mut status = client.settled(client.status(job, Duration::ZERO)?)?;
    if !status.has_ended() || status.salvaging {
        let too_early = || {
            format!(
                "a {} job has nothing to fetch before its end: use `meshctl wait {job} --out DIR`",
                status.workload
            )
        };
        if !SoFar::of(&status).with_context(too_early)?.fetch(client, &status, out)? {
            status = client.status(job, Duration::ZERO)?;
            if !status.has_ended() || status.salvaging {
                bail!("job {job} has finished nothing yet: try later, or use `meshctl wait {job} --out DIR`");
            }
        }
    }
    match status.result {
        Some(result) => get::get(client, result, Some(&status), out)?,
        None if status.has_ended() && !status.salvaging => {
            bail!(
                "job {job} has no result, as it had finished nothing that can be kept: it is {}",
                word(status.state)
            )
        }
        None => {}
    }
    if status.state != JobState::Done {
        tell(format_args!("job {job} is {}, so this is only what it has finished", word(status.state)));
    }
    Ok(())
}
