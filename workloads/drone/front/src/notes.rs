//! The text files that ODM reads beside a survey's photos.

use std::collections::BTreeMap;

use mesh_drone_front::{GCP_FILE, GEO_FILE, GROUPS_FILE, SEED_FILE};
use mesh_protocols::pack::Key;

const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];
const VIDEO_ENDINGS: [&str; 4] = [".lrv", ".mov", ".mp4", ".ts"];
const MAX_NAME_WORDS: usize = 64;
pub const MAX_NOTE_BYTES: u64 = 16 << 20;

/// By photo, in lower case: the line's number and its other fields.
pub type Lines = BTreeMap<String, (usize, Vec<String>)>;

/// Without its folders, in lower case.
pub fn file_name(key: &Key) -> String {
    key.to_string().rsplit('/').next().unwrap_or_default().to_lowercase()
}

/// Each with its number. Comments and empty lines are left out.
pub fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..)
        .zip(lines.map(str::trim))
        .filter(|(_, line)| !line.trim_matches([',', ';']).is_empty() && !line.starts_with('#'))
}

/// A name may have spaces, so it runs to the first field that ends as a photo's does.
pub fn by_photo<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Lines {
    let entry = |(number, line): (usize, &'a str)| {
        let mut ends =
            line.match_indices(SEPARATORS).map(|(at, _)| at).chain([line.len()]).take(MAX_NAME_WORDS);
        let end = ends.find(|&end| is_photo(&line[..end].trim_matches('"').to_lowercase()))?;
        let name = line[..end].trim_matches('"').rsplit(['/', '\\']).next()?.to_lowercase();
        Some((name, (number, fields(&line[end..]))))
    };
    lines.filter_map(entry).collect()
}

/// Commas part the fields only if one follows the name. Otherwise, and within quotes, they are decimal marks.
fn fields(rest: &str) -> Vec<String> {
    let commas_part = rest.trim_start().starts_with(',');
    let unquoted = |(position, part): (usize, &str)| {
        part.replace(',', if commas_part && position % 2 == 0 { " " } else { "." })
    };
    let plain = String::from_iter(rest.split('"').enumerate().map(unquoted));
    plain.split(SEPARATORS).filter(|field| !field.is_empty()).map(Into::into).collect()
}

pub fn is_photo(file_name: &str) -> bool {
    [".jpg", ".jpeg", ".png", ".tif", ".tiff"].iter().any(|ending| file_name.ends_with(ending))
        && !is_odm_note(file_name)
}

/// Notes, a cloud to align to, a seed, videos, and pictures that only ODM reads.
pub fn serves_odm(file_name: &str) -> bool {
    let endings = [".bmp", ".dng", ".jxl", ".nef", ".raw", ".srt"];
    let is_note = is_odm_note(file_name) || file_name == SEED_FILE;
    is_note || is_video(file_name) || endings.iter().any(|ending| file_name.ends_with(ending))
}

pub fn is_video(file_name: &str) -> bool {
    VIDEO_ENDINGS.iter().any(|ending| file_name.ends_with(ending))
}

/// ODM finds these beside its `images` folder.
pub fn is_odm_note(file_name: &str) -> bool {
    [GEO_FILE, GROUPS_FILE, GCP_FILE, "align.las", "align.laz", "align.tif"].contains(&file_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn separators_case_and_headings_change_nothing() {
        for text in [
            "my photo.JPG 1.5 2",
            "my photo.JPG;1,5;2",
            "my photo.JPG 1,5 2",
            "my photo.JPG, \"1,5\", 2",
            "\u{feff}name,x,y\r\n,,\r\n\"My Photo.jpg\",1.5,2\r\n",
            "# note\rC:\\a\\my photo.jpg\t1.5;  2",
        ] {
            let lines = by_photo(filled_lines(text));
            let found = lines.iter().map(|(name, (_, fields))| format!("{name}|{}", fields.join("|")));
            assert_eq!(Vec::from_iter(found), ["my photo.jpg|1.5|2"], "{text}");
        }
    }
}
