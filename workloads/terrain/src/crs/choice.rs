//! Chooses the rasters' CRS, and how each file's points get there.

use mesh_lidar::CrsRecords;
use mesh_protocols::pack::Key;
use mesh_terrain_front::Params;
use serde::{Deserialize, Serialize};

use super::system::{System, is_same_unit, transform, unit_name};

/// What the rasters are in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    /// Both are empty if nothing says.
    pub wkt: String,
    pub name: String,
    /// The units of x and y, and of heights, in metres.
    pub across: f64,
    pub up: f64,
}

/// What is done to a file's points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placing {
    /// As WKT.
    pub reproject_from: Option<String>,
    pub height_factor: f64,
}

/// Some files with equal CRS records, and the first of them.
pub struct Source {
    pub records: CrsRecords,
    pub key: Key,
    pub somewhere: Option<(f64, f64)>,
}

/// Returns a placing for each source, of which there is at least one, or why the job is refused.
pub fn choose(
    params: &Params,
    sources: &[Source],
    warn: &mut dyn FnMut(String),
) -> Result<(Reference, Vec<Placing>), String> {
    let (wanted, forced) = (parse_flag("crs", &params.crs)?, parse_flag("input-crs", &params.input_crs)?);
    if let Some(wanted) = wanted.as_ref().filter(|wanted| !wanted.is_flat()) {
        let name = wanted.name();
        return Err(format!(
            "--crs is for the rasters, and {name:?} is not projected: give a UTM zone, say, and name the points' own CRS with --input-crs"
        ));
    }
    let systems = Vec::from_iter(sources.iter().map(|source| {
        let own = match (forced.clone(), System::of_records(&source.records)) {
            // A code for x and y says nothing of heights.
            (Some(mut forced), Some(stated)) => {
                forced.up = forced.up.or(stated.up);
                Some(forced)
            }
            (forced, stated) => forced.or(stated),
        };
        // A local system places nothing, so the flag's is better.
        if let Some(wanted) =
            wanted.as_ref().filter(|_| own.as_ref().is_none_or(|own| own.horizontal.is_local()))
        {
            warn(format!(
                "{:?} has no CRS, so it is taken to be in {:?}, as is any file like it",
                source.key,
                wanted.name()
            ));
            return Some(wanted.clone());
        }
        own
    }));
    let known = Vec::from_iter(
        sources.iter().zip(&systems).filter_map(|(source, system)| Some((source, system.as_ref()?))),
    );
    let lacking = sources.iter().zip(&systems).find(|(_, system)| system.is_none()).map(|(source, _)| source);
    let Some(&(first_source, first)) = known.first() else {
        lacking.into_iter().for_each(|source| warn(warning_of_no_crs(source)));
        let placing = Placing { reproject_from: None, height_factor: 1.0 };
        return Ok((
            Reference { across: 1.0, up: 1.0, ..Reference::default() },
            vec![placing; sources.len()],
        ));
    };
    if let Some(Source { key, .. }) = lacking {
        let (other, name) = (&first_source.key, first.name());
        return Err(format!(
            "{key:?} has no CRS, but {other:?} is in {name:?}: if both are in that, say so with --crs {}",
            spell(first)
        ));
    }
    check_mixture(&known, wanted.is_some())?;
    if first.horizontal.is_local() {
        warn(format!(
            "{:?} has no CRS, only a unit ({}), so the rasters have no place on a map: name one with --crs",
            first_source.key,
            unit_name(first.across())
        ));
    }

    place(&known, wanted.as_ref())
}

