//! Where a big record is cut into chunks. The constants are part of the format.

use fastcdc::v2020::FastCDC;

const MIN_BYTES: usize = 512 << 10;
const MEAN_BYTES: usize = 1 << 20;
pub const MAX_CUT_BYTES: usize = 2 << 20;

/// The length of the next chunk. `rest` must be over [`MAX_CUT_BYTES`] long, or reach the record's end. A task that cuts
/// its output so writes the very chunks that a pack of it will have.
pub fn next_cut(rest: &[u8]) -> usize {
    FastCDC::new(rest, MIN_BYTES, MEAN_BYTES, MAX_CUT_BYTES).next().map_or(rest.len(), |cut| cut.length)
}
