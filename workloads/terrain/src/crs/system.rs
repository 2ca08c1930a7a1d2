//! One CRS, taken apart.

use gdal::spatial_ref::{AxisMappingStrategy, CoordTransform, SpatialRef};
use mesh_lidar::CrsRecords;
use serde_json::Value;

use super::geokeys;
use crate::gdal_setup;

const USUAL_UNITS: [(f64, &str); 3] = [(1.0, "metre"), (0.3048, "foot"), (1200.0 / 3937.0, "US survey foot")];

#[derive(Clone)]
pub struct System {
    /// With its vertical part, if that says anything true.
    pub whole: SpatialRef,
    pub horizontal: SpatialRef,
    pub vertical_datum: Option<String>,
    /// The heights' unit in metres, if it is stated.
    pub up: Option<f64>,
}

impl System {
    /// Takes `EPSG:` and a code, or WKT, and nothing that GDAL would open.
    pub fn parse(text: &str) -> Option<Self> {
        gdal_setup::set_up();
        let is_code = text
            .strip_prefix("EPSG:")
            .is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_digit() || byte == b'+'));
        Self::new(
            if is_code { SpatialRef::from_definition(text) } else { SpatialRef::from_wkt(text) }.ok()?,
            None,
        )
    }

    /// WKT comes first, as in LAS 1.4.
    pub fn of_records(records: &CrsRecords) -> Option<Self> {
        if *records == CrsRecords::default() {
            return None;
        }
        gdal_setup::set_up();
        let up = geokeys::height_unit(records);
        let from_wkt = Self::parse(&records.wkt).map(|system| Self { up: system.up.or(up), ..system });
        from_wkt.or_else(|| Self::new(geokeys::interpret(records)?, up))
    }

    fn new(whole: SpatialRef, stated_up: Option<f64>) -> Option<Self> {
        let mut system = Self { horizontal: whole.clone(), whole, vertical_datum: None, up: stated_up };
        if system.whole.is_compound() {
            let description: Value = serde_json::from_str(&system.whole.to_projjson().ok()?).ok()?;
            let parts = &description.get("source_crs").unwrap_or(&description)["components"];
            system.horizontal = SpatialRef::from_definition(&parts.get(0)?.to_string()).ok()?;
            let vertical = |path, child| system.whole.get_attr_value(path, child).ok().flatten();
            let own_up = vertical("VERT_CS|UNIT", 1)
                .and_then(|metres| metres.parse().ok())
                .filter(|&metres| is_unit(metres));
            system.vertical_datum =
                vertical("VERT_DATUM", 0).filter(|name| !name.to_lowercase().starts_with("unknown"));
            system.up = stated_up.or(own_up);
            if system.vertical_datum.is_none()
                || !own_up.zip(system.up).is_some_and(|(own, up)| is_same_unit(own, up))
            {
                system.whole = system.horizontal.clone();
            }
        }
        if has_false_code(&system.horizontal) {
            let mut description: Value = serde_json::from_str(&system.horizontal.to_projjson().ok()?).ok()?;
            description.pointer_mut("/source_crs").and_then(Value::as_object_mut).map(|own| own.remove("id"));
            description.as_object_mut()?.remove("id");
            system.horizontal = SpatialRef::from_definition(&description.to_string()).ok()?;
            // A compound system would be written by its codes too.
            system.whole = system.horizontal.clone();
        }
        system.horizontal.set_axis_mapping_strategy(AxisMappingStrategy::TraditionalGisOrder);
        let horizontal = &system.horizontal;
        let is_known = horizontal.is_projected()
            || horizontal.is_geographic()
            || horizontal.is_geocentric()
            || horizontal.is_local();
        (is_known && is_unit(horizontal.linear_units())).then_some(system)
    }

    pub fn name(&self) -> String {
        self.whole.name().unwrap_or_default()
    }

    /// Whether x and y are lengths on a map.
    pub fn is_flat(&self) -> bool {
        self.horizontal.is_projected() || self.horizontal.is_local()
    }

    /// The unit of x and y, in metres.
    pub fn across(&self) -> f64 {
        if self.is_flat() { self.horizontal.linear_units() } else { 1.0 }
    }

    pub fn has_same_map(&self, other: &Self) -> bool {
        // Names of datums change from one edition of the registry to the next.
        let has_same_code = self
            .horizontal
            .authority()
            .is_ok_and(|code| other.horizontal.authority().is_ok_and(|other| code == other));
        self.horizontal == other.horizontal || has_same_code && is_same_unit(self.across(), other.across())
    }
}

/// Files pair a metric system's code with a unit in feet, and GDAL would write the code alone.
fn has_false_code(system: &SpatialRef) -> bool {
    let code = system
        .auth_code()
        .ok()
        .filter(|_| system.is_projected() && system.auth_name().as_deref() == Some("EPSG"));
    let listed = code.and_then(|code| SpatialRef::from_epsg(code as u32).ok());
    listed.is_some_and(|listed| !is_same_unit(listed.linear_units(), system.linear_units()))
}

fn is_unit(metres: f64) -> bool {
    (1e-4..=1e4).contains(&metres)
}

/// Close enough to tell the two feet apart.
pub fn is_same_unit(one: f64, other: f64) -> bool {
    (one / other - 1.0).abs() < 1e-7
}

pub fn is_usual_unit(metres: f64) -> bool {
    USUAL_UNITS.iter().any(|&(unit, _)| is_same_unit(unit, metres))
}

pub fn unit_name(metres: f64) -> String {
    USUAL_UNITS
        .into_iter()
        .find(|&(unit, _)| is_same_unit(unit, metres))
        .map_or_else(|| format!("{metres} m"), |(_, name)| name.into())
}

/// From one WKT to another, with x before y in both.
pub fn transform(from: &str, to: &str) -> Option<CoordTransform> {
    CoordTransform::new(&System::parse(from)?.horizontal, &System::parse(to)?.horizontal).ok()
}
