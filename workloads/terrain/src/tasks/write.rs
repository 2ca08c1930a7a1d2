//! Writes a layer as a cloud-optimised GeoTIFF.

use std::path::Path;

use gdal::raster::{Buffer, GdalType};
use gdal::{Dataset, Metadata};
use mesh_terrain_cli::Layer;
use mesh_workload::{Host, TaskError};

use crate::files::{self, Fault};
use crate::payload::{WriteTask, Written};
use crate::sheet::Sheet;
use crate::{crs, gdal_setup};

const NO_DATA: f32 = -9999.0;
/// Overviews that pick cells need no arithmetic, which could differ between processors.
const RESAMPLING: &str = "NEAREST";

pub fn write(writing: &WriteTask, host: &mut dyn Host) -> Result<Written, TaskError> {
    let fill = |path: &Path, host: &mut dyn Host| match writing.layer {
        Layer::Hillshade => write_plain(writing, path, Some(0.0), |value| value as u8, host),
        Layer::Count => {
            write_plain(writing, path, None, |value| if value.is_nan() { 0 } else { value.to_bits() }, host)
        }
        _ => write_plain(
            writing,
            path,
            Some(NO_DATA.into()),
            |value| if value.is_nan() { NO_DATA } else { value },
            host,
        ),
    };
    files::store_cog(&writing.layer.file_name(), RESAMPLING, host, fill).map(Written)
}

fn write_plain<T: GdalType + Copy>(
    writing: &WriteTask,
    path: &Path,
    no_data: Option<f64>,
    convert: impl Fn(f32) -> T,
    host: &mut dyn Host,
) -> Result<Dataset, Fault> {
    let WriteTask { frame, extent, layer, sheets } = writing;
    let mut dataset = files::create_plain::<T>(path, *extent, 1)?;
    let [west, _, _, north] = frame.edges(*extent);
    dataset.set_geo_transform(&[west, frame.cell, 0.0, north, 0.0, -frame.cell])?;
    if !frame.reference.wkt.is_empty() {
        dataset.set_projection(&frame.reference.wkt)?;
    }
    if !matches!(layer, Layer::Hillshade | Layer::Count) {
        dataset.set_metadata_item("HEIGHT_UNIT", &crs::unit_name(frame.reference.up), "")?;
    }
    let mut band = dataset.rasterband(1)?;
    if no_data.is_some() {
        band.set_no_data_value(no_data)?;
    }
    gdal_setup::take_failure();
    for page in &sheets.pages {
        for sheet in page.read::<Sheet>(host)? {
            let cells = sheet.cells.within(*extent);
            if cells.is_empty() {
                continue;
            }
            let (raster, size) = (sheet.read(host)?, (cells.width(), cells.height()));
            let mut values = Vec::with_capacity(raster.values.len());
            for row in sheet.cells.rows_of(cells).rev() {
                values.extend(raster.values[row].iter().map(|&value| convert(value)));
            }
            let corner = ((cells.west - extent.west) as isize, (extent.north - cells.north) as isize);
            band.write(corner, size, &mut Buffer::new(size, values))?;
            host.show_progress();
        }
    }
    Ok(dataset)
}
