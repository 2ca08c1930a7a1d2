//! The last lines that a job's programs wrote to standard error.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Tail {
    /// Numbering restarts when this changes, as it does with the job's leader.
    pub series: u32,
    /// The number of the first line, from 0.
    pub first: u64,
    #[schema(value_type = Vec<String>)]
    pub lines: VecDeque<String>,
}

impl Tail {
    /// Drops lines from the front until the rest fit.
    pub fn shorten(&mut self, max_bytes: usize) {
        let weight = |line: &String| line.len() + size_of::<String>();
        let mut bytes: usize = self.lines.iter().map(weight).sum();
        while bytes > max_bytes
            && let Some(line) = self.lines.pop_front()
        {
            (bytes, self.first) = (bytes - weight(&line), self.first + 1);
        }
    }
}
