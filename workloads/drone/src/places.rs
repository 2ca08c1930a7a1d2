//! Puts photos on one map, by default in the UTM zone of the middle one.

use std::collections::BTreeSet;

use gdal::spatial_ref::{AxisMappingStrategy, CoordTransform, SpatialRef};
use mesh_drone_cli::GEO_FILE;
use mesh_drone_cli::notes::{self, Line, Lines};
use nalgebra::{Point3, Vector2};

use crate::geometry::median;
use crate::model::{Frame, Spot};
use crate::photo::stated_accuracy;

const WGS_84: u32 = 4326;
/// A photo is a stray beyond this many times the distance from the middle that three quarters are within, and the metres.
const STRAY: (f64, f64) = (5.0, 200.0);
const MAX_ALTITUDE: f64 = 20_000.0;
/// Of a map's lengths against the ground's.
const MAX_SCALE_ERROR: f64 = 0.01;
/// In degrees. Countries use a zone well beyond its stated area.
const AREA_MARGIN: f64 = 20.0;
pub const SYSTEM_EXAMPLES: &str = "`EPSG:4326`, `WGS84 UTM 17N` or `+proj=...`";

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
    let system = System::read(heading).and_then(|system| Some((system.to(WGS_84)?, system.height_unit)));
    let (projector, height_unit) =
        system.ok_or(format!("{GEO_FILE}, line {number}: start with a CRS, as {SYSTEM_EXAMPLES}"))?;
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
        (photo.place, photo.altitude) =
            (Some(place.ok_or(wanted)?), field(2).map(|height| height * height_unit).or(photo.altitude));
        // Three angles come between. What the tags say is of another position.
        photo.accuracy = stated_accuracy(field(6), field(7));
    }
    Ok(())
}

/// The CRS that a text file starts with.
pub struct System {
    across: SpatialRef,
    /// In metres.
    pub height_unit: f64,
}

impl System {
    pub fn read(heading: &str) -> Option<Self> {
        let heading = heading.trim_matches([',', ';', '"']);
        let compound = heading.split_once('+').filter(|(first, _)| !first.is_empty());
        let across = read_reference(compound.map_or(heading, |(across, _)| across))?;
        let height_unit = match compound {
            Some((_, code)) => SpatialRef::from_epsg(code.trim().parse().ok()?).ok()?.linear_units(),
            None if across.is_projected() => across.linear_units(),
            None => 1.0,
        };
        Some(Self { across, height_unit })
    }

    pub fn to(&self, epsg: u32) -> Option<Projector> {
        Projector::between(self.across.clone(), SpatialRef::from_epsg(epsg).ok()?).ok()
    }
}

