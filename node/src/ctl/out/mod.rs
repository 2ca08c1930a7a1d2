//! What keeps a result in `--out` apart from earlier ones, and from the user's own files.
//!
//! A list beside the result says what `meshctl` wrote. Whatever still matches that list may be replaced or removed.
//! Anything else is the user's: it stays, or is set aside if the result needs its name.

pub mod folder;
pub mod in_bucket;
pub mod in_folder;

use mesh_protocols::pack::Key;

use super::text::{counted, tell};

const LIST: &str = ".meshd-result";
/// Has a numbered folder for each time that files were in the way.
const SET_ASIDE: &str = ".meshd-replaced";
/// Other programs take it to say that the result is whole.
pub const SUCCESS: &str = "_SUCCESS";

/// Such files are no part of any input.
pub fn is_bookkeeping(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|name| name == LIST.as_bytes() || name == SET_ASIDE.as_bytes())
}

fn set_aside_in(number: u64) -> String {
    format!("{SET_ASIDE}/{number}/")
}

fn tell_set_aside(count: u64, first: &Key, place: &str) {
    let count = counted(count, "files");
    tell(format_args!("moved {count} of yours that the result would replace, such as {first:?}, to {place}"));
}

fn tell_changed(key: &Key) {
    tell(format_args!("{key:?} is of an earlier result, and stays because it has been changed since"));
}
