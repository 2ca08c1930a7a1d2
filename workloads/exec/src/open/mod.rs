//! `exec` as an open job. Its client gives each command, with the files that go with it, and reads a [`journal`] of what
//! each did.

pub mod journal;
mod placer;
mod task;

use mesh_protocols::{Blob, ChunkSource, DataError};
use mesh_workload::records::MergedParts;
pub(crate) use placer::{Placer, check_strays};
pub(crate) use task::read_task;
pub use task::{Line, Payload, Sent, Stamp, batch_size, is_heavy};

use crate::STDOUT;
use crate::batch_output::Tag;

/// Where the standard output of a task's commands lies. It may be a task of any `exec` job.
pub fn stdout_of(output: Blob, source: &mut dyn ChunkSource) -> Result<Vec<Blob>, DataError> {
    let ((mut parts, _), mut pieces) = (MergedParts::<Tag>::open(source, &[output])?, Vec::new());
    while let Some(part) = parts.next(source)? {
        pieces.extend((part.key == STDOUT.into()).then_some(part.body));
    }
    Ok(pieces)
}
