//! Decodes a photo once, for all the tiles that it shows.

use mesh_protocols::chunk::write_value;
use mesh_workload::{Host, TaskError};

use crate::payload::{Laid, Rectifying};
use crate::photo;
use crate::rectified::Rectified;

pub fn rectify(
    Rectifying { record, camera, cell }: &Rectifying,
    host: &mut dyn Host,
) -> Result<Laid, TaskError> {
    let pixels = photo::decode(&record.read(host)?)
        .map_err(|cause| TaskError::Node(format!("{:?}: {cause}", record.key)))?;
    let rectified = Rectified::make(&pixels, camera, *cell, host)?;
    Ok(Laid { photo: write_value(host, &rectified)?, chunks: rectified.chunks })
}
