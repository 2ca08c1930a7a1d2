//! One attempt at a batch: which of its records have passed, failed or not been tried, and the drafts that say so.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use mesh_protocols::Blob;
use mesh_workload::records::Counts;
use mesh_workload::{AttemptReport, Host, TaskError};

use crate::batch::{Step, key_of};
use crate::batch_output::{BatchOutput, Failed, Kind, Tag, Unrun};

pub const COLLECTED: &str = "collected files";
pub const PASSED: &str = "records";
pub const KEPT: &str = "kept records";
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(400);
/// A checkpoint writes all that is inline again. So once that is more than a ledger holds, the next waits until the batch
/// has grown by this part, or for a minute. It also keeps to a rate.
const CHECKPOINT_GROWTH: u32 = 8;
const LONG_CHECKPOINT_PAUSE: Duration = Duration::from_secs(60);
const CHECKPOINT_BYTES_PER_MS: u64 = 1000;

pub struct Round {
    pub batch_output: BatchOutput,
    pub counts: Counts,
    pub failed: BTreeMap<u32, Failed>,
    pub untried_from: u32,
    pub report: AttemptReport,
    pub new_failures: u32,
    /// It has all that its batch keeps of an earlier result.
    has_kept: bool,
    /// When the last checkpoint was, and how many records this attempt had ended by then.
    checkpoint: (Instant, u32),
}

impl Round {
    pub fn new(spool: &Path) -> Self {
        let (counts, failed, report) = Default::default();
        let (batch_output, checkpoint) = (BatchOutput::new(spool), (Instant::now(), 0));
        Self {
            batch_output,
            counts,
            failed,
            untried_from: 0,
            report,
            new_failures: 0,
            has_kept: false,
            checkpoint,
        }
    }

    pub fn resume(&mut self, draft: Blob, host: &mut dyn Host) -> Result<(), TaskError> {
        let (counts, open) = self.batch_output.resume(draft, host)?;
        (self.counts, self.untried_from) = (counts, u32::MAX);
        for Tag { position, kind } in open {
            match kind {
                Kind::Failed(record) => drop(self.failed.insert(position, *record)),
                Kind::Unrun(_) => self.has_kept = true,
                _ => self.untried_from = position,
            }
        }
        Ok(())
    }

    pub fn count(&mut self, name: &str, count: u64) {
        if count > 0 {
            *self.counts.tallies.entry(name.into()).or_default() += count;
        }
    }

    /// This comes before any command, so that every draft has it all.
    pub fn keep(&mut self, steps: &[Step], host: &mut dyn Host) -> Result<(), TaskError> {
        let from = if self.has_kept { steps.len() } else { self.untried_from as usize };
        for (position, step) in (0..).zip(steps).skip(from) {
            match step {
                &Step::Kept(count) => drop(self.counts.tallies.insert(KEPT.into(), count)),
                Step::Keep { key, kind, spans } => {
                    self.count(COLLECTED, matches!(kind, Kind::Made(_)).into());
                    let kinds = [kind.clone()].into_iter().chain(std::iter::repeat(Kind::Bytes));
                    for (span, kind) in spans.iter().zip(kinds) {
                        self.batch_output.add(key, Tag { position, kind }, &span.read(host)?[..], host)?;
                    }
                }
                Step::Run(_) | Step::Numbers { .. } => {}
            }
        }
        Ok(())
    }

    /// If records have ended since the last one, a while ago.
    pub fn checkpoint(&mut self, steps: &[Step], host: &mut dyn Host) -> Result<(), TaskError> {
        let ended = self.report.passed + self.new_failures;
        let (bytes, (last, ended_then)) = (self.batch_output.inline_bytes(), self.checkpoint);
        let has_grown =
            bytes <= Blob::MAX_INLINE_OUTPUT as u64 || ended - ended_then > ended / CHECKPOINT_GROWTH;
        let pause = if has_grown { CHECKPOINT_PAUSE } else { LONG_CHECKPOINT_PAUSE };
        if ended > ended_then
            && last.elapsed() >= pause.max(Duration::from_millis(bytes / CHECKPOINT_BYTES_PER_MS))
        {
            let draft = self.store(steps, false, host)?;
            host.checkpoint(draft);
            self.checkpoint = (Instant::now(), ended);
        }
        Ok(())
    }

    pub fn store(&mut self, steps: &[Step], is_final: bool, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let failed =
            |(&position, record): (_, &Failed)| Tag { position, kind: Kind::Failed(record.clone().into()) };
        let mut marks = Vec::from_iter(self.failed.iter().map(failed));
        let unrun = unrun(steps, self.untried_from, 0);
        marks.extend(unrun.first().map(|first| Tag { position: first.position, kind: Kind::Untried }));
        marks.extend(unrun);
        self.batch_output.store(self.counts.clone(), marks, is_final, host)
    }

    /// The output of batches that a stop has left undone.
    pub fn stand_in(
        spool: &Path,
        steps: &[Step],
        digits: u8,
        host: &mut dyn Host,
    ) -> Result<Blob, TaskError> {
        let mut round = Self::new(spool);
        round.keep(steps, host)?;
        round.batch_output.store(round.counts, unrun(steps, 0, digits), false, host)
    }
}

/// The marks for the records from a position on.
fn unrun(steps: &[Step], from: u32, digits: u8) -> Vec<Tag> {
    let (mut marks, mut is_open) = (Vec::<(u32, Unrun)>::new(), false);
    for (position, step) in (0..).zip(steps).skip(from as usize) {
        let next = match *step {
            Step::Run(ref item) => {
                Unrun { first: item.key.clone(), last: item.key.clone(), number: item.number, count: 1 }
            }
            Step::Numbers { first, number, count } => {
                let last = key_of(first.saturating_add(i64::from(count) - 1), digits);
                Unrun { first: key_of(first, digits), last, number, count: count.into() }
            }
            Step::Keep { .. } | Step::Kept(_) => {
                is_open = false;
                continue;
            }
        };
        let apart = match marks.last_mut().filter(|_| is_open) {
            Some((_, last)) => last.extend(next),
            None => Some(next),
        };
        marks.extend(apart.map(|next| (position, next)));
        is_open = true;
    }
    marks.into_iter().map(|(position, unrun)| Tag { position, kind: Kind::Unrun(unrun.into()) }).collect()
}
