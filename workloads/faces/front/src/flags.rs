//! The flags of `meshctl submit faces`.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_haar::SettingsError;
use mesh_workload::{Front, FrontError, Prepared};

use crate::cascade::read_cascade;
use crate::params::{CASCADE_FILE, Params};

pub const FRONT: Front =
    Front { name: "faces", version: 1, respell: std::convert::identity, describe, prepare };

const DEFAULT_CASCADE: &str = "frontalface_default";

fn describe(command: Command) -> Command {
    let flag = |name, help| Arg::new(name).long(name).help(help);
    let number = |name, value, help| flag(name, help).value_name(value).allow_negative_numbers(true);
    command.about("Find faces in photos with a Haar cascade").args([
        flag("cascade", "A cascade file, or the name of one that OpenCV ships, such as eye")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .default_value(DEFAULT_CASCADE),
        number("scale-factor", "RATIO", "The ratio between one size looked for and the next")
            .default_value("1.1"),
        number("min-neighbors", "N", "A face needs more overlapping hits than this; 0 lists every hit")
            .default_value("3"),
        number("min-size", "N|WxH", "The smallest face looked for, in pixels").default_value("30"),
        number("max-size", "N|WxH", "The largest face looked for, in pixels"),
        flag("annotate", "Also write each image with its boxes drawn, under annotated/")
            .action(ArgAction::SetTrue),
        flag("xml", "Also write each image's boxes as Pascal VOC, under xml/").action(ArgAction::SetTrue),
    ])
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, FrontError> {
    let params = read_params(flags)?;
    let cascade = flags.get_one::<PathBuf>("cascade").map_or(Path::new(DEFAULT_CASCADE), PathBuf::as_path);
    Ok(Prepared {
        params: serde_json::to_value(params).map_err(|error| FrontError::Usage(error.to_string()))?,
        files: [(CASCADE_FILE, read_cascade(cascade)?.into())].into(),
        ..Prepared::default()
    })
}

fn read_params(flags: &ArgMatches) -> Result<Params, FrontError> {
    const SIZE: &str = "a size in pixels, such as 30 or 40x20";
    let text = |name| flags.get_one::<String>(name).map(String::as_str);
    let refuse = |name, wanted| {
        FrontError::Usage(format!("--{name} takes {wanted}, not {:?}", text(name).unwrap_or_default()))
    };
    let params = Params {
        scale_factor: text("scale-factor")
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| refuse("scale-factor", "a number above 1, such as 1.1"))?,
        min_neighbors: text("min-neighbors")
            .and_then(parse_whole)
            .ok_or_else(|| refuse("min-neighbors", "a whole number from 0 up, such as 3"))?,
        min_size: text("min-size").and_then(parse_size).ok_or_else(|| refuse("min-size", SIZE))?,
        max_size: text("max-size")
            .map(|text| parse_size(text).ok_or_else(|| refuse("max-size", SIZE)))
            .transpose()?,
        annotate: flags.get_flag("annotate"),
        xml: flags.get_flag("xml"),
    };
    let settings = params.settings().map_err(|error| {
        let name = if matches!(error, SettingsError::ScaleFactor(_)) { "scale-factor" } else { "min-size" };
        FrontError::Usage(format!("--{name}: {error}"))
    })?;
    if settings.max_size().is_some_and(|max| !settings.min_size().fits_in(max)) {
        let [width, height] = params.min_size;
        return Err(FrontError::Usage(format!(
            "--max-size is below --min-size ({width}x{height}): raise the one or lower the other"
        )));
    }
    Ok(params)
}

/// A number that OpenCV's `int` holds too.
fn parse_whole(text: &str) -> Option<u32> {
    text.parse::<i32>().ok()?.try_into().ok()
}

fn parse_size(text: &str) -> Option<[u32; 2]> {
    let (width, height) = text.split_once(['x', 'X']).unwrap_or((text, text));
    Some([parse_whole(width)?, parse_whole(height)?])
}
