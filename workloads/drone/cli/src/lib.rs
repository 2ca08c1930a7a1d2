//! The half of the `drone` workload that runs in `meshctl` and `meshd`, which must not load GDAL.

mod engine;
pub mod notes;
pub mod odm_options;
mod params;

use clap::{ArgMatches, Args};
use mesh_workload::{Cli, CliError, Fitted, Machine, Prepared, read_flags};

pub use self::engine::{Engine, EngineChoice, Preferences};
pub use self::params::{Delivery, FocalLength, MAX_FEATURES, MIN_FEATURES, Params};

pub const CLI: Cli = Cli {
    requires: "COLMAP 3.8 to 4.x (`apt install colmap`) or ODM, and mesh-worker-gdal, with GDAL",
    ..Cli::new("drone", 3, Flags::augment_args, prepare)
};
pub const MAX_PHOTOS: usize = 50_000;
/// Files of the input that are not photos, as ODM names them.
pub const GEO_FILE: &str = "geo.txt";
pub const GROUPS_FILE: &str = "image_groups.txt";
pub const GCP_FILE: &str = "gcp_list.txt";
pub const SEED_FILE: &str = "seed.zip";
/// The result of a job with a [`Delivery`] has this, in place of the files that it holds.
pub const ARCHIVE_FILE: &str = "all.zip";
/// The list of the photos, which stays beside the archive.
pub const IMAGES_FILE: &str = "images.json";
/// A run of the whole of ODM notes each stage after these words, as it begins.
pub const ODM_STAGE_NOTE: &str = "ODM is at its stage ";
/// A map that lacks some photos, submodels or files names them in a note, after these words.
pub const HOLES_NOTE: &str = "the map leaves out ";
/// Each with the percentage that ODM itself gives at its start.
pub const ODM_STAGES: [(&str, u8); 10] = [
    ("opensfm", 5),
    ("openmvs", 25),
    ("odm_filterpoints", 50),
    ("odm_meshing", 52),
    ("mvs_texturing", 60),
    ("odm_georeferencing", 70),
    ("odm_dem", 80),
    ("odm_orthophoto", 90),
    ("odm_report", 98),
    ("odm_postprocess", 99),
];

/// A task's payload has all that it needs of these, so a job that differs only in them reuses most of the work.
const UNCACHED: &[&str] = &[
    "check_points",
    "crs",
    "dem_resolution",
    "focal_length",
    "matcher_neighbors",
    "orthophoto_resolution",
    "sparse",
    "split",
    "split_overlap",
];

/// Makes an orthophoto, a point cloud, surface models and a textured mesh from a drone's photos
#[derive(Args)]
struct Flags {
    #[command(flatten)]
    params: Params,
    #[command(flatten)]
    preferences: Preferences,
}

impl Flags {
    fn read(matches: &ArgMatches) -> Result<Self, CliError> {
        let mut flags: Self = read_flags(matches)?;
        flags.params.check().map_err(CliError::Usage)?;
        if !flags.params.odm_options.is_empty() {
            if flags.preferences.engine == EngineChoice::Colmap {
                return Err(CliError::Usage("--odm-option needs --engine odm".into()));
            }
            flags.preferences.engine = EngineChoice::Odm;
        }
        let Params { focal_length, crs, check_points, .. } = &flags.params;
        let of_colmap = [
            ("--focal-length", focal_length.is_some()),
            ("--crs", crs.is_some()),
            ("--check-points", !check_points.is_empty()),
        ];
        if let Some((flag, _)) = of_colmap.into_iter().find(|(_, is_given)| *is_given) {
            if flags.preferences.engine == EngineChoice::Odm {
                return Err(CliError::Usage(format!("{flag} needs --engine colmap")));
            }
            flags.preferences.engine = EngineChoice::Colmap;
        }
        Ok(flags)
    }
}

fn prepare(matches: &ArgMatches) -> Result<Prepared, CliError> {
    Ok(Prepared {
        params: serde_json::json!(Flags::read(matches)?.params),
        fit: Some(fit),
        uncached_params: UNCACHED,
        ..Prepared::default()
    })
}

fn fit(matches: &ArgMatches, machines: &[Machine]) -> Result<Fitted, CliError> {
    let Flags { mut params, preferences } = Flags::read(matches)?;
    let engine = preferences.choose(machines).map_err(CliError::File)?;
    if engine == Engine::Odm {
        // Every engine gives the same files. A later option overrides an earlier one.
        params.odm_options.splice(..0, ["dsm", "dtm"].map(|name| (name.into(), "true".into())));
    }
    preferences.fit(engine, &params, machines).map_err(|cause| CliError::File(cause + ": lower --memory"))
}
