//! The text files that ODM reads beside a survey's photos.

use std::collections::BTreeMap;

use mesh_drone_front::{GCP_FILE, GEO_FILE, GROUPS_FILE, SEED_FILE};
use mesh_protocols::pack::Key;

pub const MAX_NOTE_BYTES: u64 = 16 << 20;

/// By photo, in lower case: the line's number and its other fields.
pub type Lines<'a> = BTreeMap<String, (usize, Vec<&'a str>)>;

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
pub fn by_photo<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Lines<'a> {
    let entry = |(number, line): (usize, &'a str)| {
        let fields = line.split([' ', '\t', ',', ';']).map(|field| field.trim_matches('"'));
        let mut fields = Vec::from_iter(fields.filter(|field| !field.is_empty()));
        let name_fields = 1 + fields.iter().position(|field| is_photo(&field.to_lowercase()))?;
        let name = Vec::from_iter(fields.drain(..name_fields)).join(" ").to_lowercase();
        Some((name.rsplit(['/', '\\']).next()?.to_owned(), (number, fields)))
    };
    lines.filter_map(entry).collect()
}

pub fn is_photo(file_name: &str) -> bool {
    [".jpg", ".jpeg", ".png", ".tif", ".tiff"].iter().any(|ending| file_name.ends_with(ending))
        && !is_odm_note(file_name)
}

/// Notes, a cloud to align to, a seed, videos, and pictures that only ODM reads.
pub fn serves_odm(file_name: &str) -> bool {
    let endings = [".bmp", ".dng", ".jxl", ".nef", ".raw", ".lrv", ".mov", ".mp4", ".srt", ".ts"];
    is_odm_note(file_name)
        || file_name == SEED_FILE
        || endings.iter().any(|ending| file_name.ends_with(ending))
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
            "\u{feff}name,x,y\r\n,,\r\n\"My Photo.jpg\",1.5,2\r\n",
            "# note\rC:\\a\\my photo.jpg\t1.5;  2",
        ] {
            let lines = by_photo(filled_lines(text));
            assert_eq!(
                Vec::from_iter(lines.iter().map(|(name, (_, fields))| (&name[..], &fields[..]))),
                [("my photo.jpg", &["1.5", "2"][..])]
            );
        }
    }
}