/// GDAL's own reader of any definition would also open files and addresses.
fn read_reference(heading: &str) -> Option<SpatialRef> {
    let upper = heading.to_uppercase().replace([',', ';'], " ");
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

/// Its CRS must show the ground around `middle` at nearly its true size and shape, as heights are found from lengths.
fn frame_at(middle: [f64; 2], altitude: f64, zone: u32, epsg: u32) -> Result<Frame, String> {
    let reference = SpatialRef::from_epsg(epsg).ok().filter(|it| it.is_projected() && !it.is_compound());
    let reference =
        reference.ok_or(format!("EPSG:{epsg} is no projected CRS: give --crs one, such as EPSG:{zone}"))?;
    let (unit, projector) = (reference.linear_units(), Projector::of_codes(WGS_84, epsg)?);
    let ([x, y], [across, along]) = (middle, degrees_to_a_metre(middle[1], altitude));
    let frame = || {
        let [origin, east, north] = [[x, y], [x + across, y], [x, y + along]]
            .map(|place| projector.project(place).map(Vector2::from));
        let (east, north) = ((east? - origin?) * unit, (north? - origin?) * unit);
        let scale = east.perp(&north).sqrt();
        let is_true =
            [east.norm(), north.norm(), scale].iter().all(|scale| (scale - 1.0).abs() < MAX_SCALE_ERROR);
        // Another build of PROJ may differ in the last digits.
        is_true.then_some(Frame {
            epsg,
            origin: origin?.map(f64::round).into(),
            unit,
            scale: (scale * 1e6).round() / 1e6,
        })
    };
    let is_near = reference.area_of_use().is_none_or(|area| {
        let width = area.east_lon_degree - area.west_lon_degree;
        let width = if width < 0.0 { width + 360.0 } else { width };
        (x - area.west_lon_degree + AREA_MARGIN).rem_euclid(360.0) <= width + 2.0 * AREA_MARGIN
            && (area.south_lat_degree - AREA_MARGIN..=area.north_lat_degree + AREA_MARGIN).contains(&y)
    });
    frame().filter(|_| is_near).ok_or(format!("EPSG:{epsg} is meant for another place, or stretches or mirrors the ground here: give --crs another, such as EPSG:{zone}"))
}

/// East and north, on WGS 84's ellipsoid.
fn degrees_to_a_metre(latitude: f64, altitude: f64) -> [f64; 2] {
    let (radius, eccentricity_squared) = (6_378_137.0, 0.006_694_379_990_14);
    let (sine, cosine) = latitude.to_radians().sin_cos();
    let flattened: f64 = 1.0 - eccentricity_squared * sine * sine;
    let normal = radius / flattened.sqrt();
    [(normal + altitude) * cosine, normal * (1.0 - eccentricity_squared) / flattened + altitude]
        .map(|radius| radius.recip().to_degrees())
}

pub fn locate(photos: &[Spot], crs: Option<u32>) -> Result<(Frame, Vec<Position>), String> {
    let middle =
        |axis: usize| median(photos.iter().filter_map(|photo| Some(photo.place?[axis]))).unwrap_or(0.0);
    let zone = (((middle(0) + 180.0) / 6.0) as u32).min(59) + 1;
    let zone = zone + if middle(1) >= 0.0 { 32600 } else { 32700 };
    let epsg = crs.filter(|_| photos.iter().any(|photo| photo.place.is_some())).unwrap_or(zone);
    let altitude = |photo: &Spot| photo.altitude.filter(|altitude| altitude.abs() < MAX_ALTITUDE);
    let usual_altitude = median(photos.iter().filter_map(altitude)).unwrap_or(0.0);
    let frame = frame_at([middle(0), middle(1)], usual_altitude, zone, epsg)?;
    let projector = Projector::of_codes(WGS_84, epsg)?;
    let offset = |photo: &Spot| {
        Some(projector.project(photo.place?).map_or([f64::MAX; 2], |place| frame.offset(place)))
    };
    let offsets = Vec::from_iter(photos.iter().map(offset));
    let mut distances = Vec::from_iter(offsets.iter().flatten().map(|[x, y]| x.hypot(*y)));
    distances.sort_by(f64::total_cmp);
    let limit = STRAY.0 * distances.get(distances.len().saturating_sub(1) * 3 / 4).unwrap_or(&0.0) + STRAY.1;
    let position = |(photo, offset): (&Spot, Option<[f64; 2]>)| match offset {
        None => Err(format!("the photo has no GPS position: give it one in {GEO_FILE}")),
        Some([x, y]) if x.hypot(y) > limit.min(1e6) => {
            Err(format!("its GPS position is far from the others: mend it in {GEO_FILE}"))
        }
        Some([x, y]) => Ok(Point3::new(x, y, frame.scale * altitude(photo).unwrap_or(usual_altitude))),
    };
    Ok((frame, photos.iter().zip(offsets).map(position).collect()))
}

#[cfg(test)]
mod tests {
    use mesh_protocols::pack::Record;

    use super::*;

    #[test]
    fn a_frame_has_the_projections_scale_and_lies_near_its_area() {
        let scale = |place, altitude, epsg| frame_at(place, altitude, 32632, epsg).map(|frame| frame.scale);
        assert_eq!(scale([9.0, 47.0], 0.0, 32632), Ok(0.9996));
        assert_eq!(scale([9.0, 47.0], 638.0, 32632), Ok(0.9995));
        assert!(scale([9.0, 47.0], 0.0, 25833).is_ok_and(|scale| (scale - 1.00216).abs() < 2e-5));
        assert!(scale([179.9, -17.0], 0.0, 3460).is_ok() && scale([-179.9, -17.0], 0.0, 3460).is_ok());
        assert!([2263, 3857, 4326].iter().all(|&epsg| scale([9.0, 47.0], 0.0, epsg).is_err()));
    }

    #[test]
    fn heights_take_the_unit_of_their_crs_and_accuracies_are_metres() {
        for (system, metres) in [("EPSG:2263", 304.8), ("EPSG:2263+5703", 1000.0)] {
            let record = Record::new("a.jpg".into(), Vec::new());
            let mut photos = [Spot { record, place: None, altitude: None, accuracy: None }];
            override_places(&format!("{system}\na.jpg 986000 211000 1000 0 0 0 0.02 0.03"), &mut photos)
                .unwrap();
            assert!(
                (photos[0].altitude.unwrap() - metres).abs() < 0.01
                    && photos[0].accuracy == Some([0.02, 0.03])
            );
        }
    }
}
