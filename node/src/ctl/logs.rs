//! A job's log: what was submitted, the mesh's notes, what its commands print, and how it stands.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::JobId;
use mesh_protocols::job::{JobState, Tail};
use serde::Serialize;

use super::arguments::Format;
use super::client::Client;
use super::follow::summary;
use super::stdout::Stdout;
use super::text::{counted, print_json, print_line};
use crate::api::JobStatus;
use crate::api::word;

const REFRESH: Duration = Duration::from_millis(250);

#[derive(Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "lowercase")]
enum Line {
    Submitted(String),
    Note(String),
    Stdout(String),
    Stderr(String),
    Waiting(String),
    State(String),
}

impl Line {
    fn text(self) -> String {
        let (Self::Submitted(text)
        | Self::Note(text)
        | Self::Stdout(text)
        | Self::Stderr(text)
        | Self::Waiting(text)
        | Self::State(text)) = self;
        text
    }
}

/// Following, JSON is one object a line.
pub fn logs(client: &Client, job: JobId, follows: bool, format: Format) -> anyhow::Result<()> {
    let (mut status, mut seen) = (client.status(job, Duration::ZERO)?, Seen::default());
    let mut lines = vec![Line::Submitted(format!(
        "submitted {} on {} with {}",
        status.workload, status.title, status.params
    ))];
    let mut stdout = (follows && status.workload == mesh_exec::CLI.name).then(Stdout::default);
    loop {
        let is_last = !follows || status.has_ended();
        lines.extend(seen.news(&status, is_last));
        let mut show = |line| match format.json {
            true => print_json(&line),
            false => print_line(Line::text(line)),
        };
        if let Some(stdout) = &mut stdout {
            lines.drain(..).try_for_each(&mut show)?;
            stdout.show_news(client, &status, &mut |text| show(Line::Stdout(text)))?;
        }
        lines.extend(is_last.then(|| state_lines(&status)).into_iter().flatten().map(Line::State));
        if format.json && !follows {
            print_json(&lines)?
        } else {
            lines.drain(..).try_for_each(show)?
        }
        if is_last {
            return Ok(());
        }
        status = client.status(job, REFRESH)?;
    }
}

#[derive(Default)]
struct Seen {
    notes: BTreeSet<String>,
    waiting_for: Option<String>,
    /// The series of standard error, and the number of its next line.
    position: (u32, u64),
}

impl Seen {
    fn news(&mut self, status: &JobStatus, is_last: bool) -> Vec<Line> {
        let mut news: Vec<_> = status
            .log
            .iter()
            .filter(|&note| self.notes.insert(note.clone()))
            .cloned()
            .map(Line::Note)
            .collect();
        let Tail { series, first, lines } = &status.stderr;
        // A coordinator that does not lead has none.
        if !lines.is_empty() {
            let next = if *series == self.position.0 { self.position.1 } else { 0 };
            news.extend(
                (*first > next)
                    .then(|| format!("({} left out)", counted(first - next, "lines")))
                    .map(Line::Stderr),
            );
            news.extend(lines.iter().skip(next.saturating_sub(*first) as usize).cloned().map(Line::Stderr));
            self.position = (*series, next.max(first.saturating_add(lines.len() as u64)));
        }
        if std::mem::replace(&mut self.waiting_for, status.waiting_for.clone()) != status.waiting_for
            && !is_last
        {
            news.extend(status.waiting_for.iter().map(|cause| Line::Waiting(format!("waiting: {cause}"))));
        }
        news
    }
}

fn state_lines(status: &JobStatus) -> Vec<String> {
    let shares =
        status.nodes.iter().map(|(node, &count)| format!("node {node} ran {}", counted(count, "tasks")));
    let state = match (status.state, status.error.as_ref().or(status.waiting_for.as_ref())) {
        (JobState::Done, _) => summary(status),
        (state, Some(cause)) => format!("{}: {cause}", word(state)),
        (state, None) => {
            format!("{}, with {} of {} records done", word(state), status.records.done, status.records.total)
        }
    };
    shares.chain([state]).collect()
}
