//! Puts photos on one map, in the UTM zone of the middle one.

use std::collections::BTreeSet;

use gdal::spatial_ref::{AxisMappingStrategy, CoordTransform, SpatialRef};
use mesh_drone_cli::GEO_FILE;
use mesh_drone_cli::notes::{self, Line, Lines};
use nalgebra::Point3;

use crate::geometry::median;
use crate::model::{Frame, Spot};

const WGS_84: u32 = 4326;
/// A photo is a stray beyond this many times the distance from the middle that three quarters are within, and the metres.
const STRAY: (f64, f64) = (5.0, 200.0);
const MAX_ALTITUDE: f64 = 20_000.0;

/// Or why the photo has none.
type Position = Result<Point3<f64>, String>;

pub struct Projector(CoordTransform);

impl Projector {
    fn between(mut from: SpatialRef, mut to: SpatialRef) -> gdal::errors::Result<Self> {
        [&mut from, &mut to]
            .into_iter()
            .for_each(|system| system.set_axis_mapping_strategy(AxisMappingStrategy::TraditionalGisOrder));
        CoordTransform::new(&from, &to).map(Self)
    }

    pub fn of_codes(from: u32, to: u32) -> Result<Self, String> {
        let projector =
            SpatialRef::from_epsg(from).and_then(|from| Self::between(from, SpatialRef::from_epsg(to)?));
        projector.map_err(|error| format!("cannot project from EPSG:{from} to EPSG:{to}: {error}"))
    }

    pub fn to_degrees(frame: &Frame) -> Result<Self, String> {
        Self::of_codes(frame.epsg, WGS_84)
    }

    pub fn project(&self, [x, y]: [f64; 2]) -> Option<[f64; 2]> {
        let (mut x, mut y) = ([x], [y]);
        self.0.transform_coords(&mut x, &mut y, &mut []).ok()?;
        Some([x[0], y[0]]).filter(|place| place.iter().all(|value| value.is_finite()))
    }
}

/// Gives photos the places that `geo.txt` has for them.
pub fn override_places(text: &str, photos: &mut [Spot]) -> Result<(), String> {
    let mut lines = notes::filled_lines(text);
    let (number, heading) = lines.next().unwrap_or((1, ""));
    let projector = read_system(heading)
        .and_then(|system| Projector::between(system, SpatialRef::from_epsg(WGS_84).ok()?).ok());
    let projector = projector.ok_or(format!(
        "{GEO_FILE}, line {number}: start with a CRS, as `EPSG:4326`, `WGS84 UTM 17N` or `+proj=...`"
    ))?;
    let lines = Lines::new(lines);
    if !photos.is_empty() && !photos.iter().any(|photo| lines.of(&photo.record.key).is_some()) {
        let example = notes::file_name(&photos[0].record.key);
        return Err(format!(
            "{GEO_FILE} names none of the photos: start each line with a whole name, such as {example:?}"
        ));
    }
    let mut used = BTreeSet::new();
    for photo in photos {
        let Some(Line { number, fields }) = lines.of(&photo.record.key) else { continue };
        if !used.insert(number) {
            return Err(format!(
                "{GEO_FILE}, line {number} fits several photos: give each a line, with its folder"
            ));
        }
        let field = |at: usize| fields.get(at)?.parse().ok().filter(|value: &f64| value.is_finite());
        let place = field(0).zip(field(1)).and_then(|place| projector.project(place.into()));
        let place = place.filter(|[east, north]| east.abs() <= 180.0 && north.abs() <= 90.0);
        let wanted = format!(
            "{GEO_FILE}, line {number}: give the photo's name, then x or longitude, y or latitude, and height"
        );
        (photo.place, photo.altitude) = (Some(place.ok_or(wanted)?), field(2).or(photo.altitude));
    }
    Ok(())
}

/// GDAL's own reader of any definition would also open files and addresses.
fn read_system(heading: &str) -> Option<SpatialRef> {
    let upper = heading.trim_matches([',', ';', '"']).to_uppercase();
    if let Some(code) = upper.strip_prefix("EPSG:") {
        return SpatialRef::from_epsg(code.trim().parse().ok()?).ok();
    } else if let ["WGS84", "UTM", zone] = Vec::from_iter(upper.split_whitespace())[..] {
        let (number, base) = zone
            .strip_suffix('N')
            .map(|zone| (zone, 32600))
            .or(zone.strip_suffix('S').map(|zone| (zone, 32700)))?;
        return SpatialRef::from_epsg(
            base + number.parse().ok().filter(|number: &u32| (1..=60).contains(number))?,
        )
        .ok();
    }
    let names_no_file =
        heading.starts_with("+proj=") && !["grids", "init", "file"].iter().any(|word| heading.contains(word));
    names_no_file.then(|| SpatialRef::from_proj4(heading).ok())?
}

pub fn locate(photos: &[Spot]) -> Result<(Frame, Vec<Position>), String> {
    let middle =
        |axis: usize| median(photos.iter().filter_map(|photo| Some(photo.place?[axis]))).unwrap_or(0.0);
    let zone = (((middle(0) + 180.0) / 6.0) as u32).min(59) + 1;
    let epsg = zone + if middle(1) >= 0.0 { 32600 } else { 32700 };
    let projector = Projector::of_codes(WGS_84, epsg)?;
    let origin = projector.project([middle(0), middle(1)]).unwrap_or_default().map(f64::round);
    let offset = |photo: &Spot| {
        Some(projector.project(photo.place?).map_or([f64::MAX; 2], |[x, y]| [x - origin[0], y - origin[1]]))
    };
    let offsets = Vec::from_iter(photos.iter().map(offset));
    let mut distances = Vec::from_iter(offsets.iter().flatten().map(|[x, y]| x.hypot(*y)));
    distances.sort_by(f64::total_cmp);
    let limit = STRAY.0 * distances.get(distances.len().saturating_sub(1) * 3 / 4).unwrap_or(&0.0) + STRAY.1;
    let altitude = |photo: &Spot| photo.altitude.filter(|altitude| altitude.abs() < MAX_ALTITUDE);
    let usual_altitude = median(photos.iter().filter_map(altitude)).unwrap_or(0.0);
    let position = |(photo, offset): (&Spot, Option<[f64; 2]>)| match offset {
        None => Err(format!("the photo has no GPS position: give it one in {GEO_FILE}")),
        Some([x, y]) if x.hypot(y) > limit.min(1e6) => {
            Err(format!("its GPS position is far from the others: mend it in {GEO_FILE}"))
        }
        Some([x, y]) => Ok(Point3::new(x, y, altitude(photo).unwrap_or(usual_altitude))),
    };
    Ok((Frame { epsg, origin }, photos.iter().zip(offsets).map(position).collect()))
}
