//! Writes a layer as a cloud-optimised GeoTIFF.
//!
//! GDAL makes one only as a copy, so the sheets first go into a plain, sparse GeoTIFF on the node's disk.

use std::error::Error;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use gdal::raster::{Buffer, GdalType, RasterCreationOptions};
use gdal::{Dataset, DriverManager, Metadata};
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_protocols::worker::WORK_FOLDER;
use mesh_terrain_front::Layer;
use mesh_workload::{Host, TaskError};

use crate::duty::{Writing, Written};
use crate::sheet::Sheet;
use crate::{crs, gdal_setup};

const NO_DATA: f32 = -9999.0;
const PLAIN_OPTIONS: [&str; 3] = ["TILED=YES", "SPARSE_OK=TRUE", "BIGTIFF=YES"];
/// Overviews that pick cells need no arithmetic, which could differ between processors.
const COG_OPTIONS: [&str; 6] = [
    "COMPRESS=DEFLATE",
    "LEVEL=1",
    "PREDICTOR=YES",
    "RESAMPLING=NEAREST",
    "BIGTIFF=IF_SAFER",
    "SPARSE_OK=TRUE",
];
const COPY_BYTES: usize = 4 << 20;
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

type Fault = Box<dyn Error + Send + Sync>;

pub fn write(writing: &Writing, host: &mut dyn Host) -> Result<Written, TaskError> {
    write_pack(writing, host).map_err(|fault| match fault.downcast::<mesh_protocols::DataError>() {
        Ok(error) => (*error).into(),
        Err(fault) => TaskError::Node(format!(
            "cannot write {}: {fault}; check for room in the data folder",
            writing.layer.file_name()
        )),
    })
}

fn write_pack(writing: &Writing, host: &mut dyn Host) -> Result<Written, Fault> {
    gdal_setup::set_up();
    // The daemon clears a worker's folder when it dies.
    let parent = host
        .data_folder()
        .map_or_else(std::env::temp_dir, |data| data.join(WORK_FOLDER).join(std::process::id().to_string()));
    fs::create_dir_all(&parent)?;
    let folder = tempfile::tempdir_in(std::path::absolute(parent)?)?;
    let (plain_path, path) = (folder.path().join("plain.tif"), folder.path().join("cog.tif"));
    let plain = match writing.layer {
        Layer::Hillshade => write_plain(writing, &plain_path, Some(0.0), |value| value as u8, host),
        Layer::Count => write_plain(
            writing,
            &plain_path,
            None,
            |value| if value.is_nan() { 0 } else { value.to_bits() },
            host,
        ),
        _ => write_plain(
            writing,
            &plain_path,
            Some(NO_DATA.into()),
            |value| if value.is_nan() { NO_DATA } else { value },
            host,
        ),
    }?;
    while_folder_grows(folder.path(), host, || {
        let options = RasterCreationOptions::from_iter(COG_OPTIONS);
        plain.create_copy(&DriverManager::get_driver_by_name("COG")?, &path, &options)?.close()?;
        plain.close()?;
        gdal_setup::take_failure().map_or(Ok(()), |failure| Err(failure.into()))
    })?;
    fs::remove_file(plain_path)?;

    let (key, mut pack, mut file) =
        (Key::from(&writing.layer.file_name()[..]), PackBuilder::default(), File::open(path)?);
    let mut bytes = Vec::with_capacity(COPY_BYTES);
    while (&mut file).take(COPY_BYTES as u64).read_to_end(&mut bytes)? > 0 {
        pack.append(host, &key, &bytes)?;
        host.leave_records();
        bytes.clear();
    }
    Ok(Written(pack.finish(host)?))
}

fn write_plain<T: GdalType + Copy>(
    writing: &Writing,
    path: &Path,
    no_data: Option<f64>,
    convert: impl Fn(f32) -> T,
    host: &mut dyn Host,
) -> Result<Dataset, Fault> {
    let Writing { frame, extent, layer, sheets } = writing;
    let (driver, options) =
        (DriverManager::get_driver_by_name("GTiff")?, RasterCreationOptions::from_iter(PLAIN_OPTIONS));
    let mut dataset = driver.create_with_band_type_with_options::<T, _>(
        path,
        extent.width(),
        extent.height(),
        1,
        &options,
    )?;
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
            let (raster, size) = (sheet.read(host)?, (sheet.cells.width(), sheet.cells.height()));
            let mut values = Vec::with_capacity(raster.values.len());
            for row in sheet.cells.rows_of(sheet.cells).rev() {
                values.extend(raster.values[row].iter().map(|&value| convert(value)));
            }
            let corner =
                ((sheet.cells.west - extent.west) as isize, (extent.north - sheet.cells.north) as isize);
            band.write(corner, size, &mut Buffer::new(size, values))?;
            host.leave_records();
        }
    }
    gdal_setup::take_failure().map_or(Ok(dataset), |failure| Err(failure.into()))
}

/// Reports progress, so that a long copy is not taken for a hang.
fn while_folder_grows(
    folder: &Path,
    host: &mut dyn Host,
    work: impl FnOnce() -> Result<(), Fault> + Send,
) -> Result<(), Fault> {
    let size = || {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()))
            .sum::<u64>()
    };
    std::thread::scope(|scope| {
        let (sender, outcome) = channel();
        std::thread::Builder::new().spawn_scoped(scope, move || sender.send(work()))?;
        let mut last_size = 0;
        loop {
            match outcome.recv_timeout(PROGRESS_PERIOD) {
                Err(RecvTimeoutError::Timeout) if std::mem::replace(&mut last_size, size()) != last_size => {
                    host.leave_records()
                }
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome?,
            }
        }
    })
}
