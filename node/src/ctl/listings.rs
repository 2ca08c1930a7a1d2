//! The commands that only print: as JSON for programs, or as tables for people.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use indicatif::HumanDuration;
use mesh_protocols::JobId;
use mesh_protocols::job::{JobState, RunningRecord};
use mesh_protocols::pack::PackCursor;
use serde::Serialize;

use super::arguments::Format;
use super::client::Client;
use super::follow::summary;
use super::text::{bytes, counted, print_json, print_line, print_table, printable, tell};
use crate::api::{DeviceCounts, JobQuery, JobStatus, RecordEntry, word};

const LISTED_RECORDS: usize = 20;
const LISTED_JOBS: usize = 1000;
const WHY_LOOKS: usize = 8;
const WHY_PAUSE: Duration = Duration::from_millis(500);

pub fn invite(client: &Client, format: Format) -> anyhow::Result<()> {
    let invitation = client.invite()?;
    if format.json {
        return Ok(print_json(&invitation)?);
    }
    let is_loopback =
        |address: &String| address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback());
    if io::IsTerminal::is_terminal(&io::stdout()) {
        let place = if invitation.addresses.iter().all(is_loopback) {
            "this machine only"
        } else {
            "another machine"
        };
        tell(format_args!(
            "run `MESH_JOIN=TICKET meshd` on {place}; whoever has this ticket can use the mesh:"
        ));
    }
    Ok(print_line(invitation.ticket)?)
}

pub fn view(client: &Client, job: Option<JobId>, format: Format) -> anyhow::Result<()> {
    anyhow::ensure!(
        !client.access().url.starts_with(super::endpoint::MESH_SCHEME),
        "a browser cannot use mesh://: run this on a node and reach it through `ssh -L`, or give the node a --tls-cert"
    );
    job.map(|job| client.status(job, Duration::ZERO)).transpose()?;
    let (access, page) = (client.access(), job.map(|job| format!("&job={job}")).unwrap_or_default());
    let url = format!("{}/#pass={}{page}", access.url, client.pass()?);
    if format.json {
        return Ok(print_json(&serde_json::json!({"url": url}))?);
    }
    let port = |url: &str| url.rsplit(':').next().unwrap_or_default().to_owned();
    if io::IsTerminal::is_terminal(&io::stdout()) {
        let own_port = port(&access.url);
        match &access.https {
            Some(https) => {
                tell(format_args!("from another machine, start it with https://HOST:{}/", port(https)))
            }
            None if access.url.starts_with("http://127.") => tell(format_args!(
                "from another machine, first run `ssh -L {own_port}:127.0.0.1:{own_port} HOST`"
            )),
            None => {}
        }
        tell("open this link within ten minutes:");
    }
    Ok(print_line(url)?)
}

pub fn nodes(client: &Client, format: Format) -> anyhow::Result<()> {
    let nodes = client.nodes()?;
    if format.json {
        return Ok(print_json(&nodes)?);
    }
    let mut held_up = BTreeMap::<String, Vec<String>>::new();
    for node in &nodes {
        node.upkeep_waiting_for
            .iter()
            .for_each(|cause| held_up.entry(cause.clone()).or_default().push(node.id.to_string()));
    }
    let growth = nodes.iter().find_map(|node| node.growth.clone());
    let rows = nodes.into_iter().map(|node| {
        let mut workloads: Vec<_> = node.workloads.into_iter().map(|workload| workload.name).collect();
        workloads.sort();
        workloads.dedup();
        [
            node.id.to_string(),
            if node.is_self { format!("{} (this)", node.name) } else { node.name },
            if node.leaving { format!("{} (leaving)", word(node.state)) } else { word(node.state) },
            node.slots.to_string(),
            node.gpu_count.to_string(),
            node.queued.saturating_add(node.busy.into()).to_string(),
            bytes(node.stored_bytes),
            node.free_storage_bytes.map(bytes).unwrap_or_default(),
            workloads.join(","),
            node.addresses.join(","),
        ]
    });
    print_table(
        ["ID", "NAME", "STATE", "SLOTS", "GPUS", "TASKS", "STORED", "FREE", "RUNS", "ADDRESS"],
        rows,
    )?;
    for (cause, nodes) in held_up {
        let place = if let [node] = &nodes[..] {
            format!("node {node}")
        } else {
            counted(nodes.len() as u64, "nodes")
        };
        tell(format_args!("on {place}, {cause}"));
    }
    growth.inspect(|growth| tell(growth));
    Ok(())
}

pub fn packs(client: &Client, all: bool, format: Format) -> anyhow::Result<()> {
    let (shown, hidden): (Vec<_>, Vec<_>) =
        client.packs()?.into_iter().partition(|pack| all || pack.name.is_some());
    if format.json {
        return Ok(print_json(&shown)?);
    }
    let rows = shown.into_iter().map(|pack| {
        [
            pack.name.unwrap_or_else(|| "-".into()),
            pack.records.to_string(),
            bytes(pack.size),
            pack.id.to_string(),
        ]
    });
    print_table(["NAME", "RECORDS", "SIZE", "ID"], rows)?;
    if !hidden.is_empty() {
        tell(format_args!("--all also lists {}", counted(hidden.len() as u64, "unnamed packs")));
    }
    Ok(())
}

/// Streams, as a pack may have millions.
pub fn records(mut client: &Client, pack: &str, format: Format) -> anyhow::Result<()> {
    let id = client.resolve(pack)?;
    let mut cursor = PackCursor::open(&mut client, id)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let (opening, closing) = if format.json { ("[", "]\n") } else { ("", "") };
    let mut separator = "";
    write!(out, "{opening}")?;
    while let Some(record) = cursor.next(&mut client)? {
        let line = RecordEntry { size: record.size(), key: record.key };
        if format.json {
            write!(out, "{}{}", std::mem::replace(&mut separator, ",\n"), serde_json::to_string(&line)?)?;
        } else {
            writeln!(out, "{:>12}  {}", line.size, printable(line.key))?;
        }
    }
    write!(out, "{closing}")?;
    Ok(out.flush()?)
}

