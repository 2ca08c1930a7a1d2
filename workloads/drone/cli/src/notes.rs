//! The text files that ODM reads beside a survey's photos.

use std::collections::BTreeMap;

use mesh_protocols::pack::Key;

use crate::{GCP_FILE, GEO_FILE, GROUPS_FILE, SEED_FILE};

const SEPARATORS: [char; 4] = [' ', '\t', ',', ';'];
const VIDEO_ENDINGS: [&str; 4] = [".lrv", ".mov", ".mp4", ".ts"];
/// Of pictures that only ODM reads.
const RAW_ENDINGS: [&str; 5] = [".bmp", ".dng", ".jxl", ".nef", ".raw"];
const MAX_NAME_WORDS: usize = 64;
pub const MAX_NOTE_BYTES: u64 = 16 << 20;

pub struct Line {
    pub number: usize,
    /// Those after the photo's name.
    pub fields: Vec<String>,
}

/// The lines that name a photo, by the parts of its path from the last to the first, in lower case.
pub struct Lines(BTreeMap<Vec<String>, Line>);

/// Without its folders, in lower case.
pub fn file_name(key: &Key) -> String {
    key.to_string().rsplit('/').next().unwrap_or_default().to_lowercase()
}

/// Each with its number. Comments and empty lines are left out.
pub fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = mesh_bom::strip_all(text).lines().flat_map(|line| line.split('\r'));
    (1..)
        .zip(lines.map(str::trim))
        .filter(|(_, line)| !line.trim_matches([',', ';']).is_empty() && !line.starts_with('#'))
}

fn parts_backwards(path: &str) -> Vec<String> {
    path.rsplit(['/', '\\']).filter(|part| !["", "."].contains(part)).map(str::to_lowercase).collect()
}

impl Lines {
    /// A name may have spaces, so it runs to the first field that ends as a photo's does.
    pub fn new<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let entry = |(number, line): (usize, &'a str)| {
            let mut ends =
                line.match_indices(SEPARATORS).map(|(at, _)| at).chain([line.len()]).take(MAX_NAME_WORDS);
            let end = ends.find(|&end| is_photo(&line[..end].trim_matches('"').to_lowercase()))?;
            Some((
                parts_backwards(line[..end].trim_matches('"')),
                Line { number, fields: fields(&line[end..]) },
            ))
        };
        Self(lines.filter_map(entry).collect())
    }

    /// The line with the photo's name. Cameras reuse names, so among several its folders decide.
    pub fn of(&self, photo: &Key) -> Option<&Line> {
        let parts = parts_backwards(&photo.to_string());
        for depth in (1..=parts.len()).rev() {
            let end = &parts[..depth];
            let mut fitting = self.0.range(end.to_vec()..).take_while(|(path, _)| path.starts_with(end));
            if let Some((path, line)) = fitting.next() {
                return (path == end || fitting.next().is_none()).then_some(line);
            }
        }
        None
    }

    /// How many photos the largest group of `image_groups.txt` has.
    pub fn largest_group(&self) -> Option<u32> {
        let mut sizes = BTreeMap::new();
        self.0.values().filter_map(Line::group).for_each(|group| *sizes.entry(group).or_insert(0) += 1);
        sizes.into_values().max()
    }
}

impl Line {
    pub fn group(&self) -> Option<String> {
        Some(self.fields.join(" ").to_lowercase()).filter(|group| !group.is_empty())
    }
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

/// Whatever NodeODM counts among a task's images.
pub fn is_image(file_name: &str) -> bool {
    is_photo(file_name) || is_video(file_name) || RAW_ENDINGS.iter().any(|ending| file_name.ends_with(ending))
}

/// Notes, a cloud to align to, a seed, videos with their subtitles, and pictures that only ODM reads.
pub fn serves_odm(file_name: &str) -> bool {
    let is_note = is_odm_note(file_name) || file_name == SEED_FILE || file_name.ends_with(".srt");
    is_note || is_image(file_name) && !is_photo(file_name)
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
            let lines = Lines::new(filled_lines(text));
            assert_eq!(lines.of(&"b/My photo.jpg".into()).unwrap().fields, ["1.5", "2"], "{text}");
        }
    }

    #[test]
    fn folders_tell_photos_of_one_name_apart() {
        let lines = Lines::new(filled_lines(
            "D:\\100MEDIA\\a.jpg north field\n101media/a.jpg south field\nb.jpg North Field",
        ));
        let number = |photo: &str| lines.of(&photo.into()).map(|line| line.number);
        assert_eq!(
            ["100MEDIA/a.jpg", "x/101MEDIA/A.JPG", "x/b.jpg"].map(number),
            [Some(1), Some(2), Some(3)]
        );
        assert_eq!(["102MEDIA/a.jpg", "a.jpg", "c.jpg"].map(number), [None; 3]);
        assert_eq!(lines.largest_group(), Some(2));
    }
}
