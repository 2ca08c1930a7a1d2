//! Makes a result's large files on the node's disk, and stores each as a pack.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use gdal::raster::{GdalType, RasterCreationOptions};
use gdal::{Dataset, DriverManager};
use mesh_idw::Rect;
use mesh_protocols::DataError;
use mesh_protocols::pack::{PackBuilder, PackInfo};
use mesh_protocols::worker::WORK_FOLDER;
use mesh_workload::{Host, TaskError, append_file};

pub use crate::crs::unit_name;
use crate::gdal_setup;
pub use crate::gdal_setup::{raster_turn, versions as gdal_versions};

const PLAIN_OPTIONS: [&str; 3] = ["TILED=YES", "SPARSE_OK=TRUE", "BIGTIFF=YES"];
const COG_OPTIONS: [&str; 5] =
    ["COMPRESS=DEFLATE", "LEVEL=1", "PREDICTOR=YES", "BIGTIFF=IF_SAFER", "SPARSE_OK=TRUE"];
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

pub type Fault = Box<dyn Error + Send + Sync>;

/// `make` is given an empty folder, and returns the file to store under `key`.
pub fn store_made(
    key: &str,
    host: &mut dyn Host,
    make: impl FnOnce(&Path, &mut dyn Host) -> Result<PathBuf, Fault>,
) -> Result<PackInfo, TaskError> {
    gdal_setup::set_up();
    let store = || {
        // The daemon clears a worker's folder when it dies.
        let parent = host.data_folder().map_or_else(std::env::temp_dir, |data| {
            data.join(WORK_FOLDER).join(std::process::id().to_string())
        });
        fs::create_dir_all(&parent)?;
        let folder = tempfile::tempdir_in(std::path::absolute(parent)?)?;
        let (file, mut pack) = (File::open(make(folder.path(), host)?)?, PackBuilder::default());
        append_file(&mut pack, &key.into(), file, host)?;
        Ok(pack.finish(host)?)
    };
    store().map_err(|fault: Fault| match fault.downcast::<DataError>() {
        Ok(error) => (*error).into(),
        Err(fault) => fault.downcast::<TaskError>().map_or_else(
            |fault| {
                TaskError::Node(format!("cannot write {key}: {fault}; check for room in the data folder"))
            },
            |error| *error,
        ),
    })
}

/// GDAL makes a cloud-optimised GeoTIFF only as a copy, so `fill` first makes a plain one, with [`create_plain`].
pub fn store_cog(
    key: &str,
    resampling: &str,
    host: &mut dyn Host,
    fill: impl FnOnce(&Path, &mut dyn Host) -> Result<Dataset, Fault>,
) -> Result<PackInfo, TaskError> {
    let checked = || gdal_setup::take_failure().map_or(Ok(()), |failure| Err(Fault::from(failure)));
    store_made(key, host, |folder, host| {
        let _turn = raster_turn();
        let (plain_path, path) = (folder.join("plain.tif"), folder.join("cog.tif"));
        gdal_setup::take_failure();
        let plain = fill(&plain_path, host)?;
        checked()?;
        while_folder_grows(folder, host, || {
            let mut options = RasterCreationOptions::from_iter(COG_OPTIONS);
            options.set_name_value("RESAMPLING", resampling)?;
            plain.create_copy(&DriverManager::get_driver_by_name("COG")?, &path, &options)?.close()?;
            plain.close()?;
            checked()
        })?;
        fs::remove_file(plain_path)?;
        Ok(path)
    })
}

pub fn create_plain<T: GdalType>(path: &Path, extent: Rect, bands: usize) -> Result<Dataset, Fault> {
    let (driver, options) =
        (DriverManager::get_driver_by_name("GTiff")?, RasterCreationOptions::from_iter(PLAIN_OPTIONS));
    Ok(driver.create_with_band_type_with_options::<T, _>(
        path,
        extent.width(),
        extent.height(),
        bands,
        &options,
    )?)
}

/// Reports progress, so that a long copy is not taken for a hang. The work stays on this thread, as PROJ opens its
/// database anew for each.
fn while_folder_grows(
    folder: &Path,
    host: &mut dyn Host,
    work: impl FnOnce() -> Result<(), Fault>,
) -> Result<(), Fault> {
    let size = || {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()))
            .sum::<u64>()
    };
    std::thread::scope(|scope| {
        let (_is_working, ended) = channel::<()>();
        std::thread::Builder::new().spawn_scoped(scope, move || {
            let mut last_size = 0;
            while ended.recv_timeout(PROGRESS_PERIOD) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut last_size, size()) != last_size {
                    host.show_progress();
                }
            }
        })?;
        work()
    })
}
