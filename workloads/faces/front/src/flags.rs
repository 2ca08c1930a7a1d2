//! The flags of `meshctl submit faces`.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_haar::SettingsError;
use mesh_workload::{Front, FrontError, Prepared};

use crate::cascade::read_cascade;
use crate::model::read_model;
use crate::params::{CASCADE_FILE, MODEL_FILE, ModelParams, Params};

pub const FRONT: Front = Front {
    name: "faces",
    version: 1,
    requires: "a build with OpenCV",
    respell: std::convert::identity,
    describe,
    prepare,
};

const DEFAULT_CASCADE: &str = "frontalface_default";
const DEFAULT_MODEL: ModelParams = ModelParams { min_score: 0.5, side: 1280 };

fn describe(command: Command) -> Command {
    let flag = |name, help| Arg::new(name).long(name).help(help);
    let number = |name, value, help| flag(name, help).value_name(value).allow_negative_numbers(true);
    command.about("Find faces in photos with a Haar cascade or with YuNet").args([
        flag("cascade", "A cascade file, or the name of one that OpenCV ships, such as eye")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .default_value(DEFAULT_CASCADE),
        flag("model", "YuNet's ONNX file, in place of a cascade; it finds far more faces")
            .value_name("FILE.onnx")
            .value_parser(value_parser!(PathBuf))
            .conflicts_with_all(["cascade", "scale-factor", "min-neighbors"]),
        number("min-score", "SCORE", "With --model, the lowest score that counts as a face [default: 0.5]")
            .requires("model"),
        number(
            "model-size",
            "N",
            "With --model, longer photos are shrunk to this many pixels [default: 1280]",
        )
        .requires("model"),
        number("scale-factor", "RATIO", "The ratio between one size looked for and the next")
            .default_value("1.1"),
        number("min-neighbors", "N", "A face needs more overlapping hits than this; 0 lists every hit")
            .default_value("3"),
        number("min-size", "N|WxH", "The smallest face looked for, in pixels [default: 30; with --model, 0]"),
        number("max-size", "N|WxH", "The largest face looked for, in pixels"),
        flag("annotate", "Also write each image with its boxes drawn, under annotated/")
            .action(ArgAction::SetTrue),
        flag("blur", "Also write each image with its faces blurred, under blurred/")
            .action(ArgAction::SetTrue),
        flag("xml", "Also write each image's boxes as Pascal VOC, under xml/").action(ArgAction::SetTrue),
    ])
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, FrontError> {
    let params = read_params(flags)?;
    let cascade = flags.get_one::<PathBuf>("cascade").map_or(Path::new(DEFAULT_CASCADE), PathBuf::as_path);
    let (name, file) = match flags.get_one::<PathBuf>("model") {
        Some(model) => (MODEL_FILE, read_model(model)?),
        None => (CASCADE_FILE, read_cascade(cascade)?),
    };
    let caution = "warning: a cascade misses most faces that are small or turned: to anonymise, add --model";
    Ok(Prepared {
        params: serde_json::json!(params),
        files: [(name, file.into())].into(),
        needs_cpu: params.model.is_some(),
        remarks: Vec::from_iter((params.blur && params.model.is_none()).then(|| caution.into())),
        ..Prepared::default()
    })
}

fn read_params(flags: &ArgMatches) -> Result<Params, FrontError> {
    const SIZE: &str = "a size in pixels, such as 30 or 40x20";
    let text = |name| flags.get_one::<String>(name).map(String::as_str);
    let refuse = |name, wanted| {
        FrontError::Usage(format!("--{name} takes {wanted}, not {:?}", text(name).unwrap_or_default()))
    };
    let has_model = flags.contains_id("model");
    let model = ModelParams {
        min_score: text("min-score")
            .map_or(Some(DEFAULT_MODEL.min_score), |text| text.parse().ok())
            .filter(|score| ModelParams::SCORES.contains(score))
            .ok_or_else(|| refuse("min-score", "a number from 0.05 to 1, such as 0.5"))?,
        side: text("model-size")
            .map_or(Some(DEFAULT_MODEL.side), parse_whole)
            .filter(|side| ModelParams::SIDES.contains(side))
            .ok_or_else(|| refuse("model-size", "a number of pixels from 64 to 4096"))?,
    };
    let params = Params {
        scale_factor: text("scale-factor")
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| refuse("scale-factor", "a number above 1, such as 1.1"))?,
        min_neighbors: text("min-neighbors")
            .and_then(parse_whole)
            .ok_or_else(|| refuse("min-neighbors", "a whole number from 0 up, such as 3"))?,
        min_size: parse_size(text("min-size").unwrap_or(if has_model { "0" } else { "30" }))
            .ok_or_else(|| refuse("min-size", SIZE))?,
        max_size: text("max-size")
            .map(|text| parse_size(text).ok_or_else(|| refuse("max-size", SIZE)))
            .transpose()?,
        annotate: flags.get_flag("annotate"),
        xml: flags.get_flag("xml"),
        blur: flags.get_flag("blur"),
        model: has_model.then_some(model),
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
