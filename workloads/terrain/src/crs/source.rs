//! Which CRS some files' points are in, by their own word and the flags, and whether their numbers fit it.

use gdal::spatial_ref::CoordTransform;
use mesh_lidar::{Clues, CrsRecords};
use mesh_protocols::pack::Key;

use super::system::{System, unit_name};

/// Coordinates under this are a site's own grid, which people label with the CRS around it.
const MAX_SITE_COORDINATE: f64 = 20_000.0;
/// Zones are used well beyond their own area: by so many times its size, or the degrees.
const OVERREACH: (f64, f64) = (2.5, 3.0);

/// Some files that say the same of their coordinates.
pub struct Source {
    pub records: CrsRecords,
    pub clues: Clues,
    pub is_text: bool,
    /// Of the first.
    pub key: Key,
    /// The x and y of a point in each.
    pub places: Vec<(Key, (f64, f64))>,
}

impl Source {
    pub(super) fn somewhere(&self) -> Option<(f64, f64)> {
        self.places.first().map(|&(_, place)| place)
    }

    /// `forced` is `--input-crs`, and `wanted` is `--crs`.
    pub(super) fn system(
        &self,
        forced: Option<&System>,
        wanted: Option<&System>,
        is_strict: bool,
        warn: &mut dyn FnMut(String),
    ) -> Result<Option<System>, String> {
        let stated = System::of_records(&self.records);
        let stated_up = stated.as_ref().and_then(|stated| stated.up);
        if let Some(forced) = forced {
            // A code for x and y says nothing of heights.
            return self.with_units(System { up: forced.up.or(stated_up), ..forced.clone() }).map(Some);
        }
        // A local system places nothing, so the flag's is better.
        let is_placed = stated.as_ref().is_some_and(|stated| !stated.horizontal.is_local());
        let assumed = wanted.filter(|_| !is_placed);
        if is_strict && (self.is_text || !is_placed) {
            self.check_numbers(assumed.or(stated.as_ref()))?;
        }
        let Some(assumed) = assumed else { return stated.map(|stated| self.with_units(stated)).transpose() };
        warn(format!(
            "{:?} has no CRS, so it is taken to be in {:?}, as is any file like it",
            self.key,
            assumed.name()
        ));
        if !is_strict {
            return Ok(Some(assumed.clone()));
        }
        // Metres are also what GDAL gives a local system that states no unit.
        let across = stated.map(|local| local.across()).filter(|&across| across != 1.0);
        self.check_across(across, assumed)?;
        self.with_units(System { up: self.clues.up.or(stated_up).or(assumed.up), ..assumed.clone() })
            .map(Some)
    }

    /// Gives heights the unit that the heading states, unless the system states another.
    fn with_units(&self, system: System) -> Result<System, String> {
        self.check_across(self.clues.across, &system)?;
        let Some(up) = self.clues.up else { return Ok(system) };
        let known = system.up.unwrap_or(system.across());
        if is_alike(known, up) {
            return Ok(System { up: Some(known), ..system });
        } else if system.up.is_some() {
            return Err(self.clash("heights", up, &system, &unit_name(known)));
        }
        Ok(System { up: Some(up), ..system })
    }

    fn check_across(&self, across: Option<f64>, system: &System) -> Result<(), String> {
        match across {
            Some(across) if !system.is_flat() => Err(self.clash("x and y", across, system, "degree")),
            Some(across) if !is_alike(across, system.across()) => {
                Err(self.clash("x and y", across, system, &unit_name(system.across())))
            }
            _ => Ok(()),
        }
    }

    fn clash(&self, what: &str, own: f64, system: &System, theirs: &str) -> String {
        format!(
            "{:?} has the unit {} for {what}, but {:?} has {theirs}: name the points' own CRS with --input-crs, or correct the unit with --columns",
            self.key,
            unit_name(own),
            system.name()
        )
    }

    fn check_numbers(&self, system: Option<&System>) -> Result<(), String> {
        let Some(first) = self.somewhere().filter(|_| system.is_none_or(System::is_flat)) else {
            return Ok(());
        };
        if self.clues.looks_like_degrees {
            let flag = if self.is_text { "--columns x:m,y:m,z" } else { "--input-crs" };
            return Err(format!(
                "the x and y of {:?} look like degrees: if they are, give --input-crs EPSG:4326 --crs EPSG:{}; if they are lengths, say so with {flag}",
                self.key,
                utm_zone(first)
            ));
        }
        let Some((system, serves)) = system.and_then(|system| Some((system, area_test(system)?))) else {
            return Ok(());
        };
        let is_misplaced = |&(x, y): &(f64, f64)| x.abs().max(y.abs()) > MAX_SITE_COORDINATE && !serves(x, y);
        let Some((key, (x, y))) = self.places.iter().find(|(_, place)| is_misplaced(place)) else {
            return Ok(());
        };
        let swap = if self.is_text && serves(*y, *x) {
            "if y comes first, give --columns y,x,z; or else "
        } else {
            ""
        };
        Err(format!(
            "{key:?} has a point at x {x} and y {y}, far outside {:?}: {swap}name the points' own CRS with --input-crs",
            system.name()
        ))
    }
}

/// A heading's `ft` may be either foot.
fn is_alike(one: f64, other: f64) -> bool {
    (one / other - 1.0).abs() < 1e-5
}

/// Whether a place lies in or near the part of the world that the system is meant for, if that is known.
fn area_test(system: &System) -> Option<impl Fn(f64, f64) -> bool> {
    let area = system.horizontal.area_of_use()?;
    let to_degrees = CoordTransform::new(&system.horizontal, &System::parse("EPSG:4326")?.horizontal).ok()?;
    let width = area.east_lon_degree - area.west_lon_degree;
    let (width, height) =
        (if width < 0.0 { width + 360.0 } else { width }, area.north_lat_degree - area.south_lat_degree);
    let middle = (area.west_lon_degree + width / 2.0, area.south_lat_degree + height / 2.0);
    let is_near = |offset: f64, size: f64| offset.abs() <= size / 2.0 + (OVERREACH.0 * size).max(OVERREACH.1);
    Some(move |x, y| {
        let (mut longitude, mut latitude) = ([x], [y]);
        to_degrees.transform_coords(&mut longitude, &mut latitude, &mut []).is_ok()
            && is_near((longitude[0] - middle.0 + 180.0).rem_euclid(360.0) - 180.0, width)
            && is_near(latitude[0] - middle.1, height)
    })
}

pub(super) fn utm_zone((longitude, latitude): (f64, f64)) -> u32 {
    let zone = (((longitude + 180.0).rem_euclid(360.0) / 6.0) as u32).min(59) + 1;
    zone + if latitude < 0.0 { 32700 } else { 32600 }
}
