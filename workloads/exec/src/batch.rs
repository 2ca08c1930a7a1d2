//! What a map task is to do.

use mesh_protocols::codec::Format;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_workload::{Computation, Host, TaskError};
use serde::{Deserialize, Serialize};

use crate::batch_output::Kind;
use crate::open::Line;

/// A task lists the chunks of a record with up to this many.
const MAX_LISTED_SPANS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Batch(pub Vec<Step>);

impl Format for Batch {
    const NAME: &'static str = "a batch of commands";
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    Run(Item),
    /// Stands for a run of each number from `first`.
    Numbers {
        first: i64,
        number: u64,
        count: u16,
    },
    /// Bytes of an earlier result, to be put in the new one.
    Keep {
        key: Key,
        kind: Kind,
        spans: Vec<Span>,
    },
    /// How many records passed in the earlier run.
    Kept(u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    /// Its place in the job, from 1.
    pub number: u64,
    pub key: Key,
    pub content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    /// A number or a line.
    None,
    Listed(Vec<Span>),
    /// It is looked up in the input when it runs. So is an executable.
    Large,
    /// A command of an open job, which comes as JSON.
    #[serde(skip)]
    Line(Box<Line>),
}

impl Batch {
    pub fn listed_spans(&self) -> impl Iterator<Item = &Span> {
        self.0.iter().flat_map(|step| match step {
            Step::Run(Item { content: Content::Listed(spans), .. }) => &spans[..],
            _ => &[],
        })
    }

    /// With each `Numbers` spelled out.
    pub fn steps(self, digits: u8) -> impl Iterator<Item = Step> {
        self.0.into_iter().flat_map(move |step| match step {
            Step::Numbers { first, number, count } => {
                let item = |offset: u16| Item {
                    number: number.saturating_add(offset.into()),
                    key: key_of(first.saturating_add(offset.into()), digits),
                    content: Content::None,
                };
                (0..count).map(item).map(Step::Run).collect()
            }
            step => vec![step],
        })
    }
}

pub fn key_of(value: i64, digits: u8) -> Key {
    Key::new(format!("{value:0width$}", width = digits.into()))
}

impl Item {
    pub fn of_record(number: u64, Record { key, spans, is_executable }: Record) -> Self {
        let is_listed = spans.len() <= MAX_LISTED_SPANS && !is_executable;
        Self { number, key, content: if is_listed { Content::Listed(spans) } else { Content::Large } }
    }

    /// If it is a file.
    pub fn record(&self, job: &Computation, host: &mut dyn Host) -> Result<Option<Record>, TaskError> {
        match &self.content {
            Content::None | Content::Line(_) => Ok(None),
            Content::Listed(spans) => Ok(Some(Record::new(self.key.clone(), spans.clone()))),
            Content::Large => match find(job, &self.key, host)? {
                Some(record) => Ok(Some(record)),
                None => Err(TaskError::Job(format!("the input has no record {:?}", self.key))),
            },
        }
    }
}

pub fn find(job: &Computation, key: &Key, host: &mut dyn Host) -> Result<Option<Record>, TaskError> {
    Ok(job.inputs.iter().find_map(|&pack| PackCursor::find(host, pack, key).transpose()).transpose()?)
}
