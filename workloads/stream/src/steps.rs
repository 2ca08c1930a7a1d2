//! What a map task and a reduce task do.

use mesh_protocols::Blob;
use mesh_protocols::job::Table;
use mesh_workload::{Host, TaskError};

use crate::contract::{Aggregator, Lines};
use crate::input::{KeyValueText, SortedText, SplitText, Text};
use crate::parts::Parts;
use crate::programs::{Programs, Role, TakeLine, TaskFailure};
use crate::settings::Program;
use crate::shuffle::{Index, Merge, SortLimits, Sorter};
use crate::splits::Split;
use crate::task::{Outcome, Totals};
use crate::unread::UnreadSplit;

/// One attempt at a task.
pub struct Steps<'a> {
    pub programs: Programs<'a>,
    pub limits: &'a SortLimits,
}

impl Steps<'_> {
    pub fn map(mut self, splits: &[Split], host: &mut dyn Host) -> Result<Outcome, TaskFailure> {
        let (settings, mut input_lines) = (self.programs.settings, 0);
        let (mut parts, mut sorter) = (Parts::new(settings), Sorter::new(&settings.map_output, self.limits));
        let mut unread = Vec::new();
        for split in splits {
            let text = match SplitText::open(split, &self.limits.folder, settings.is_strict, host) {
                Ok(text) => text,
                Err(error) => {
                    unread.push(UnreadSplit::confirm(split, error, host)?);
                    continue;
                }
            };
            if settings.reducers() > 0 {
                input_lines +=
                    self.map_split(split, text, &mut |line, host| sorter.push(line, host), host)?;
            } else {
                let fields = &settings.map_output.fields;
                parts.begin(split.number, host)?;
                input_lines += self.map_split(
                    split,
                    text,
                    &mut |line, host| parts.push(fields.split(line), host),
                    host,
                )?;
                parts.end(host)?;
            }
        }
        let combines = settings.combiner.as_ref().zip(splits.first()).filter(|_| !sorter.is_empty());
        let mut records = sorter.finish(host)?;
        if let Some((command, split)) = combines {
            let mut text = SortedText::new(records, &settings.reduce_input_separator);
            let mut sorter = Sorter::new(&settings.combiner_output, self.limits);
            let program = (Role::Combiner(split), &command[..]);
            self.programs.run(program, &mut text, &mut |line, host| sorter.push(line, host), host)?;
            drop(text);
            records = sorter.finish(host)?;
        }
        let sorted = Index::store(records, host)?;
        Ok(Outcome { sorted, unread, ..self.finish(parts, input_lines, host)? })
    }

    /// Returns how many lines it read.
    fn map_split(
        &mut self,
        split: &Split,
        mut plain: SplitText<'_>,
        take: &mut TakeLine<'_>,
        host: &mut dyn Host,
    ) -> Result<u64, TaskFailure> {
        let settings = self.programs.settings;
        let text: &mut dyn Text = match &settings.map_input {
            Some(format) => &mut KeyValueText::new(&mut plain, format),
            None => &mut plain,
        };
        if let Program::Command(command) = &settings.mapper {
            self.programs.run((Role::Mapper(split), command), text, take, host)?;
        } else {
            let mut lines = Lines::new(split.file.to_string());
            while let Some(block) = text.next_block(host)? {
                lines.push(block, |line| take(line, host))?;
            }
        }
        Ok(plain.lines)
    }

    pub fn reduce(
        mut self,
        partition: u32,
        mapped: &Table,
        host: &mut dyn Host,
    ) -> Result<Outcome, TaskFailure> {
        let (settings, mut runs) = (self.programs.settings, Vec::new());
        for output in mapped.read::<Blob>(host).map_err(TaskError::from)? {
            runs.extend(output.decode::<Outcome>(host).map_err(TaskError::from)?.sorted.run(partition));
        }
        let has_input = !runs.is_empty();
        let (mut records, mut parts) = (Merge::new(runs, self.limits, host)?, Parts::new(settings));
        parts.begin(partition, host)?;
        match &settings.reducer {
            Program::Identity => {
                while let Some(record) = records.next(host)? {
                    (0..record.count).try_for_each(|_| parts.push((record.key, record.value), host))?;
                }
            }
            Program::Aggregate => aggregate(records, &mut parts, host)?,
            Program::Command(command) => {
                let mut text = SortedText::new(records.into(), &settings.reduce_input_separator);
                let mut take = |line: &[u8], host: &mut dyn Host| {
                    if has_input { parts.push(settings.reduce_output.split(line), host) } else { Ok(()) }
                };
                self.programs.run((Role::Reducer(partition), command), &mut text, &mut take, host)?;
            }
        }
        parts.end(host)?;
        Ok(self.finish(parts, 0, host)?)
    }

    fn finish(self, parts: Parts<'_>, input_lines: u64, host: &mut dyn Host) -> Result<Outcome, TaskError> {
        let Programs { counters, side_files, .. } = self.programs;
        let totals = Totals { input_lines, output_lines: parts.lines, counters };
        Ok(Outcome { packs: [parts.finish(host)?, side_files].concat(), totals, ..Outcome::default() })
    }
}

fn aggregate(mut records: Merge, parts: &mut Parts<'_>, host: &mut dyn Host) -> Result<(), TaskError> {
    let mut open: Option<Aggregator> = None;
    loop {
        let record = records.next(host)?;
        if let Some(complete) = open.take_if(|open| record.is_none_or(|record| record.key != open.key())) {
            let (name, result) = complete.finish();
            parts.push((&name, &result), host)?;
        }
        let Some(record) = record else { return Ok(()) };
        let aggregator = match &mut open {
            Some(aggregator) => aggregator,
            None => open.insert(Aggregator::new(record.key).map_err(TaskError::Job)?),
        };
        aggregator.add(record.value, record.count).map_err(TaskError::Job)?;
    }
}
