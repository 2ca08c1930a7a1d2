//! The flags of `meshctl submit terrain`.

use std::collections::BTreeSet;
use std::io::Read;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueEnum, value_parser};
use mesh_workload::{Cli, CliError, Prepared};

use crate::{Layer, Method, Params, Returns, Surface};

pub const CLI: Cli =
    Cli { requires: "mesh-worker-gdal, with GDAL", ..Cli::new("terrain", 2, describe, prepare) };

/// The longer names come first.
const UNITS: [(&str, f64); 6] = [
    ("usft", 1200.0 / 3937.0),
    ("ftus", 1200.0 / 3937.0),
    ("ft", 0.3048),
    ("cm", 0.01),
    ("km", 1000.0),
    ("m", 1.0),
];
const LEAST_LENGTH: f64 = 0.001;
const MAX_LENGTH: f64 = 1e6;
const USUAL_RADIUS: f64 = 10.0;
const USUAL_POWER: f64 = 2.0;
const MAX_WKT_BYTES: u64 = 16 << 10;

fn describe(command: Command) -> Command {
    let flag = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let length =
        |name, help| flag(name, "LENGTH", help).value_parser(parse_length).allow_negative_numbers(true);
    let choice = |name, value, help| flag(name, value, help).ignore_case(true);
    command
        .about("Make surface and ground models from LAS, LAZ or text point clouds")
        .after_help("A LENGTH is in metres, or ends in ft or usft. A CRS is EPSG:CODE, WKT, or a .prj file.")
        .args([
            length("cell", "The side of a cell").default_value("1"),
            choice("surface", "KIND", "Each cell's highest return, or the inverse-distance mean of those around it [default: top]").value_parser(value_parser!(Surface)),
            length("radius", "How far from a cell's centre a point counts; implies --surface idw [default: 10]"),
            flag("power", "N", "A point's weight falls with its distance to this power; implies --surface idw [default: 2]").value_parser(parse_power).allow_negative_numbers(true),
            flag("bounds", "W,S,E,N", "The rasters' edges, in their coordinates [default: around the points]").value_parser(parse_bounds).allow_hyphen_values(true),
            choice("dtm", "METHOD", "How the ground is found").value_parser(value_parser!(Method)).default_value("auto"),
            length("window", "The width of the ground's filter, which must exceed a building's").default_value("30"),
            choice("layers", "LIST", "The rasters to write [default: all]").value_parser(value_parser!(Layer)).value_delimiter(',').action(ArgAction::Append),
            flag("classes", "LIST", "The surface's classes, such as 2-6,9, or all [default: all but 7 and 18]").value_parser(parse_classes),
            choice("returns", "WHICH", "The surface's returns").value_parser(value_parser!(Returns)).default_value("all"),
            Arg::new("keep-withheld").long("keep-withheld").help("Also use the points marked as withheld").action(ArgAction::SetTrue),
            flag("crs", "CRS", "The rasters' CRS. Files in another are reprojected, and those with none are taken to be in it"),
            flag("input-crs", "CRS", "The points' CRS, whatever their files say"),
            flag("columns", "LIST", "The columns of text files, such as id,y,x,z or x,y,z:ft [default: by the heading]").value_parser(parse_columns).allow_hyphen_values(true),
        ])
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    let number = |name| flags.get_one::<f64>(name).copied().unwrap_or_default();
    let crs = |name| flags.get_one::<String>(name).map(|text| read_crs(name, text)).transpose();
    let dtm = flags.get_one("dtm").copied().unwrap_or(Method::Auto);
    let layers: BTreeSet<Layer> = match flags.get_many("layers") {
        Some(layers) => layers.copied().collect(),
        None => Layer::value_variants()
            .iter()
            .copied()
            .filter(|layer| dtm != Method::None || !layer.needs_ground())
            .collect(),
    };
    let needs_ground = layers.iter().any(|layer| layer.needs_ground());
    let (surface, radius, power) = read_surface(flags)?;
    let params = Params {
        cell: number("cell"),
        radius,
        power,
        window: number("window"),
        bounds: flags.get_one("bounds").copied(),
        dtm: if needs_ground { dtm } else { Method::None },
        layers,
        classes: flags.get_one("classes").cloned(),
        returns: flags.get_one("returns").copied().unwrap_or(Returns::All),
        keep_withheld: flags.get_flag("keep-withheld"),
        crs: crs("crs")?,
        input_crs: crs("input-crs")?,
        surface,
        caps_ground: !surface.is_idw(),
        columns: flags.get_one("columns").cloned(),
    };
    let too_long = |name, length: f64, most: f64| {
        let limit = most * params.cell;
        (length > limit * (1.0 + 1e-9)).then(|| {
            format!("--{name} may be at most {most} cells, here {limit:.3} m: lower it, or raise --cell")
        })
    };
    let mistake = (needs_ground && dtm == Method::None)
        .then(|| "--dtm none gives no dtm or hag: take them out of --layers".into())
        .or_else(|| too_long("radius", params.radius, Params::MAX_RADIUS_CELLS))
        .or_else(|| too_long("window", params.window, Params::MAX_WINDOW_CELLS).filter(|_| needs_ground));
    if let Some(mistake) = mistake {
        return Err(CliError::Usage(mistake));
    }
    let misses_corners = surface.is_idw() && params.radius < params.cell * std::f64::consts::FRAC_1_SQRT_2;
    let remark = "warning: --radius does not reach a cell's corners, so the surface leaves out points there";
    Ok(Prepared {
        params: serde_json::json!(params),
        remarks: Vec::from_iter(misses_corners.then(|| remark.into())),
        ..Prepared::default()
    })
}

