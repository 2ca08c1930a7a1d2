//! Prints what commands print, lands their files and logs them, as each ends.
//!
//! A command may come twice: in a draft and in its task's output, or in that and in the job's result. Its number tells.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use indicatif::ProgressBar;
use mesh_command::os_text;
use mesh_exec::open::journal::{Entry, Journal, Ran};
use mesh_parallel::{Joblog, Tally, Verdict, write_tagged};
use mesh_protocols::job::{IDLE, JobState};
use mesh_protocols::{Blob, JobId, NodeId};
use roaring::RoaringTreemap;

use super::Session;
use super::flow::{Flow, INTERRUPTED};
use super::landing::{Arriving, Landing};
use crate::api::{Output, OutputQuery};
use crate::ctl::OUTPUT_CLOSED;
use crate::ctl::client::{CallError, Client};
use crate::ctl::text::{record_bar, tell};
use crate::recent::Recent;

const OUTPUT_WAIT_MS: u64 = 1000;
const STATUS_PERIOD: Duration = Duration::from_secs(2);
const RECENT_CHUNKS: usize = 4;

/// Which of a journal's commands may be printed now.
#[derive(Clone, Copy, PartialEq)]
enum Printing {
    All,
    /// A draft may lack a command that is to be tried again.
    InSequence,
    None,
}

/// A command whose entries are being read.
struct Reading {
    ran: Ran,
    is_new: bool,
    streams: [Vec<Blob>; 2],
    arriving: Option<Arriving>,
    received_bytes: u64,
}