fn place(known: &[(&Source, &System)], wanted: Option<&System>) -> Result<(Reference, Vec<Placing>), String> {
    let first = known[0].1;
    // Heights are not converted, so a vertical system comes only from the points.
    let kept = known
        .iter()
        .map(|(_, system)| *system)
        .find(|system| wanted.is_none_or(|wanted| system.has_same_map(wanted)));
    let (target, up_of) =
        (kept.or(wanted).unwrap_or(first), |system: &System| system.up.unwrap_or(system.across()));
    let (written, up) = kept.map_or((&target.horizontal, up_of(first)), |kept| (&kept.whole, up_of(kept)));
    let wkt = written.to_wkt().map_err(|_| {
        format!("a GeoTIFF cannot hold the CRS {:?}: choose another with --crs", target.name())
    })?;
    let place = |(source, system): &(&Source, &System)| {
        let from = (!system.has_same_map(target)).then(|| system.horizontal.to_wkt().unwrap_or_default());
        if from.as_ref().is_some_and(|from| transform(from, &wkt).is_none()) {
            return Err(format!(
                "{:?} cannot be reprojected from {:?} to {:?}: choose another --crs",
                source.key,
                system.name(),
                target.name()
            ));
        }
        let height_factor = if is_same_unit(up_of(system), up) { 1.0 } else { up_of(system) / up };
        Ok(Placing { reproject_from: from, height_factor })
    };
    let placings = known.iter().map(place).collect::<Result<_, _>>()?;
    Ok((Reference { name: written.name().unwrap_or_default(), wkt, across: target.across(), up }, placings))
}

fn parse_flag(flag: &str, text: &Option<String>) -> Result<Option<System>, String> {
    let unknown = |text: &str| {
        format!(
            "--{flag} {:.40} is not a known CRS for x and y: give a code such as EPSG:32632, or a .prj file",
            text
        )
    };
    text.as_deref().map(|text| System::parse(text).ok_or_else(|| unknown(text))).transpose()
}

fn check_mixture(known: &[(&Source, &System)], is_reprojected: bool) -> Result<(), String> {
    let with_datum = known.iter().find(|(_, system)| system.vertical_datum.is_some());
    for (source, system) in known {
        let (key, name, (first_source, first)) = (&source.key, system.name(), known[0]);
        if system.horizontal.is_geocentric() {
            return Err(format!("{key:?} is in {name:?}, which has no heights: reproject it first"));
        } else if !is_reprojected && !system.is_flat() {
            let code = source.somewhere.map_or(32632, utm_zone);
            return Err(format!(
                "{key:?} is in degrees ({name}): have it reprojected, to its UTM zone for one, with --crs EPSG:{code}"
            ));
        } else if !is_reprojected && !system.has_same_map(first) {
            let (other, other_name) = (&first_source.key, first.name());
            return Err(format!(
                "the CRSs are mixed, as {other:?} is in {other_name:?} and {key:?} in {name:?}: have them reprojected to one, as with --crs {}",
                spell(first)
            ));
        } else if let Some((other, theirs)) = with_datum
            && let Some((datum, other_datum)) =
                system.vertical_datum.as_ref().zip(theirs.vertical_datum.as_ref())
            && !letters(datum).eq(letters(other_datum))
        {
            return Err(format!(
                "the vertical CRSs are mixed, as {:?} has heights above {other_datum:?} and {key:?} above {datum:?}: convert one, or overrule both with --input-crs",
                other.key
            ));
        }
    }
    Ok(())
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

fn utm_zone((longitude, latitude): (f64, f64)) -> u32 {
    let zone = (((longitude + 180.0).rem_euclid(360.0) / 6.0) as u32).min(59) + 1;
    zone + if latitude < 0.0 { 32700 } else { 32600 }
}

/// As `--crs` takes it.
fn spell(system: &System) -> String {
    system
        .horizontal
        .authority()
        .ok()
        .filter(|code| code.starts_with("EPSG:") && system.is_flat())
        .unwrap_or_else(|| "EPSG:CODE".into())
}

fn warning_of_no_crs(source: &Source) -> String {
    let lack = if source.records == CrsRecords::default() { "no CRS" } else { "no CRS that can be read" };
    let cure = match source.somewhere {
        Some((x, y)) if x.abs() <= 180.0 && y.abs() <= 90.0 => {
            format!("if it is in degrees, add --input-crs EPSG:4326 --crs EPSG:{}", utm_zone((x, y)))
        }
        _ => "name one with --crs".into(),
    };
    format!(
        "{:?} has {lack}, so it is gridded as metres and the rasters have no place on a map: {cure}",
        source.key
    )
}
