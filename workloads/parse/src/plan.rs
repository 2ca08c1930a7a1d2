//! Cuts the input's lines into tasks of about equal cost. Where a cut falls depends on the lines around it.

use std::collections::BTreeSet;
use std::mem::take;

use mesh_grammar::text::GZIP_MAGIC;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Stage, TableWriter, Task};
use mesh_protocols::pack::{Key, Record, Span};
use mesh_protocols::{Cutter, DataError, Digest};
use mesh_workload::records::{Inputs, stage_of_maps};
use mesh_workload::{Computation, Host, TaskError};
use serde::{Deserialize, Serialize};

use crate::flags::{MAX_WORDS, Params};
use crate::survey::Survey;
use crate::tokens;
use crate::workload::map_grammar;

/// Costs are rough microseconds on a core. With a large grammar, smaller tasks would leave many lanes empty.
const TASKS: Cutter = Cutter::new(500_000, 300_000, 2_000_000);
const FILE_COST: u64 = 1000;
const LINE_COST: u64 = 10;
const BYTES_PER_COST: u64 = 16;
pub const MAX_LINE_BYTES: usize = 64 << 20;
const UTF_16_MARKS: [[u8; 2]; 2] = [[0xff, 0xfe], [0xfe, 0xff]];

/// Whole lines of one file.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// With only the spans that hold them.
    pub record: Record,
    /// Where they lie within those spans.
    pub bytes: std::ops::Range<u64>,
    /// From 1, or [`UNREADABLE`].
    pub first_line: u64,
    pub ends_file: bool,
}

/// Marks a piece that stands for a file which could not be opened, such as an object that is refused.
pub const UNREADABLE: u64 = 0;

#[derive(Default, Serialize, Deserialize)]
pub struct Pieces(pub Vec<Piece>);

impl Format for Pieces {
    const NAME: &'static str = "lines to parse";
}

struct Planner {
    params: Params,
    table: TableWriter<Task>,
    cutter: Cutter,
    sentences: u64,
    /// Of the task that is being filled.
    pieces: Vec<Piece>,
    lines: Vec<Digest>,
    cost: u64,
}

pub fn cut(job: &Computation, params: Params, host: &mut dyn Host) -> Result<Stage, TaskError> {
    let (table, pieces, lines) = Default::default();
    let mut planner = Planner { params, table, cutter: TASKS, sentences: 0, pieces, lines, cost: 0 };
    let mut inputs = Inputs::open(job, host)?;
    let mut short_files = Survey::default();
    while let Some(record) = inputs.next(host)? {
        let survey = planner.add_file(&record, host)?;
        if survey.is_short() {
            short_files.absorb(survey);
        } else {
            survey.judge(|| map_grammar(job, host))?;
        }
    }
    short_files.judge(|| map_grammar(job, host))?;
    if !planner.pieces.is_empty() || inputs.records == 0 {
        planner.end_task(host)?;
    }
    Ok(stage_of_maps(planner.table.finish(host)?, planner.sentences))
}

impl Planner {
    fn add_file(&mut self, record: &Record, host: &mut dyn Host) -> Result<Survey, TaskError> {
        let mut survey = Survey::default();
        let (mut line, mut start, mut end, mut first_line, mut lines) = (Vec::new(), 0, 0, 1, 0);
        for span in &record.spans {
            let bytes = match span.read(host) {
                Err(DataError::Invalid(_)) if end == 0 => {
                    self.pieces.push(piece(record, 0..1, UNREADABLE, true));
                    self.end_task(host)?;
                    return Ok(survey);
                }
                read => read?,
            };
            if end == 0 {
                check_start(&record.key, &bytes)?;
            }
            for part in bytes.split_inclusive(|&byte| byte == b'\n') {
                line.extend(part);
                end += part.len() as u64;
                if line.len() > MAX_LINE_BYTES {
                    let place = format!("line {} of {:?}", lines + 1, record.key);
                    return Err(TaskError::Job(format!(
                        "{place} is over 64 MiB long: give each sentence a line"
                    )));
                } else if part.ends_with(b"\n") {
                    lines += 1;
                    self.params.checks_tokens.then(|| survey.add(&record.key, lines, &line));
                    if self.add_line(&take(&mut line)) {
                        self.pieces.push(piece(record, start..end, first_line, false));
                        self.end_task(host)?;
                        (start, first_line) = (end, lines + 1);
                    }
                }
            }
        }
        self.params.checks_tokens.then(|| survey.add(&record.key, lines + 1, &line));
        let is_full = !line.is_empty() && self.add_line(&line);
        self.pieces.push(piece(record, start..end, first_line, true));
        self.cost += FILE_COST;
        if is_full || self.cutter.cuts_after(&record.identity(), FILE_COST) {
            self.end_task(host)?;
        }
        Ok(survey)
    }

    /// Returns whether the task ends with it.
    fn add_line(&mut self, line: &[u8]) -> bool {
        let words = tokens::split(&String::from_utf8_lossy(line), self.params.is_space()).count();
        let parsed = if words <= self.params.max_words.min(MAX_WORDS).into() { words as u64 } else { 0 };
        let cost = self.params.cost().of_sentence(parsed) + LINE_COST + line.len() as u64 / BYTES_PER_COST;
        let digest = Digest::of(line);
        self.lines.push(digest);
        (self.cost, self.sentences) = (self.cost + cost, self.sentences + 1);
        self.cutter.cuts_after(&digest, cost)
    }

    fn end_task(&mut self, host: &mut dyn Host) -> Result<(), DataError> {
        let (pieces, lines) = (take(&mut self.pieces), take(&mut self.lines));
        // Errors name their file and line, so those are part of what a task is.
        let places = pieces.iter().map(|piece| {
            (&piece.record.key, piece.first_line, piece.bytes.end - piece.bytes.start, piece.ends_file)
        });
        let chunks = pieces.iter().flat_map(|piece| &piece.record.spans).map(|span| span.chunk);
        let task = Task {
            identity: Digest::of_value("lines", &(Vec::from_iter(places), &lines)),
            inputs: BTreeSet::from_iter(chunks).into_iter().collect(),
            cost: take(&mut self.cost),
            records: lines.len() as u32,
            payload: codec::encode(&Pieces(pieces)).into(),
        };
        self.table.push(host, task)
    }
}

fn check_start(key: &Key, bytes: &[u8]) -> Result<(), TaskError> {
    match bytes.first_chunk() {
        Some(&GZIP_MAGIC) => {
            Err(TaskError::Job(format!("{key:?} is gzipped: unpack it, so that many nodes can read it")))
        }
        Some(mark) if UTF_16_MARKS.contains(mark) => {
            Err(TaskError::Job(format!("{key:?} is UTF-16 text: save it as UTF-8")))
        }
        _ => Ok(()),
    }
}

fn piece(record: &Record, bytes: std::ops::Range<u64>, first_line: u64, ends_file: bool) -> Piece {
    let placed = record
        .spans
        .iter()
        .scan(0, |end, span| Some((std::mem::replace(end, *end + u64::from(span.len)), span)));
    let touched = placed
        .skip_while(|(at, span)| at + u64::from(span.len) <= bytes.start)
        .take_while(|(at, _)| *at < bytes.end);
    let (offsets, spans): (Vec<u64>, Vec<Span>) = touched.map(|(at, span)| (at, span.clone())).unzip();
    let first = offsets.first().copied().unwrap_or(bytes.start);
    let record = Record::new(record.key.clone(), spans);
    Piece { record, bytes: bytes.start - first..bytes.end - first, first_line, ends_file }
}
