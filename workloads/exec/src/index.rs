//! `retry.jsonl`, which tells a retry what of a result is the commands' own. A folder may hold an older result's files
//! beside them, or those of a merge.

use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};

use crate::batch_output::Unrun;

/// Of this file, and of the fields of `errors.jsonl` that a retry reads.
pub const INDEX_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    File {
        path: Key,
        key: Key,
        /// Its path in the command's current folder, if it was not written under `$MESH_OUT`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        made: Option<Key>,
    },
    /// How many the job had, and their [`crate::input_list::InputList::checksum`] in hexadecimal.
    Total { format: u32, records: u64, checksum: String },
    /// Records that a stop has left unrun, with the place of their output.
    Unrun { unrun: Unrun, stdout_at: u64 },
    /// In the place of the total, if some records are neither run nor listed as unrun.
    Stopped { stopped_after: u64 },
    /// Where the collected standard output is, if not in `stdout`.
    Unmerged { stdout: Key },
}

pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("lines are plain structs");
    bytes.push(b'\n');
    bytes
}
