//! The flags of `meshctl submit faces`.

use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_haar::SettingsError;
use mesh_workload::{Cli, CliError, Named, Prepared, records};

use crate::cascade::{read_cascade, short_name};
use crate::model::{default_model, read_model};
use crate::params::{CASCADE_FILE, MODEL_FILE, ModelParams, Params, is_hidden};

pub const CLI: Cli = Cli {
    requires: "mesh-worker-opencv, with OpenCV",
    merge_so_far: Some(records::merge_so_far),
    failures_in: Some(records::failures_in),
    ..Cli::new("faces", 2, describe, prepare)
};

const DEFAULT_CASCADE: &str = "frontalface_default";
const DEFAULT_MIN_SCORE: f64 = 0.5;
/// Any of these chooses a cascade in place of YuNet.
const CASCADE_FLAGS: [&str; 3] = ["cascade", "scale-factor", "min-neighbors"];

fn describe(command: Command) -> Command {
    let flag = |name, help| Arg::new(name).long(name).help(help);
    let number = |name, value, help| flag(name, help).value_name(value).allow_negative_numbers(true);
    command.about("Find or blur faces in photos, with YuNet or with a Haar cascade").args([
        flag("model", "Another ONNX file of YuNet [default: yunet_n, which is fetched once]")
            .value_name("FILE.onnx")
            .value_parser(value_parser!(PathBuf))
            .conflicts_with_all(CASCADE_FLAGS),
        number("min-score", "SCORE", "The lowest score of YuNet's that counts as a face [default: 0.5]")
            .conflicts_with_all(CASCADE_FLAGS),
        number(
            "model-size",
            "N",
            "Shrink longer photos to this many pixels for YuNet, which misses small faces",
        )
        .conflicts_with_all(CASCADE_FLAGS),
        flag(
            "cascade",
            "Use a cascade: a file, or one that OpenCV ships, such as frontalface_default or eye",
        )
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf)),
        number("scale-factor", "RATIO", "Use a cascade, with this ratio between one size and the next")
            .default_value("1.1"),
        number(
            "min-neighbors",
            "N",
            "Use a cascade, and ask for more hits on a face than this; 0 lists every hit",
        )
        .default_value("3"),
        number(
            "min-size",
            "N|WxH",
            "The smallest face looked for, in pixels [default: 0; with a cascade, 30]",
        ),
        number("max-size", "N|WxH", "The largest face looked for, in pixels"),
        flag("annotate", "Also write each image with its boxes drawn, under annotated/")
            .action(ArgAction::SetTrue),
        flag("blur", "Also write each image with its faces blurred, under blurred/")
            .action(ArgAction::SetTrue),
        flag("xml", "Also write each image's boxes as Pascal VOC, under xml/").action(ArgAction::SetTrue),
        flag("all-files", "Do not skip hidden files, sidecars and others such as Thumbs.db")
            .action(ArgAction::SetTrue),
    ])
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    let is_given = |name: &&str| flags.value_source(name) == Some(ValueSource::CommandLine);
    let cascade = CASCADE_FLAGS
        .iter()
        .any(is_given)
        .then(|| flags.get_one::<PathBuf>("cascade").map_or(Path::new(DEFAULT_CASCADE), PathBuf::as_path));
    let (params, mut remarks) = (read_params(flags, cascade)?, Vec::new());
    let mut devices = flags.try_get_raw("device").ok().flatten().into_iter().flatten();
    if cascade.is_none() && devices.any(|device| device.eq_ignore_ascii_case("gpu")) {
        return Err(CliError::Usage(format!(
            "YuNet runs only on CPUs: leave out --device gpu, or use a cascade with --cascade {DEFAULT_CASCADE}"
        )));
    }
    let (name, file) = match (cascade, flags.get_one::<PathBuf>("model")) {
        (Some(cascade), _) => (CASCADE_FILE, read_cascade(cascade)?),
        (None, Some(model)) => (MODEL_FILE, read_model(model)?),
        (None, None) => (MODEL_FILE, default_model(&mut remarks)?),
    };
    let caution =
        "warning: a cascade misses most faces that are small or turned: to anonymise, leave out its flags";
    remarks.extend((params.blur && cascade.is_some()).then(|| caution.into()));
    Ok(Prepared {
        params: serde_json::json!(params),
        files: [(name, file.into())].into(),
        needs_cpu: cascade.is_none(),
        is_read_if_named: Some(is_hidden),
        remarks,
        ..Prepared::default()
    })
}

fn read_params(flags: &ArgMatches, cascade: Option<&Path>) -> Result<Params, CliError> {
    const SIZE: &str = "a size in pixels, such as 30 or 40x20";
    let text = |name| flags.get_one::<String>(name).map(String::as_str);
    let refuse = |name, wanted| {
        CliError::Usage(format!("--{name} takes {wanted}, not {:?}", text(name).unwrap_or_default()))
    };
    let (has_model, blur) = (cascade.is_none(), flags.get_flag("blur"));
    let model = ModelParams {
        min_score: text("min-score")
            .map_or(Some(DEFAULT_MIN_SCORE), |text| text.parse().ok())
            .filter(|score| ModelParams::SCORES.contains(score))
            .ok_or_else(|| refuse("min-score", "a number from 0.05 to 1, such as 0.5"))?,
        side: text("model-size")
            .map(|text| parse_whole(text).filter(|side| ModelParams::SIDES.contains(side)))
            .map(|side| side.ok_or_else(|| refuse("model-size", "a number of pixels from 64 to 4096")))
            .transpose()?,
        is_thorough: blur,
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
        blur,
        model: has_model.then_some(model),
        method: cascade.map_or("YuNet".into(), |path| format!("the cascade {}", short_name(path))),
        all_pages: true,
        // A cascade that only lists boxes is there to give OpenCV's own.
        all_orientations: has_model || blur,
        skips_companions: !flags.get_flag("all-files"),
        named: Named::default(),
    };
    let settings = params.settings().map_err(|error| {
        let name = if matches!(error, SettingsError::ScaleFactor(_)) { "scale-factor" } else { "min-size" };
        CliError::Usage(format!("--{name}: {error}"))
    })?;
    if settings.max_size().is_some_and(|max| !settings.min_size().fits_in(max)) {
        let [width, height] = params.min_size;
        return Err(CliError::Usage(format!(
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
