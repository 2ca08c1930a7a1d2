//! Writes the points as one LAZ file, holding one patch at a time.

use std::path::Path;

use gdal::spatial_ref::SpatialRef;
use las::{Builder, Color, Transform, Vector, Writer};
use mesh_protocols::job::Table;
use mesh_terrain::files::{self, Fault};
use mesh_workload::{Host, TaskError};

use crate::model::{Frame, Patch};
use crate::payload::Written;

const CLOUD_FILE: &str = "odm_georeferencing/odm_georeferenced_model.laz";
const COLOURED_FORMAT: u8 = 7;
const UNIT_METRES: f64 = 0.001;

pub fn write_cloud(frame: &Frame, patches: &Table, host: &mut dyn Host) -> Result<Written, TaskError> {
    let mut count = 0;
    let pack = files::store_made(CLOUD_FILE, host, |folder, host| {
        let path = folder.join("cloud.laz");
        count = write(frame, patches, &path, host)?;
        Ok(path)
    })?;
    Ok(Written { packs: vec![pack], count, cameras_over_it: 0 })
}

fn write(frame: &Frame, patches: &Table, path: &Path, host: &mut dyn Host) -> Result<u64, Fault> {
    let (mut header, [east, north], mut count) = (Builder::from((1, 4)), frame.origin, 0);
    let [x, y, z] = [east, north, 0.0].map(|offset| Transform { scale: UNIT_METRES, offset });
    (header.point_format, header.transforms) =
        (las::point::Format::new(COLOURED_FORMAT)?, Vector { x, y, z });
    // A date would give the same survey other bytes tomorrow.
    (header.date, header.generating_software, header.point_format.is_compressed) =
        (None, "meshd".into(), true);
    let mut header = header.into_header()?;
    header.set_wkt_crs((SpatialRef::from_epsg(frame.epsg)?.to_wkt()? + "\0").into())?;
    let mut writer = Writer::from_path(path, header)?;
    for page in &patches.pages {
        for patch in page.read::<Patch>(host)? {
            for (position, colour) in patch.read(host)? {
                let [red, green, blue] = colour.map(|value| u16::from(value) * 257);
                let (x, y, z, color) =
                    (east + position.x, north + position.y, position.z, Some(Color { red, green, blue }));
                let single = las::Point {
                    return_number: 1,
                    number_of_returns: 1,
                    gps_time: Some(0.0),
                    ..las::Point::default()
                };
                writer.write_point(las::Point { x, y, z, color, ..single })?;
                count += 1;
            }
            host.show_progress();
        }
    }
    writer.close()?;
    Ok(count)
}
