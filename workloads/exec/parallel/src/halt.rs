//! When `--halt` stops a run, and the exit status that the run ends with.

use std::str::FromStr;

/// The exit status for more than 100 failures.
const MANY_FAILED: u64 = 101;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    GoOn,
    StartNoMore,
    KillAll,
}

/// The value of `--halt`. By default, never.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Halt(Option<Rule>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Rule {
    verdict: Verdict,
    counted: Counted,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Counted {
    Failed,
    Succeeded,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Count(u64),
    Percent(f64),
}

impl Halt {
    pub(crate) fn needs_total(self) -> bool {
        matches!(self.0, Some(Rule { limit: Limit::Percent(_), .. }))
    }
}

impl FromStr for Halt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rule = match text {
            "never" | "0" => return Ok(Self(None)),
            "1" => rule("soon,fail=1"),
            "2" => rule("now,fail=1"),
            "-1" => rule("soon,success=1"),
            "-2" => rule("now,success=1"),
            _ => rule(text).or_else(|| rule(&format!("soon,fail={}%", text.strip_suffix('%')?))),
        };
        rule.map(|rule| Self(Some(rule))).ok_or(
            "give now or soon, then fail, success or done with a count or a percentage, as in now,fail=1",
        )
    }
}

fn rule(text: &str) -> Option<Rule> {
    let (when, why) = text.split_once(',')?;
    let (counted, limit) = why.split_once('=')?;
    let verdict = match when {
        "now" => Verdict::KillAll,
        "soon" => Verdict::StartNoMore,
        _ => return None,
    };
    let counted = match counted {
        "fail" => Counted::Failed,
        "success" => Counted::Succeeded,
        "done" => Counted::Done,
        _ => return None,
    };
    let limit = match limit.strip_suffix('%') {
        Some(part) => Limit::Percent(part.parse().ok().filter(|&part| part > 0.0 && part <= 100.0)?),
        None => Limit::Count(limit.parse().ok().filter(|&count| count > 0)?),
    };
    Some(Rule { verdict, counted, limit })
}

/// Counts the commands that end in this run. Those that `--resume` skips do not count, even if they failed.
#[derive(Debug)]
pub struct Tally {
    halt: Halt,
    total: Option<u64>,
    done: u64,
    failed: u64,
    /// With the exit status at that moment.
    halted: Option<(Verdict, u8)>,
}

impl Tally {
    pub fn new(halt: Halt, total: Option<u64>) -> Self {
        Self { halt, total, done: 0, failed: 0, halted: None }
    }

    /// `status` is from the last try, and is 128 plus the signal for a command that was killed.
    /// Once the verdict is to stop, it stays so.
    pub fn add(&mut self, status: i32) -> Verdict {
        self.done += 1;
        self.failed += u64::from(status != 0);
        if let Some(rule) = self.halt.0.filter(|rule| self.halted.is_none() && self.has_reached(rule)) {
            let exit_status = match (rule.counted, rule.limit) {
                (Counted::Succeeded, _) => 0,
                (_, Limit::Count(1)) => u8::try_from(status).unwrap_or(u8::MAX),
                _ => self.exit_status(),
            };
            self.halted = Some((rule.verdict, exit_status));
        }
        self.halted.map_or(Verdict::GoOn, |(verdict, _)| verdict)
    }

    pub fn exit_status(&self) -> u8 {
        let failures = match self.total.filter(|_| self.halt.needs_total()) {
            Some(total) => (self.failed * 100).div_ceil(total.max(1)),
            None => self.failed,
        };
        self.halted.map_or(failures.min(MANY_FAILED) as u8, |(_, exit_status)| exit_status)
    }

    fn has_reached(&self, rule: &Rule) -> bool {
        let count = match rule.counted {
            Counted::Failed => self.failed,
            Counted::Succeeded => self.done - self.failed,
            Counted::Done => self.done,
        };
        match rule.limit {
            Limit::Count(limit) => count >= limit,
            Limit::Percent(part) => {
                self.total.is_some_and(|total| count as f64 * 100.0 >= part * total as f64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_stops_and_exits_as_its_rule_says() {
        for (halt, ran, exit_status) in [
            ("never", 6, 4),
            ("now,fail=1", 1, 3),
            ("soon,fail=2", 2, 2),
            ("now,fail=50%", 4, 50),
            ("now,fail=90%", 6, 67),
            ("soon,success=2", 5, 0),
            ("now,done=50%", 3, 34),
        ] {
            let mut tally = Tally::new(halt.parse().unwrap(), Some(6));
            let _ = [3, 4, 0, 5, 0, 6].into_iter().find(|&status| tally.add(status) != Verdict::GoOn);
            assert_eq!((tally.done, tally.exit_status()), (ran, exit_status), "{halt}");
        }
        let mut tally = Tally::new(Halt::default(), None);
        assert!((0..300).all(|_| tally.add(1) == Verdict::GoOn) && tally.exit_status() == 101);
    }
}
