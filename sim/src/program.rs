//! The simulated job as a user's program: a record fails without harming its worker, and is tried again from a draft.

use mesh_protocols::Digest;
use mesh_protocols::job::{Computation, DeviceChoice, JobSpec};
use mesh_protocols::pack::Key;
use mesh_protocols::worker::AttemptReport;

use crate::workload::{FAILED, RecordFault};

const MARK: &str = " program";
const TRIES: u32 = 3;
/// A record of these bytes fails its first try.
pub const FLAKY: &[u8] = b"flaky";

pub fn adapt(spec: &mut JobSpec) {
    spec.computation.params += MARK;
    spec.device = DeviceChoice::Cpu;
}

pub(crate) fn is_program(job: &Computation) -> bool {
    job.params.ends_with(MARK)
}

/// Returns the lines, the report, and the sound records that failed. In a draft, a failing record's line has its tries.
pub(crate) fn attempt(
    records: &[(Key, bytes::Bytes)],
    draft: &str,
    is_missing: bool,
) -> (String, AttemptReport, Vec<Key>) {
    let (mut lines, mut report, mut wronged, mut earlier) =
        (String::new(), AttemptReport::default(), Vec::new(), draft.lines());
    for (key, bytes) in records {
        let before = earlier.next().and_then(|line| line.split_once(' ')).map_or("#0", |(_, state)| state);
        let state = match before.strip_prefix('#').and_then(|tries| tries.parse::<u32>().ok()) {
            None => before.into(),
            Some(tries)
                if is_missing || RecordFault::of(bytes).is_some() || (bytes == FLAKY && tries == 0) =>
            {
                wronged.extend(is_missing.then(|| key.clone()));
                report.error = format!("{key}: exit status 1");
                if tries + 1 < TRIES { format!("#{}", tries + 1) } else { FAILED.into() }
            }
            Some(tries) => {
                (report.passed, report.mended) = (report.passed + 1, report.mended + u32::from(tries > 0));
                format!("{:.16}", Digest::of(bytes))
            }
        };
        report.failing += u32::from(state.starts_with('#'));
        report.given_up += u32::from(state == FAILED);
        lines += &format!("{key} {state}\n");
    }
    report.is_final = report.failing == 0;
    (lines, report, wronged)
}
