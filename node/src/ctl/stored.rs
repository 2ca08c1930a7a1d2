//! Inputs and shipped files that the mesh has already, or will have: packs, jobs' results, and parts of either.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use mesh_command::word;
use mesh_protocols::job::{DerivedAs, DerivedFrom, result_to_follow};
use mesh_protocols::pack::SpanBuilder;
use mesh_protocols::{ChunkSink, JobId, PackId};
use mesh_workload::CliError;
use mesh_workload::select::{self, Address, Filter, Pick, Selection};

use super::client::Client;
use super::put;
use super::text::tell;
use crate::api::{DEFAULT_REPLICAS, Submission};

const LOOK_PERIOD: Duration = Duration::from_secs(5);

pub type Part = (DerivedFrom, Pick);

pub fn is_stored(path: &Path) -> bool {
    Address::parse(path).is_some()
}

/// A job that has ended stands for its result.
pub fn locate(client: &Client, path: &Path, filter: &Filter) -> anyhow::Result<Part> {
    let address = Address::parse(path).with_context(|| format!("{} is no pack or job", path.display()))?;
    let (from, title, folder) = if address.is_job {
        let job = job_of(address)?;
        (of_job(client, job)?, format!("the result of job {job}"), address.folder)
    } else {
        let (name, folder) = split_name(client, path, address)?;
        (DerivedFrom::Pack(client.resolve(name)?), format!("pack {name}"), folder)
    };
    let folder: PathBuf =
        folder.components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir)).collect();
    Ok((from, Pick { title, path: word(folder), renamed: None, filter: filter.clone() }))
}

fn job_of(address: Address<'_>) -> Result<JobId, CliError> {
    let name = address.name;
    name.parse().map_err(|_| CliError::Usage(format!("{name:?} is no job's id: `meshctl jobs` lists them")))
}

fn of_job(client: &Client, job: JobId) -> anyhow::Result<DerivedFrom> {
    let status = client.status(job, Duration::ZERO)?;
    if !status.has_ended() {
        return Ok(DerivedFrom::Job(job));
    }
    let ending = (status.state, status.error.as_deref().unwrap_or_default());
    match result_to_follow(job, ending, (status.result, status.records.failed)) {
        Ok(result) => Ok(DerivedFrom::Pack(result)),
        Err(cause) => bail!(cause),
    }
}

/// A name may have slashes too. The longest that is known wins.
fn split_name<'a>(
    client: &Client,
    path: &'a Path,
    address: Address<'a>,
) -> anyhow::Result<(&'a str, &'a Path)> {
    let first = (address.name, address.folder);
    let Some(whole) =
        path.to_str().and_then(|text| text.strip_prefix("pack:")).filter(|text| text.contains('/'))
    else {
        return Ok(first);
    };
    let known = client.packs()?;
    let ends = whole.match_indices('/').map(|(end, _)| end).chain([whole.len()]);
    let mut splits = ends.rev().map(|end| whole.split_at(end));
    let named = splits.find(|(name, _)| known.iter().any(|pack| pack.name.as_deref() == Some(name)));
    Ok(named.map_or(first, |(name, folder)| (name, Path::new(folder))))
}

/// Makes the parts one pack of the job: now if they all exist, and otherwise when they do. Call within an upload.
pub fn add_to(
    client: &Client,
    job: &mut Submission,
    becomes: DerivedAs,
    parts: Vec<Part>,
) -> anyhow::Result<()> {
    let replicas = job.replicas.unwrap_or(DEFAULT_REPLICAS);
    let known = Vec::from_iter(parts.iter().filter_map(|(from, pick)| Some((from.pack()?, pick.clone()))));
    if known.len() < parts.len() {
        Selection::open(&mut &*client, &known)?;
        known.iter().try_for_each(|&(pack, _)| put::top_up(client, pack, replicas, false))?;
        job.chain.push(select::derivation(becomes, parts));
        return Ok(());
    }
    let pack = match &known[..] {
        [] => return Ok(()),
        [(pack, pick)] if pick.is_whole() => *pack,
        _ => refer(client, &known, replicas)?,
    };
    put::top_up(client, pack, replicas, false)?;
    match becomes {
        DerivedAs::Input => job.inputs.push(pack),
        DerivedAs::Files => job.files = Some(pack),
    }
    Ok(())
}

fn refer(mut client: &Client, picks: &[(PackId, Pick)], replicas: u8) -> anyhow::Result<PackId> {
    let (uploader, mut selection) = (client, Selection::open(&mut client, picks)?);
    let build = |sink: &mut dyn ChunkSink| {
        let mut pack = SpanBuilder::default();
        while let Some(record) = selection.next(&mut client)? {
            pack.add(sink, record)?;
        }
        Ok(pack.finish(sink)?)
    };
    Ok(put::send(uploader, replicas, build)?.0.id)
}

/// The addresses among a job's shipped files, each after its name among those.
#[derive(Default)]
pub struct StoredFiles(pub Vec<(PathBuf, PathBuf)>);

impl StoredFiles {
    /// Call within an upload, once the job has its other files.
    pub fn add_to(&self, client: &Client, job: &mut Submission) -> anyhow::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let own = Pick { title: "the other shipped files".into(), ..Pick::default() };
        let mut parts = Vec::from_iter(job.files.take().map(|files| (DerivedFrom::Pack(files), own)));
        for (name, address) in &self.0 {
            let (from, pick) = locate(client, address, &Filter::default())?;
            parts.push((from, Pick { renamed: Some(word(name)), ..pick }));
        }
        add_to(client, job, DerivedAs::Files, parts)
    }

    /// For an open job, which the mesh cannot hold back.
    pub fn await_jobs(&self, client: &Client) -> anyhow::Result<()> {
        for address in self.0.iter().filter_map(|(_, path)| Address::parse(path)).filter(|it| it.is_job) {
            let job = job_of(address)?;
            if !client.status(job, Duration::ZERO)?.has_ended() {
                tell(format_args!("waiting: it needs the result of job {job}, which has not ended"));
                while !client.status(job, LOOK_PERIOD)?.has_ended() {}
            }
        }
        Ok(())
    }
}
