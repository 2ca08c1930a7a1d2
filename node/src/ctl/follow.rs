//! Follows a job to its end, sums it up and fetches its result.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use indicatif::{HumanCount, HumanDuration};
use mesh_protocols::job::JobState;
use mesh_protocols::pack::PackCursor;
use mesh_protocols::{JobId, PackId};
use mesh_workload::records::ERRORS_FILE;
use serde::Deserialize;

use super::arguments::Format;
use super::client::{CallError, Client};
use super::out::in_folder::has_result;
use super::so_far::SoFar;
use super::text::{counted, print_json, print_line, printable, record_bar, step_style, tell};
use super::{get, s3};
use crate::api::JobStatus;

const SOME_RECORDS_FAILED: u8 = 3;
const REFRESH: Duration = Duration::from_millis(400);
/// How often progress is written where no bar can be drawn, as in a log file.
const LINE_PERIOD: Duration = Duration::from_secs(10);

pub fn wait(client: &Client, job: JobId, out: Option<&Path>, format: Format) -> anyhow::Result<ExitCode> {
    let status = client.settled(follow(client, job, out)?)?;
    if format.json {
        print_json(&status)?;
    }
    let result = match (status.state, status.result) {
        (JobState::Done, Some(result)) => result,
        (JobState::Cancelled, Some(result)) => {
            out.map(|out| get::get(client, result, Some(&status), out)).transpose()?;
            let place = out.map_or(format!("pack {result}"), |out| out.display().to_string());
            bail!(
                "job {job} was cancelled, and what it had done is in {place}: `meshctl retry {job}` runs the rest"
            )
        }
        (JobState::Cancelled, _) => bail!("job {job} was cancelled"),
        (JobState::Failed, Some(result)) => {
            out.map(|out| get::get(client, result, Some(&status), out)).transpose()?;
            let place = out.map_or(format!("pack {result}"), |out| out.display().to_string());
            bail!(
                "job {job} failed, and what it had done is in {place}: {}",
                status.error.unwrap_or_default()
            )
        }
        _ => bail!("job {job} failed: {}", status.error.unwrap_or_default()),
    };
    tell(summary(&status));
    if status.records.failed > 0 {
        let list = out.map_or(format!("`meshctl cat {result} {ERRORS_FILE}`"), |out| {
            out.join(ERRORS_FILE).display().to_string()
        });
        tell(format_args!("{} failed: {list} says why", counted(status.records.failed, "records")));
        first_error(client, result).inspect(|error| tell(format_args!("the first is {error}")));
    }
    if let Some(out) = out {
        get::get(client, result, Some(&status), out)?;
        tell(format_args!("the result is in {}", out.display()));
    } else {
        tell(format_args!("to fetch the result: meshctl get {result} --out DIR"));
    }
    if !format.json {
        print_line(result)?;
    }
    Ok(if status.records.failed > 0 { ExitCode::from(SOME_RECORDS_FAILED) } else { ExitCode::SUCCESS })
}

fn first_error(mut client: &Client, result: PackId) -> Option<String> {
    #[derive(Deserialize)]
    struct Line {
        key: String,
        error: String,
    }
    let list = PackCursor::find(&mut client, result, &ERRORS_FILE.into()).ok()??;
    let start = list.spans.first()?.read(&mut client).ok()?;
    let Line { key, error } = serde_json::Deserializer::from_slice(&start).into_iter().next()?.ok()?;
    // A traceback ends with its cause.
    let mut lines = error.lines();
    let (first, last) =
        (lines.next()?, lines.next_back().map(|line| format!(" ... {line}")).unwrap_or_default());
    Some(format!("{key:?}: {first:.200}{last:.200}"))
}

/// Writes into `out` what has finished, as it does. An earlier result there stays whole until the end.
fn follow(client: &Client, job: JobId, out: Option<&Path>) -> anyhow::Result<JobStatus> {
    let bar = record_bar("running");
    let (mut told, mut last_line) = (BTreeSet::new(), Instant::now());
    let mut is_first = true;
    let mut early =
        out.filter(|out| !has_result(out) && matches!(s3::location(out), Ok(None))).map(|out| (out, None));
    loop {
        let status = client.status(job, REFRESH).map_err(|error| match error {
            CallError::NoAnswer { url, cause, .. } if !is_first => {
                anyhow!("lost the node at {url} ({cause}), but the job is safe: run `meshctl wait {job}` on any live node")
            }
            other => other.into(),
        })?;
        let waiting = status.waiting_for.iter().map(|cause| format!("waiting: {cause}"));
        for line in status.log.iter().cloned().chain(waiting) {
            if told.insert(line.clone()) {
                bar.suspend(|| tell(line));
            }
        }
        if status.has_ended() {
            return Ok(status);
        }
        if let Some((out, so_far)) = &mut early {
            *so_far = so_far.take().or_else(|| SoFar::of(&status));
            // Fetching the result meets the same fault again, if it is one that lasts.
            if so_far
                .as_mut()
                .is_none_or(|so_far| bar.suspend(|| so_far.fetch(client, &status, out)).is_err())
            {
                early = None;
            }
        }
        if let (Some(step), Some(percent)) = (status.steps.last(), status.percent) {
            if bar.is_hidden() && bar.message() != printable(step) {
                tell(format_args!("{percent}%: {step}"));
            }
            bar.set_style(step_style());
            bar.set_length(100);
            bar.set_position(percent.into());
            bar.set_message(printable(step));
            is_first = false;
            continue;
        }
        let records = status.records;
        bar.set_length(records.total);
        bar.set_position(records.done);
        if std::mem::take(&mut is_first) {
            // What was done before this command began says nothing of the rate.
            bar.reset_eta();
        }
        bar.set_message(if records.total > 0 && records.done == records.total { "(merging)" } else { "" });
        if bar.is_hidden() && status.state == JobState::Running && last_line.elapsed() >= LINE_PERIOD {
            last_line = Instant::now();
            let (done, total, left) =
                (HumanCount(records.done), HumanCount(records.total), HumanDuration(bar.eta()));
            tell(format_args!("{done} of {total} done, {:.0} a second, {left} left", bar.per_sec()));
        }
    }
}

/// Such as "done in 1.2 s on 3 nodes: 140 faces, 83 images, 0 failures".
pub fn summary(status: &JobStatus) -> String {
    let mut counts: Vec<_> = status.tallies.iter().map(|(name, &count)| counted(count, name)).collect();
    counts.push(counted(status.records.failed, "failures"));
    let nodes = match (status.nodes.len() as u64, status.records.cached) {
        (0, _) => "from the cache".into(),
        (nodes, 0) => format!("on {}", counted(nodes, "nodes")),
        (nodes, cached) => {
            format!("on {}, with {} from the cache", counted(nodes, "nodes"), counted(cached, "records"))
        }
    };
    // A workload that has several methods names the job's in its parameters.
    let method =
        status.params["method"].as_str().map(|name| format!(", by {}", printable(name))).unwrap_or_default();
    format!("done in {:.1} s {nodes}{method}: {}", status.elapsed_ms as f64 / 1000.0, counts.join(", "))
}
