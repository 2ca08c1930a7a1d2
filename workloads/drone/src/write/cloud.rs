//! Writes the points as one LAZ file.

use std::path::Path;

use gdal::spatial_ref::SpatialRef;
use las::point::Classification;
use las::{Builder, Color, Transform, Vector, Writer};
use mesh_protocols::ChunkRef;
use mesh_protocols::chunk::read_value;
use mesh_terrain::files::{self, Fault};
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;

use crate::model::{CloudPoint, Frame};
use crate::payload::Written;

const CLOUD_FILE: &str = "odm_georeferencing/odm_georeferenced_model.laz";
const COLOURED_FORMAT: u8 = 7;
/// In the CRS's unit.
const PRECISION: f64 = 0.001;

pub fn write_cloud(frame: &Frame, tiles: &[ChunkRef], host: &mut dyn Host) -> Result<Written, TaskError> {
    let pack = files::store_made(CLOUD_FILE, host, |folder, host| {
        let path = folder.join("cloud.laz");
        write(frame, tiles, &path, host)?;
        Ok(path)
    })?;
    Ok(Written { packs: vec![pack], ..Written::default() })
}

fn write(frame: &Frame, tiles: &[ChunkRef], path: &Path, host: &mut dyn Host) -> Result<(), Fault> {
    let (mut header, [east, north]) = (Builder::from((1, 4)), frame.origin);
    let [x, y, z] = [east, north, 0.0].map(|offset| Transform { scale: PRECISION, offset });
    (header.point_format, header.transforms) =
        (las::point::Format::new(COLOURED_FORMAT)?, Vector { x, y, z });
    // A date would give the same survey other bytes tomorrow.
    (header.date, header.generating_software, header.point_format.is_compressed) =
        (None, "meshd".into(), true);
    let mut header = header.into_header()?;
    header.set_wkt_crs((SpatialRef::from_epsg(frame.epsg)?.to_wkt()? + "\0").into())?;
    let mut writer = Writer::from_path(path, header)?;
    let single =
        las::Point { return_number: 1, number_of_returns: 1, gps_time: Some(0.0), ..las::Point::default() };
    for tile in tiles {
        for CloudPoint { position, colour, is_ground } in read_value::<Vec<CloudPoint>>(host, tile.id)? {
            let ([x, y, z], [red, green, blue]) =
                (frame.place(Point3::from(position).cast()), colour.map(|value| u16::from(value) * 257));
            let classification =
                if is_ground { Classification::Ground } else { Classification::Unclassified };
            writer.write_point(las::Point {
                x,
                y,
                z,
                classification,
                color: Some(Color { red, green, blue }),
                ..single.clone()
            })?;
        }
        host.show_progress();
    }
    Ok(writer.close()?)
}
