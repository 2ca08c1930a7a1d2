//! The binary files of a COLMAP reconstruction. Images and cameras are numbered from 1 there, and from 0 here.

use std::path::Path;

use bytes::{Buf, TryGetError};
use mesh_workload::{TaskError, node_fault};
use nalgebra::{Isometry3, Point3, Quaternion, UnitQuaternion};

const FILES: [&str; 3] = ["cameras.bin", "images.bin", "points3D.bin"];
const FEATURE_BYTES: usize = 24;

pub struct Calibration {
    pub camera: u32,
    pub terms: [f64; 8],
}

pub struct Image {
    pub view: u32,
    pub camera: u32,
    /// From the camera's own axes.
    pub pose: Isometry3<f64>,
}

pub struct Track {
    pub position: Point3<f64>,
    pub error: f64,
    /// Views, each with its feature, in order.
    pub sightings: Vec<(u32, u32)>,
}

fn read<T>(
    path: &Path,
    mut read_one: impl FnMut(&mut &[u8]) -> Result<T, TryGetError>,
) -> Result<Vec<T>, TaskError> {
    let action = "read COLMAP's reconstruction";
    let bytes = std::fs::read(path).map_err(node_fault(action))?;
    let mut rest = &bytes[..];
    let items = rest.try_get_u64_le().and_then(|count| (0..count).map(|_| read_one(&mut rest)).collect());
    items.map_err(node_fault(action))
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Result<[f64; N], TryGetError> {
    let mut numbers = [0.0; N];
    numbers.iter_mut().try_for_each(|number| bytes.try_get_f64_le().map(|found| *number = found))?;
    Ok(numbers)
}

fn number_from_one(bytes: &mut &[u8]) -> Result<u32, TryGetError> {
    Ok(bytes.try_get_u32_le()?.wrapping_sub(1))
}

pub fn read_calibrations(folder: &Path) -> Result<Vec<Calibration>, TaskError> {
    read(&folder.join(FILES[0]), |bytes| {
        let (camera, _model, _size) =
            (number_from_one(bytes)?, bytes.try_get_u32_le()?, numbers::<2>(bytes)?);
        Ok(Calibration { camera, terms: numbers(bytes)? })
    })
}

/// In the order of their views.
pub fn read_images(folder: &Path) -> Result<Vec<Image>, TaskError> {
    let mut images = read(&folder.join(FILES[1]), |bytes| {
        let (view, [w, x, y, z], shift, camera) =
            (number_from_one(bytes)?, numbers(bytes)?, numbers::<3>(bytes)?, number_from_one(bytes)?);
        while bytes.try_get_u8()? != 0 {}
        let features = bytes.try_get_u64_le()? as usize;
        bytes.advance(features.saturating_mul(FEATURE_BYTES).min(bytes.len()));
        let turn = UnitQuaternion::from_quaternion(Quaternion::new(w, x, y, z));
        Ok(Image { view, camera, pose: Isometry3::from_parts(shift.into(), turn).inverse() })
    })?;
    images.sort_by_key(|image| image.view);
    Ok(images)
}

/// In the order of their first sightings.
pub fn read_tracks(folder: &Path) -> Result<Vec<Track>, TaskError> {
    let mut tracks = read(&folder.join(FILES[2]), |bytes| {
        let (_id, position) = (bytes.try_get_u64_le()?, numbers::<3>(bytes)?.into());
        let (_colour, error, count) =
            (bytes.try_get_uint(3)?, bytes.try_get_f64_le()?, bytes.try_get_u64_le()?);
        let sightings = (0..count).map(|_| Ok((number_from_one(bytes)?, bytes.try_get_u32_le()?)));
        let mut sightings = sightings.collect::<Result<Vec<_>, _>>()?;
        sightings.sort_unstable();
        Ok(Track { position, error, sightings })
    })?;
    tracks.sort_by_key(|track| track.sightings.first().copied());
    Ok(tracks)
}
