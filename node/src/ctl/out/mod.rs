//! What keeps a result in `--out` apart from earlier ones, and from the user's own files.
//!
//! A list beside the result says what `meshctl` wrote. Whatever still matches that list may be replaced or removed.
//! Anything else is the user's: it stays, or is set aside if the result needs its name.

pub mod folder;
pub mod in_bucket;
pub mod in_folder;

use mesh_protocols::job::JobState;
use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};

use super::text::{counted, tell};
use crate::api::JobStatus;

const LIST: &str = ".meshd-result";
/// Has a numbered folder for each time that files were in the way.
pub const SET_ASIDE: &str = ".meshd-replaced";
/// Other programs take it to say that the result is whole.
pub const SUCCESS: &str = "_SUCCESS";

/// A typo or an empty input must not cost the last result, which may have no other copy.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Worth {
    Useful,
    /// The job failed or has not ended, or no record passed.
    Fruitless,
}

impl Worth {
    pub fn of(job: &JobStatus) -> Self {
        let has_any = job.records.done > job.records.failed || job.tallies.values().any(|&count| count > 0);
        if job.state == JobState::Done && has_any { Self::Useful } else { Self::Fruitless }
    }

    /// Whether such a result sets the files of an `earlier` one aside, instead of removing them.
    fn spares(self, earlier: Self) -> bool {
        (self, earlier) == (Self::Fruitless, Self::Useful)
    }
}

/// Such files are no part of any input.
pub fn is_bookkeeping(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|name| name == LIST.as_bytes() || name == SET_ASIDE.as_bytes())
}

fn set_aside_in(number: u64) -> String {
    format!("{SET_ASIDE}/{number}/")
}

fn tell_set_aside(count: u64, first: &Key, place: &str) {
    let count = counted(count, "files");
    tell(format_args!("moved {count} that would have been lost, such as {first:?}, to {place}"));
}

fn tell_removed(keys: &[&Key]) {
    if let Some(first) = keys.first() {
        let count = counted(keys.len() as u64, "files");
        tell(format_args!("removed {count} of the last result that this one has not, such as {first:?}"));
    }
}

fn tell_changed(key: &Key) {
    tell(format_args!("{key:?} is of an earlier result, and stays because it has been changed since"));
}
