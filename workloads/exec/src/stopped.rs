//! Accounts for the batches that a stop has left undone, so that a retry can run just those records.

use mesh_protocols::job::{Table, TableWriter, Task};
use mesh_protocols::{Blob, codec};
use mesh_workload::{Computation, Host, TaskError};

use crate::batch::Batch;
use crate::params::Params;
use crate::plan;
use crate::round::Round;

/// Undone batches that follow each other share a stand-in, up to about this many steps.
const MAX_STEPS: usize = 16_384;

/// Puts stand-ins in the place of the empty outputs.
pub fn fill_gaps(
    job: &Computation,
    params: &Params,
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Table, TaskError> {
    let known: Vec<Blob> = outputs.read(host)?;
    if known.iter().all(|output| output.size() > 0) {
        return Ok(outputs.clone());
    }
    let spool = host.data_folder().map_or_else(std::env::temp_dir, Into::into);
    let (mut known, mut filled, mut steps) =
        (known.into_iter().peekable(), TableWriter::default(), Vec::new());
    // The same job always gives the same batches.
    for page in plan::plan(job, params, host)?.table.pages {
        for task in page.read::<Task>(host)? {
            if let Some(output) = known.next().filter(|output| output.size() > 0) {
                filled.push(host, output)?;
                continue;
            }
            steps.extend(codec::decode::<Batch>(&task.payload)?.0);
            if steps.len() >= MAX_STEPS || known.peek().is_none_or(|next| next.size() > 0) {
                let stand_in = Round::stand_in(&spool, &std::mem::take(&mut steps), params.digits, host)?;
                filled.push(host, stand_in)?;
            }
        }
    }
    Ok(filled.finish(host)?)
}
