//! Input that is read in place and cannot be, such as an object that is refused. It costs only its own lines.

use std::collections::BTreeMap;

use mesh_protocols::DataError;
use mesh_protocols::pack::{Key, PackBuilder, PackInfo};
use mesh_workload::records::{ERRORS_FILE, error_line};
use mesh_workload::{Host, TaskError};
use serde::{Deserialize, Serialize};

use crate::splits::Split;

/// A split of which no line reached a mapper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnreadSplit {
    file: Key,
    cause: String,
    size: u64,
    /// Only a file's last split knows it.
    file_size: Option<u64>,
}

impl UnreadSplit {
    /// Tells a split that would not open because its start cannot be read from one that has any other fault.
    pub fn confirm(split: &Split, error: TaskError, host: &mut dyn Host) -> Result<Self, TaskError> {
        let first =
            split.spans.first().filter(|span| span.link.is_some() && matches!(error, TaskError::Job(_)));
        let Some(Err(DataError::Invalid(cause))) = first.map(|span| span.read(host)) else {
            return Err(error);
        };
        let end = split.placed_spans().last().map(|(place, _)| place.end);
        let file_size = end.filter(|&end| end == split.bytes.end);
        Ok(Self { file: split.file.clone(), cause, size: split.size(), file_size })
    }
}

/// Returns a pack that holds `errors.jsonl`, and the number of its lines.
pub fn list(splits: Vec<UnreadSplit>, host: &mut dyn Host) -> Result<(PackInfo, u64), TaskError> {
    let (mut errors, mut count) = (PackBuilder::default(), 0);
    // A file's splits come in order, and several inputs may have a file of one name.
    let mut begun = BTreeMap::<Key, (u64, String)>::new();
    for UnreadSplit { file, cause, size, file_size } in splits {
        let size = size.saturating_add(begun.remove(&file).map_or(0, |(before, _)| before));
        if file_size == Some(size) {
            errors.append(host, &ERRORS_FILE.into(), &error_line(&file, &cause))?;
            count += 1;
        } else {
            begun.insert(file, (size, cause));
        }
    }
    match begun.pop_first() {
        Some((file, (_, cause))) => {
            Err(TaskError::Job(format!("only part of {file} could be read: {cause}")))
        }
        None => Ok((errors.finish(host)?, count)),
    }
}