/// With its radius and power.
fn read_surface(flags: &ArgMatches) -> Result<(Surface, f64, f64), CliError> {
    let [radius, power] = ["radius", "power"].map(|name| flags.get_one::<f64>(name).copied());
    match (flags.get_one("surface"), radius.or(power)) {
        (Some(Surface::Top), Some(_)) => {
            Err(CliError::Usage("--surface top takes no --radius or --power: leave them out".into()))
        }
        (Some(Surface::Top) | None, None) => Ok((Surface::Top, 0.0, 0.0)),
        _ => Ok((Surface::Idw, radius.unwrap_or(USUAL_RADIUS), power.unwrap_or(USUAL_POWER))),
    }
}

fn parse_columns(text: &str) -> Result<String, &'static str> {
    mesh_lidar::Heading::of_list(text).map(|_| text.trim().to_lowercase()).ok_or(
        "name the columns in order, with x, y and z (or e, n and z, or lon, lat and z) once each, such as id,y,x,z or x,y,z:ft; or number those three, such as 3,2,4",
    )
}

fn parse_length(text: &str) -> Result<f64, &'static str> {
    let text = text.trim().to_lowercase();
    let (number, unit) = UNITS
        .into_iter()
        .find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))
        .unwrap_or((&text, 1.0));
    let metres = number.trim().parse().map(|number: f64| number * unit).ok();
    metres
        .filter(|metres| (LEAST_LENGTH..=MAX_LENGTH).contains(metres))
        .ok_or("give a length from 1 mm to 1,000 km, such as 0.5, 3ft or 3usft")
}

fn parse_power(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|power| (0.0..=Params::MAX_POWER).contains(power))
        .ok_or("give a number from 0 to 16")
}

fn parse_bounds(text: &str) -> Result<[f64; 4], &'static str> {
    let numbers =
        text.split(',').map(|number| number.trim().parse().ok().filter(|number: &f64| number.is_finite()));
    match numbers.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[west, south, east, north]) if west < east && south < north => Ok([west, south, east, north]),
        Some([_, _, _, _]) => {
            Err("west must be below east, and south below north: the order is west,south,east,north")
        }
        _ => Err("give four numbers, as west,south,east,north"),
    }
}

fn parse_classes(text: &str) -> Result<BTreeSet<u8>, &'static str> {
    let range = |part: &str| {
        let (first, last) = if part.eq_ignore_ascii_case("all") {
            ("0", "255")
        } else {
            part.split_once('-').unwrap_or((part, part))
        };
        Some(first.trim().parse::<u8>().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    Ok(ranges.ok_or("give numbers from 0 to 255, such as 2-6,9, or all")?.into_iter().flatten().collect())
}

/// GDAL would also take a node's path or a web address, so only these forms are passed on.
fn read_crs(flag: &str, text: &str) -> Result<String, CliError> {
    let upper = text.trim().to_uppercase();
    let code = upper.strip_prefix("EPSG:").unwrap_or(&upper);
    if code.splitn(2, '+').all(|part| part.parse::<u32>().is_ok()) {
        return Ok(format!("EPSG:{code}"));
    } else if text.contains('[') && text.trim_end().ends_with(']') {
        return Ok(text.trim().into());
    }
    let mut wkt = String::new();
    match std::fs::File::open(text).and_then(|file| file.take(MAX_WKT_BYTES).read_to_string(&mut wkt)) {
        Ok(_) if wkt.trim_end().ends_with(']') => Ok(mesh_bom::strip_all(&wkt).trim().into()),
        Ok(_) => Err(CliError::File(format!(
            "--{flag}: {text:?} holds no WKT: give a .prj file, or a code such as EPSG:32632"
        ))),
        Err(error) => Err(CliError::Usage(format!(
            "--{flag} takes a code such as EPSG:32632, WKT or a .prj file, and {text:?} cannot be read: {error}"
        ))),
    }
}