/// Standard output. Once its reader has gone, as `head` does, the files still have to land.
#[derive(Default)]
struct Terminal {
    is_closed: bool,
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match rustix::io::write(io::stdout(), bytes).map_err(io::Error::from) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                self.is_closed = true;
                Ok(bytes.len())
            }
            other => other,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Delivery<'a> {
    client: &'a Client,
    chunks: Recent<&'a Client>,
    job: JobId,
    session: &'a Session,
    landing: Landing,
    tally: Tally,
    joblog: Option<Joblog>,
    hosts: BTreeMap<NodeId, String>,
    out: BufWriter<Terminal>,
    bar: ProgressBar,
    /// The bar cannot be asked while it is suspended.
    has_bar: bool,
    delivered: RoaringTreemap,
    printed: RoaringTreemap,
    /// With `-k`: the task whose turn it is, and the outputs of later ones, with whether each is a draft.
    turn: u32,
    held: BTreeMap<u32, (Blob, bool)>,
    told: BTreeSet<String>,
    is_halted: bool,
    is_killed: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(
        client: &'a Client,
        job: JobId,
        session: &'a Session,
        tally: Tally,
        joblog: Option<Joblog>,
    ) -> Result<Self, CallError> {
        let (delivered, printed, held, told) = Default::default();
        Ok(Self {
            client,
            chunks: Recent::new(client, RECENT_CHUNKS),
            job,
            session,
            landing: Landing::new(os_text(&session.folder).into(), job, session.started),
            tally,
            hosts: if joblog.is_some() { client.host_names()? } else { BTreeMap::new() },
            joblog,
            out: BufWriter::new(Terminal::default()),
            bar: ProgressBar::hidden(),
            has_bar: false,
            delivered,
            printed,
            turn: 0,
            held,
            told,
            is_halted: false,
            is_killed: false,
        })
    }

    pub fn show_bar(&mut self, is_shown: bool, total: Option<u64>) {
        if is_shown {
            (self.bar, self.has_bar) = (record_bar("running"), true);
            self.bar.set_length(total.unwrap_or(0));
        }
    }

    pub fn follow(mut self, flow: &Flow) -> anyhow::Result<ExitCode> {
        let (job, ended) = (self.job, self.read_all(flow));
        self.bar.finish_and_clear();
        self.landing.conclude();
        self.joblog.as_mut().map(Joblog::flush).transpose()?;
        let stopped = ended.map_err(|error| match error.downcast_ref() {
            Some(CallError::NoAnswer { url, cause, .. }) => {
                anyhow!(
                    "lost the node at {url} ({cause}): `meshctl wait {job}` takes the job up on any live node"
                )
            }
            _ => error,
        })?;
        let error = flow.take_error().inspect(|_| drop(self.client.cancel(job)));
        match (error, stopped) {
            _ if self.out.get_ref().is_closed => Ok(OUTPUT_CLOSED.into()),
            _ if flow.is_interrupted() => Ok(INTERRUPTED.into()),
            _ if self.is_killed => Ok(self.tally.exit_status().into()),
            (Some(error), Some(cause)) if error.is::<CallError>() => bail!("job {job} {cause}"),
            (Some(error), _) => Err(error),
            (_, Some(cause)) => bail!("job {job} {cause}"),
            _ => Ok(self.tally.exit_status().max(self.landing.has_failed().into()).into()),
        }
    }

    /// Says how the job was stopped, if it was.
    fn read_all(&mut self, flow: &Flow) -> anyhow::Result<Option<String>> {
        let mut query = OutputQuery { cursor: None, wait_ms: OUTPUT_WAIT_MS };
        let mut status_at = Instant::now() + STATUS_PERIOD / 2;
        while !flow.is_over() {
            let page = self.client.outputs(self.job, &mut query)?;
            page.outputs.iter().try_for_each(|output| self.take(output, flow))?;
            self.out.flush()?;
            self.joblog.as_mut().map(Joblog::flush).transpose()?;
            if self.out.get_ref().is_closed && !self.is_killed {
                // The job of a `meshctl wait` is not this command's to cancel.
                if flow.given() == 0 {
                    return Ok(None);
                }
                flow.close(None);
                self.is_killed = true;
                drop(self.client.cancel(self.job));
            }
            if page.ended {
                return self.read_result(flow);
            }
            if Instant::now() >= status_at {
                status_at = Instant::now() + STATUS_PERIOD;
                self.tell_status()?;
            }
        }
        self.release_held(flow).map(|()| None)
    }

    fn tell_status(&mut self) -> Result<(), CallError> {
        let status = self.client.status(self.job, Duration::ZERO)?;
        let cause = status.waiting_for.filter(|cause| status.state == JobState::Waiting && cause != IDLE);
        for line in status.log.into_iter().chain(cause.map(|cause| format!("waiting: {cause}"))) {
            if self.told.insert(line.clone()) {
                self.bar.suspend(|| tell(format_args!("meshctl: {line}")));
            }
        }
        Ok(())
    }

    fn read_result(&mut self, flow: &Flow) -> anyhow::Result<Option<String>> {
        let status = self.client.status(self.job, Duration::ZERO)?;
        if let Some(result) = status.result.filter(|_| !flow.is_over()) {
            let journal = Journal::of_result(result, &mut self.chunks)?;
            self.read(journal, Printing::All, flow)?;
        }
        self.release_held(flow)?;
        let counts = format!("when {} of {} commands had ended", self.delivered.len(), status.records.total);
        Ok(match status.state {
            JobState::Cancelled => Some(format!("was cancelled {counts}")),
            JobState::Failed => Some(format!("failed {counts}: {}", status.error.unwrap_or_default())),
            _ => None,
        })
    }

    fn take(&mut self, output: &Output, flow: &Flow) -> anyhow::Result<()> {
        let (blob, is_turn) = (output.blob()?, output.task == self.turn);
        let printing = match (self.session.keeps_order, is_turn, output.draft) {
            (false, ..) | (true, true, false) => Printing::All,
            (true, true, true) => Printing::InSequence,
            (true, false, _) => Printing::None,
        };
        self.read_output(blob.clone(), printing, flow)?;
        if self.session.keeps_order && !is_turn {
            self.held.insert(output.task, (blob, output.draft));
        } else if self.session.keeps_order && !output.draft {
            self.turn += 1;
            while let Some((blob, is_draft)) = self.held.remove(&self.turn) {
                self.read_output(blob, if is_draft { Printing::InSequence } else { Printing::All }, flow)?;
                self.turn += u32::from(!is_draft);
            }
        }
        Ok(())
    }

    fn release_held(&mut self, flow: &Flow) -> anyhow::Result<()> {
        for (blob, _) in std::mem::take(&mut self.held).into_values() {
            self.read_output(blob, Printing::All, flow)?;
        }
        Ok(self.out.flush()?)
    }

    fn read_output(&mut self, output: Blob, printing: Printing, flow: &Flow) -> anyhow::Result<()> {
        let journal = Journal::of_output(output, &mut self.chunks)?;
        self.read(journal, printing, flow)
    }

    fn read(&mut self, mut journal: Journal, printing: Printing, flow: &Flow) -> anyhow::Result<()> {
        while let Some(Entry::Begin(ran)) = journal.next(&mut self.chunks)? {
            let (is_new, streams) = (!self.delivered.contains(ran.number), Default::default());
            let mut command = Reading { ran, is_new, streams, arriving: None, received_bytes: 0 };
            while let Some(entry) = journal.next(&mut self.chunks)?
                && self.read_entry(&mut command, entry)?
            {}
            let is_next = command.ran.number == self.printed.max().unwrap_or(0).saturating_add(1);
            if (printing == Printing::All || (printing == Printing::InSequence && is_next))
                && self.printed.insert(command.ran.number)
            {
                self.bar.clone().suspend(|| self.print(&command))?;
            }
            if self.delivered.insert(command.ran.number) {
                self.count(&command, flow)?;
            }
        }
        Ok(())
    }

    /// Returns whether the command has more.
    fn read_entry(&mut self, command: &mut Reading, entry: Entry) -> anyhow::Result<bool> {
        if let Some(arriving) = command.arriving.take_if(|_| !matches!(entry, Entry::Bytes(_))) {
            self.landing.finish(command.ran.number, arriving);
        }
        match entry {
            Entry::Begin(_) | Entry::End => return Ok(false),
            Entry::Stdout(piece) => command.streams[0].push(piece),
            Entry::Stderr(piece) => command.streams[1].push(piece),
            _ if !command.is_new => {}
            Entry::File(made) => command.arriving = self.landing.begin(made),
            Entry::Bytes(piece) => {
                command.received_bytes += piece.size();
                if let Some(mut arriving) = command.arriving.take() {
                    match arriving.file.write_all(&piece.read(&mut self.chunks)?) {
                        Ok(()) => command.arriving = Some(arriving),
                        Err(error) => self.landing.abandon(arriving, &error),
                    }
                }
            }
            Entry::EmptyFolder(path) => self.landing.make_folder(&path),
            Entry::Deleted(path) => self.landing.note_deletion(command.ran.number, &path),
        }
        Ok(true)
    }

    fn print(&mut self, Reading { ran, streams: [stdout, stderr], .. }: &Reading) -> anyhow::Result<()> {
        let (tag, chunks) = (Some(ran.tag.as_bytes()).filter(|_| self.session.tags), &mut self.chunks);
        let mut copy = |pieces: &[Blob], mut out: &mut dyn Write| {
            let mut is_at_line_start = true;
            pieces.iter().try_for_each(|piece| match (piece.read(chunks)?, tag) {
                (bytes, Some(tag)) => anyhow::Ok(write_tagged(&mut out, tag, &bytes, &mut is_at_line_start)?),
                (bytes, None) => Ok(out.write_all(&bytes)?),
            })
        };
        copy(stdout, &mut self.out)?;
        // Both may go to one terminal.
        if !stderr.is_empty() || ran.error.is_some() || self.has_bar {
            self.out.flush()?;
            let mut errors = BufWriter::new(io::stderr());
            copy(stderr, &mut errors)?;
            errors.flush()?;
        }
        if let Some(error) = &ran.error {
            tell(format_args!("meshctl: command {} ({:.200}): {error}", ran.number, ran.script.to_string()));
        }
        Ok(())
    }

    fn count(
        &mut self,
        Reading { ran, streams, received_bytes, .. }: &Reading,
        flow: &Flow,
    ) -> anyhow::Result<()> {
        let &Ran { number, start, took, status, signal, sent_bytes: sent, .. } = ran;
        // An earlier `meshctl wait` may have logged it.
        if let Some(joblog) = self.joblog.as_mut().filter(|joblog| !joblog.done().contains(number)) {
            let host = self.hosts.entry(ran.node).or_insert_with(|| ran.node.to_string());
            let (received, script) =
                (received_bytes + streams[0].iter().map(Blob::size).sum::<u64>(), ran.script.as_bytes());
            joblog.add(&mesh_parallel::Entry {
                number,
                host,
                start,
                took,
                sent,
                received,
                status,
                signal,
                script,
            })?;
        }
        let verdict = self.tally.add(if status == 0 && signal > 0 { 128 + signal } else { status });
        if verdict != Verdict::GoOn && !std::mem::replace(&mut self.is_halted, true) {
            flow.close(None);
            self.out.flush()?;
            self.bar.suspend(|| {
                tell(format_args!(
                    "meshctl: --halt ends the run after command {number}: {:.200}",
                    ran.script.to_string()
                ))
            });
            self.is_killed = verdict == Verdict::KillAll && self.client.cancel(self.job).is_ok();
        }
        self.bar.set_length(flow.given().max(self.bar.length().unwrap_or(0)));
        self.bar.inc(1);
        flow.deliver(took);
        Ok(())
    }
}