fn age(job: &JobStatus) -> String {
    let submitted = SystemTime::UNIX_EPOCH + Duration::from_millis(job.submitted_unix_ms);
    format!("{} ago", HumanDuration(submitted.elapsed().unwrap_or_default()))
}

pub fn jobs(client: &Client, query: JobQuery, format: Format) -> anyhow::Result<()> {
    if format.json {
        let mut out = io::stdout().lock();
        out.write_all(&client.jobs_as_json(&query)?)?;
        return Ok(writeln!(out)?);
    }
    let jobs = client.jobs(&JobQuery { limit: query.limit.or(Some(LISTED_JOBS)), ..query.clone() })?;
    let may_be_cut = query.limit.is_none() && jobs.len() == LISTED_JOBS;
    let rows = jobs.into_iter().map(|job| {
        let records = format!("{}/{}", job.records.done, job.records.total);
        let state = match job.records.failed {
            0 => word(job.state),
            failed => format!("{} ({failed} failed)", word(job.state)),
        };
        [job.id.to_string(), state, records, age(&job), job.workload, job.title]
    });
    print_table(["ID", "STATE", "RECORDS", "SUBMITTED", "WORKLOAD", "TITLE"], rows)?;
    if may_be_cut {
        tell(format_args!(
            "the list stops at {LISTED_JOBS} jobs: raise --limit, or pick by --state, --workload or --title"
        ));
    }
    Ok(())
}

pub fn status(client: &Client, job: JobId, format: Format) -> anyhow::Result<()> {
    let status = client.status(job, Duration::ZERO)?;
    if format.json {
        return Ok(print_json(&status)?);
    }
    let (tasks, records) = (status.tasks, status.records);
    let listed = |items: Vec<String>| Some(items.join(", ")).filter(|list| !list.is_empty());
    let work = |DeviceCounts { tasks, records, busy_ms }| {
        let (records, seconds) = (counted(records, "records"), busy_ms as f64 / 1e3);
        (tasks > 0).then(|| format!("{}, {records}, busy for {seconds:.1} s", counted(tasks, "tasks")))
    };
    let fields = [
        ("job", Some(format!("{job}: {} {}, submitted {}", status.workload, status.title, age(&status)))),
        ("state", Some(if status.state == JobState::Done { summary(&status) } else { word(status.state) })),
        (
            "step",
            status.steps.last().zip(status.percent).map(|(step, percent)| format!("{percent}%: {step}")),
        ),
        ("waiting", status.waiting_for.clone()),
        ("error", status.error.clone()),
        ("records", Some(format!("{} of {} done, {} failed", records.done, records.total, records.failed))),
        ("tasks", Some(format!("{} of {} done, {} cached", tasks.done, tasks.total, tasks.cached))),
        ("cpu", work(status.devices.cpu)),
        ("gpu", work(status.devices.gpu)),
        (
            "nodes",
            listed(
                status
                    .nodes
                    .iter()
                    .map(|(node, &count)| format!("{node} ({})", counted(count, "tasks")))
                    .collect(),
            ),
        ),
        ("merges", listed(status.merges.iter().map(ToString::to_string).collect())),
        ("result", status.result.map(|result| result.to_string())),
        ("copies", status.result_copies.map(|copies| copies.to_string())),
    ];
    for (name, value) in fields {
        value.map(|value| print_line(format_args!("{name:8} {value}"))).transpose()?;
    }
    let hosts = if status.running.is_empty() { BTreeMap::new() } else { client.host_names()? };
    for RunningRecord { node, task, key, elapsed_ms } in status.running.iter().take(LISTED_RECORDS) {
        let (what, host) =
            (key.clone().unwrap_or(format!("task {task}")), hosts.get(node).map_or("", String::as_str));
        print_line(format_args!(
            "running  {what}, on {host} ({node}) for {:.1} s",
            *elapsed_ms as f64 / 1e3
        ))?;
    }
    if let more @ 1.. = status.running.len().saturating_sub(LISTED_RECORDS) {
        print_line(format_args!("running  and {more} more, which --json lists"))?;
    }
    Ok(())
}

/// A job that has only just stopped moving is watched for a moment, until its coordinators can tell why.
pub fn why(client: &Client, job: JobId, format: Format) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Explanation {
        id: JobId,
        state: JobState,
        why: String,
    }
    let mut status = client.status(job, Duration::ZERO)?;
    let done = status.tasks.done;
    for _ in 0..WHY_LOOKS {
        if status.waiting_for.is_none() && !status.has_ended() && status.tasks.done == done {
            status = client.status(job, WHY_PAUSE)?;
        }
    }
    let (tasks, records) = (status.tasks, status.records);
    let why = match (status.state, status.error.clone().or(status.waiting_for.clone())) {
        (JobState::Done, _) => format!("nothing holds it up: it was {}", summary(&status)),
        (JobState::Cancelled, _) => "it was cancelled".into(),
        (JobState::Failed, cause) => format!("it failed: {}", cause.unwrap_or_default()),
        (_, Some(cause)) => cause,
        _ if tasks.total == 0 => "nothing holds it up: its input is being cut into tasks".into(),
        _ => format!("nothing holds it up: {} of {} records are done", records.done, records.total),
    };
    Ok(if format.json {
        print_json(&Explanation { id: job, state: status.state, why })
    } else {
        print_line(why)
    }?)
}
