//! Where things lie in a project of ODM 3.6.

use std::collections::BTreeMap;

use mesh_drone_cli::notes::{self, Lines};
use mesh_drone_cli::odm_options::SHELL_MARKS;
use mesh_drone_cli::{GEO_FILE, IMAGES_FILE};
use mesh_protocols::pack::{Key, Record};

use crate::model::{COORDS_FILE, Frame, Omission};
use crate::payload::{Content, ProjectFile};

pub const ORTHOPHOTO: &str = "odm_orthophoto/odm_orthophoto.tif";
/// A submodel's, for the merge.
pub const ORTHOPHOTO_PARTS: [&str; 2] =
    ["odm_orthophoto/odm_orthophoto_cut.tif", "odm_orthophoto/odm_orthophoto_feathered.tif"];
pub const CLOUD: &str = "odm_georeferencing/odm_georeferenced_model.laz";
pub const SHOTS: &str = "odm_report/shots.geojson";
pub const TRACKS: &str = "opensfm/tracks.csv";
pub const RECONSTRUCTION: &str = "opensfm/reconstruction.json";
pub const ALIGNED: &str = "opensfm/reconstruction.aligned.json";
/// The aligner wants it. It has the paths of another folder, so the next run must make its own.
pub const IMAGE_LIST: &str = "opensfm/image_list.txt";
pub const STOP_AT_RECONSTRUCTION: &str = "opensfm/split_merge_stop_at_reconstruction.txt";
pub const SPLIT_DONE: &str = "opensfm/split_done.txt";
/// ODM skips a step whose folder exists.
pub const DONE_ALREADY: [&str; 3] = ["opensfm/exif/empty", "opensfm/features/empty", "opensfm/matches/empty"];
/// Without its mark, ODM would correct for a rolling shutter again, and reconstruct anew.
pub const RECONSTRUCTED: [&str; 5] =
    ["opensfm/camera_models.json", IMAGE_LIST, RECONSTRUCTION, "opensfm/rs_done.txt", TRACKS];
pub const BUILT: [&str; 7] = [
    "cameras.json",
    "odm_dem",
    "odm_georeferencing",
    "odm_orthophoto/cutline.gpkg",
    ORTHOPHOTO_PARTS[0],
    ORTHOPHOTO_PARTS[1],
    "odm_report",
];
pub const USUAL_OUTPUTS: [&str; 25] = [
    "3d_tiles",
    "cameras.json",
    "dsm_tiles",
    "dtm_tiles",
    "entwine_pointcloud",
    IMAGES_FILE,
    "log.json",
    "odm_dem/dsm.euclideand.tif",
    "odm_dem/dsm.tif",
    "odm_dem/dtm.euclideand.tif",
    "odm_dem/dtm.tif",
    "odm_georeferencing",
    "odm_orthophoto/cutline.gpkg",
    "odm_orthophoto/odm_orthophoto.kmz",
    "odm_orthophoto/odm_orthophoto.mbtiles",
    "odm_orthophoto/odm_orthophoto.png",
    "odm_orthophoto/odm_orthophoto.tfw",
    ORTHOPHOTO,
    "odm_orthophoto/odm_orthophoto.wld",
    "odm_orthophoto/odm_orthophoto_extent.dxf",
    "odm_report",
    "odm_texturing",
    "orthophoto_tiles",
    "potree_pointcloud",
    "task_output.txt",
];

pub fn marker(path: &str) -> ProjectFile {
    ProjectFile(path.into(), Content::Text(Vec::new()))
}

pub fn submodel_folder(position: usize) -> String {
    format!("submodels/submodel_{position:04}/")
}

/// Tells OpenSfM where the submodels are.
pub fn submodel_paths() -> ProjectFile {
    let text = "submodels_relpath: ../submodels/opensfm\nsubmodel_relpath_template: ../submodels/submodel_%04d/opensfm\n";
    ProjectFile("opensfm/config.yaml".into(), Content::Text(text.into()))
}

/// Gives every submodel one origin. Each would otherwise take its own photos' middle, and could not be aligned.
pub fn origin(frame: &Frame) -> ProjectFile {
    ProjectFile(COORDS_FILE.into(), Content::Text(frame.coords().into()))
}

/// ODM reads only spaces between fields, and only the names that the photos have in its folder.
pub fn plain_geo(text: &str, photos: &BTreeMap<Key, ProjectFile>) -> ProjectFile {
    let mut lines = notes::filled_lines(text);
    let heading = lines.next().unwrap_or_default().1.trim_matches([',', ';', '"']);
    let mut plain = if heading.starts_with('+') { heading.into() } else { heading.to_uppercase() };
    let lines = Lines::new(lines);
    for (key, ProjectFile(path, _)) in photos {
        let name = path.to_string().replace("images/", "");
        plain.extend(lines.of(key).map(|line| format!("\n{name} {}", line.fields.join(" "))));
    }
    ProjectFile(GEO_FILE.into(), Content::Text(plain.into()))
}

/// In photos' names. ODM cannot read a line of `geo.txt` whose name has one.
#[derive(Clone, Copy, PartialEq)]
pub enum Spaces {
    Kept,
    Replaced,
}

/// By key. ODM reads one flat folder, so a photo whose name is taken keeps its folders in its name.
pub fn lay_out(
    records: impl Iterator<Item = Record>,
    spaces: Spaces,
    omissions: &mut Vec<Omission>,
) -> BTreeMap<Key, ProjectFile> {
    let (mut files, mut taken) = (BTreeMap::new(), std::collections::BTreeSet::new());
    for Record { key, spans, .. } in records {
        let is_replaced = |letter: char| spaces == Spaces::Replaced && letter.is_whitespace();
        let (text, lower) = (key.to_string().replace(is_replaced, "_"), notes::file_name(&key));
        let names = [text.rsplit('/').next().unwrap_or_default().into(), text.replace('/', "_")];
        let paths = if notes::is_odm_note(&lower) {
            vec![lower]
        } else {
            names.map(|name| format!("images/{name}")).into()
        };
        let is_plain = |path: &String| !path.contains(SHELL_MARKS) && !path.contains(['"', '\n', '\r']);
        match paths.into_iter().find(|path| is_plain(path) && taken.insert(path.clone())) {
            Some(path) => drop(files.insert(key, ProjectFile(path[..].into(), Content::Stored(spans)))),
            None => omissions.push(Omission(
                key,
                "its name is taken, or has a mark that ODM would hand to a shell: rename it".into(),
            )),
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_positions_names_one_photo_in_one_word() {
        let records = ["a/my photo.jpg", "b/my photo.jpg"].map(|key| Record::new(key.into(), Vec::new()));
        let photos = lay_out(records.into_iter(), Spaces::Replaced, &mut Vec::new());
        let ProjectFile(_, geo) = plain_geo("epsg:4326\na/my photo.jpg,1,2\nb/my photo.jpg,3,4", &photos);
        assert!(
            matches!(geo, Content::Text(text) if text == b"EPSG:4326\nmy_photo.jpg 1 2\nb_my_photo.jpg 3 4")
        );
    }
}
