//! What a program reports on standard error.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Hadoop's own limit.
const MAX_COUNTERS: usize = 120;
const MAX_NAME_BYTES: usize = 192;

#[derive(Debug, PartialEq, Eq)]
pub enum Report<'a> {
    Counter {
        group: &'a str,
        name: &'a str,
        amount: i64,
    },
    Status(&'a str),
    /// It has the prefix, but is neither of those.
    Malformed,
    Log,
}

impl<'a> Report<'a> {
    pub fn parse(line: &'a str, prefix: &str) -> Self {
        let Some(report) = line.strip_prefix(prefix) else { return Self::Log };
        if let Some(status) = report.strip_prefix("status:") {
            return Self::Status(status.trim());
        }
        let fields = report.strip_prefix("counter:").unwrap_or_default().trim().trim_end_matches(',');
        match fields.split(',').collect::<Vec<_>>()[..] {
            [group, name, amount] => {
                amount.parse().map_or(Self::Malformed, |amount| Self::Counter { group, name, amount })
            }
            _ => Self::Malformed,
        }
    }
}

/// Totals by `GROUP.NAME`. Past the limit the last names are dropped, so that the totals that remain are right
/// in whatever order they were added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub totals: BTreeMap<String, i64>,
    pub has_dropped: bool,
}

impl Counters {
    pub fn add(&mut self, mut name: String, amount: i64) {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let total = self.totals.entry(name).or_default();
        *total = total.wrapping_add(amount);
        if self.totals.len() > MAX_COUNTERS {
            self.totals.pop_last();
            self.has_dropped = true;
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.has_dropped |= other.has_dropped;
        other.totals.into_iter().for_each(|(name, amount)| self.add(name, amount));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_has_exactly_three_fields() {
        let parse = |line| Report::parse(line, "reporter:");
        assert_eq!(
            parse("reporter:counter: a b,c,-7 "),
            Report::Counter { group: "a b", name: "c", amount: -7 }
        );
        assert_eq!(parse("reporter:status: half, done"), Report::Status("half, done"));
        assert_eq!(parse("counter:a,b,1"), Report::Log);
        for line in
            ["reporter:counter:a,1", "reporter:counter:a,b,c,1", "reporter:counter:a,b, 1", "reporter:x"]
        {
            assert_eq!(parse(line), Report::Malformed, "{line}");
        }
    }

    #[test]
    fn the_counters_that_are_kept_have_whole_totals() {
        let mut counters = Counters::default();
        (0..200).rev().chain(0..200).for_each(|number| counters.add(format!("{number:03}"), 1));
        assert!(counters.has_dropped);
        assert_eq!(counters.totals, (0..MAX_COUNTERS).map(|number| (format!("{number:03}"), 2)).collect());
    }
}
