//! Finds a photo's features, and those that two photos share.

use std::fs;

use image::RgbImage;
use mesh_drone_cli::{MAX_FEATURES, Params};
use mesh_protocols::chunk::{write_bytes, write_value};
use mesh_protocols::pack::Record;
use mesh_workload::{Host, TaskError, node_fault};

use crate::colmap::Colmap;
use crate::colmap::database::{Database, FILE};
use crate::lens::MAX_FEATURE_SIDE;
use crate::matcher::{DESCRIPTOR_BYTES, mutual_matches};
use crate::model::{Keypoints, Omission, Photo, Spot};
use crate::payload::{Examined, Links, Located, Matching, View};
use crate::photo;

const MIN_FEATURES: usize = 30;

pub fn examine(
    record: Record,
    params: &Params,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Examined, TaskError> {
    let key = record.key.clone();
    let examined = match host.enter_record(0) {
        Ok(()) => examine_photo(record, params, colmap, host)?,
        Err(cause) => Err(cause),
    };
    host.leave_records();
    Ok(examined.map_or_else(|cause| Examined::Failed(key, cause), |photo| Examined::Photo(photo.into())))
}

fn examine_photo(
    record: Record,
    params: &Params,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Result<Photo, String>, TaskError> {
    let bytes = record.read(host)?;
    let pixels = match photo::decode(&bytes) {
        Ok(pixels) => pixels,
        Err(cause) => return Ok(Err(cause)),
    };
    let photo::Details { lens, place, altitude, accuracy } =
        photo::details(&bytes, pixels.dimensions().into());
    // COLMAP gets pixels alone, so that no file of a user's meets its decoders.
    let header = format!("P5 {} {} 255\n", pixels.width(), pixels.height());
    let grey = [header.as_bytes(), &image::imageops::grayscale(&pixels)].concat();
    let written =
        fs::create_dir(colmap.path("images")).and_then(|()| fs::write(colmap.path("images/photo.pgm"), grey));
    written.map_err(node_fault("write a photo for COLMAP"))?;
    let command = format!(
        "feature_extractor --database_path {FILE} --image_path images --SiftExtraction.use_gpu 0 --SiftExtraction.num_threads 1
         --SiftExtraction.first_octave 0 --SiftExtraction.max_image_size {MAX_FEATURE_SIDE} --SiftExtraction.max_num_features {}",
        params.colmap_features()
    );
    host.leave_records();
    colmap.run(&command, host)?;
    let (mut places, mut descriptors) = Database::open(colmap)?
        .features()?
        .ok_or(TaskError::Node("COLMAP cannot read plain PGM images".into()))?;
    if places.len() < MIN_FEATURES || descriptors.len() != places.len() * DESCRIPTOR_BYTES {
        return Ok(Err("the photo shows too little detail to match".into()));
    }
    // COLMAP keeps whole scales, the finest first, and so may give far more than it was asked for.
    let surplus = places.len().saturating_sub(2 * MAX_FEATURES as usize);
    places.drain(..surplus);
    descriptors.drain(..surplus * DESCRIPTOR_BYTES);
    let keypoints =
        Keypoints(places.into_iter().map(|place| (place, colour_around(&pixels, place))).collect());
    let view = View {
        keypoints: write_value(host, &keypoints)?,
        descriptors: write_bytes(host, descriptors)?,
        lens,
    };
    Ok(Ok(Photo { spot: Spot { record, place, altitude, accuracy }, view }))
}

/// For an engine that finds its own features.
pub fn locate(record: Record, host: &mut dyn Host) -> Result<Located, TaskError> {
    let found = match host.enter_record(0) {
        Ok(()) => {
            let bytes = record.read(host)?;
            // ODM reads kinds of TIFF that this decoder does not.
            let is_tiff = image::guess_format(&bytes).is_ok_and(|format| format == image::ImageFormat::Tiff);
            let decoded = if is_tiff { Ok(()) } else { photo::decode(&bytes).map(drop) };
            decoded.map(|()| photo::details(&bytes, [1, 1]))
        }
        Err(cause) => Err(cause),
    };
    host.leave_records();
    Ok(Located(match found {
        Ok(photo::Details { place, altitude, accuracy, .. }) => {
            Ok(Spot { record, place, altitude, accuracy })
        }
        Err(cause) => Err(Omission(record.key, cause)),
    }))
}

fn colour_around(pixels: &RgbImage, [x, y]: [f32; 2]) -> [u8; 3] {
    let near = |centre: f32, side: u32| [-1.0, 0.0, 1.0].map(|step| ((centre + step) as u32).min(side - 1));
    let (columns, rows) = (near(x, pixels.width()), near(y, pixels.height()));
    let mean = |channel: usize| {
        rows.iter().flat_map(|&y| columns.map(|x| u32::from(pixels[(x, y)][channel]))).sum::<u32>() / 9
    };
    [0, 1, 2].map(|channel| mean(channel) as u8)
}

pub fn match_pairs(matching: &Matching, colmap: &Colmap, host: &mut dyn Host) -> Result<Links, TaskError> {
    let Matching { views, pairs } = matching;
    let descriptors =
        views.iter().map(|view| host.read(view.descriptors.id)).collect::<Result<Vec<_>, _>>()?;
    let (database, mut list) = (Database::create(colmap, views, host)?, String::new());
    let isa = mesh_isa::Isa::wanted().map_err(TaskError::Node)?;
    for &pair in pairs {
        let [one, other] = pair.map(|view| descriptors.get(view as usize).map_or(&[][..], |bytes| bytes));
        database.add_matches(pair, &mutual_matches(one, other, isa))?;
        list += &format!("{} {}\n", pair[0], pair[1]);
        host.show_progress();
    }
    drop(database);
    fs::write(colmap.path("pairs"), list).map_err(node_fault("write COLMAP's list of pairs"))?;
    // It finds the matches there, and only verifies them.
    let command = format!(
        "matches_importer --database_path {FILE} --match_list_path pairs --SiftMatching.use_gpu 0 --SiftMatching.num_threads 1"
    );
    colmap.run(&command, host)?;
    let database = Database::open(colmap)?;
    pairs.iter().map(|&pair| database.link(pair)).collect::<Result<_, _>>().map(Links)
}
