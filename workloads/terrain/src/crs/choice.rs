//! Chooses the rasters' CRS, and how each file's points get there.

use mesh_lidar::CrsRecords;
use mesh_terrain_cli::Params;
use serde::{Deserialize, Serialize};

use super::source::{Source, utm_zone};
use super::system::{System, is_same_unit, is_usual_unit, transform, unit_name};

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

/// Returns a placing for each source, of which there is at least one, or why the job is refused.
pub fn choose(
    params: &Params,
    is_strict: bool,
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
    let systems =
        sources.iter().map(|source| source.system(forced.as_ref(), wanted.as_ref(), is_strict, warn));
    let systems = systems.collect::<Result<Vec<_>, _>>()?;
    let known = Vec::from_iter(
        sources.iter().zip(&systems).filter_map(|(source, system)| Some((source, system.as_ref()?))),
    );
    let lacking = sources.iter().zip(&systems).find(|(_, system)| system.is_none()).map(|(source, _)| source);
    let Some(&(first_source, first)) = known.first() else {
        lacking.into_iter().for_each(|source| warn(warning_of_no_crs(source)));
        return place_on_no_map(sources);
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

    place(&known, wanted.as_ref(), is_strict)
}

fn place_on_no_map(sources: &[Source]) -> Result<(Reference, Vec<Placing>), String> {
    let across_of = |source: &Source| source.clues.across.unwrap_or(1.0);
    let (first, across) = (&sources[0], across_of(&sources[0]));
    if let Some(other) = sources.iter().find(|source| !is_same_unit(across_of(source), across)) {
        return Err(format!(
            "{:?} and {:?} have no CRS, and x and y in different units: give each a .prj file, or state one unit with --columns",
            first.key, other.key
        ));
    }
    let up_of = |source: &Source| source.clues.up.unwrap_or(across);
    let up = Some(up_of(first)).filter(|&up| is_usual_unit(up)).unwrap_or(across);
    let place = |source| Placing { reproject_from: None, height_factor: height_factor(up_of(source), up) };
    Ok((Reference { across, up, ..Reference::default() }, sources.iter().map(place).collect()))
}

fn height_factor(from: f64, to: f64) -> f64 {
    if is_same_unit(from, to) { 1.0 } else { from / to }
}

fn place(
    known: &[(&Source, &System)],
    wanted: Option<&System>,
    is_strict: bool,
) -> Result<(Reference, Vec<Placing>), String> {
    let first = known[0].1;
    // A flag that says nothing of heights leaves them the points' unit and datum.
    let kept = known
        .iter()
        .map(|(_, system)| *system)
        .find(|system| wanted.is_none_or(|wanted| system.has_same_map(wanted)));
    let for_heights = wanted.filter(|_| is_strict);
    let kept = for_heights.filter(|wanted| wanted.up.is_some()).or(kept);
    let (target, up_of) =
        (kept.or(wanted).unwrap_or(first), |system: &System| system.up.unwrap_or(system.across()));
    let (written, up) = kept.map_or((&target.horizontal, up_of(first)), |kept| (&kept.whole, up_of(kept)));
    let up = if is_usual_unit(up) || !is_strict { up } else { target.across() };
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
        if let Some((own, other)) = for_heights.and_then(|wanted| differing_datums(system, wanted)) {
            return Err(format!(
                "{:?} has heights above {own:?}, and they cannot be moved to {other:?}: give --crs no vertical part, or overrule the file with --input-crs",
                source.key
            ));
        }
        Ok(Placing { reproject_from: from, height_factor: height_factor(up_of(system), up) })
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
            let code = source.somewhere().map_or(32632, utm_zone);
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
            && let Some((datum, other_datum)) = differing_datums(system, theirs)
        {
            return Err(format!(
                "the vertical CRSs are mixed, as {:?} has heights above {other_datum:?} and {key:?} above {datum:?}: convert one, or overrule both with --input-crs",
                other.key
            ));
        }
    }
    Ok(())
}

fn differing_datums<'a>(one: &'a System, other: &'a System) -> Option<(&'a String, &'a String)> {
    let datums = one.vertical_datum.as_ref().zip(other.vertical_datum.as_ref());
    datums.filter(|(one, other)| !letters(one).eq(letters(other)))
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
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
    let cure = match source.somewhere() {
        Some((x, y)) if x.abs() <= 180.0 && y.abs() <= 90.0 => {
            format!("if it is in degrees, add --input-crs EPSG:4326 --crs EPSG:{}", utm_zone((x, y)))
        }
        _ => "name one with --crs".into(),
    };
    format!(
        "{:?} has {lack}, so it is gridded as {} and the rasters have no place on a map: {cure}",
        source.key,
        source.clues.across.map_or("metres", |_| "its heading says")
    )
}
