//! Reads `gcp_list.txt`: a CRS, and then a line for each mark, as `x y z column row photo [name]`.

use std::collections::{BTreeMap, BTreeSet};

use mesh_drone_cli::GCP_FILE;
use mesh_drone_cli::notes::{self, Lines};
use nalgebra::Point3;

use crate::control::{ControlPoint, Mark, Role};
use crate::model::{Frame, Shot};
use crate::places::{SYSTEM_EXAMPLES, System};

const MAX_MARKS: usize = 100_000;
const MAX_POINT_MARKS: usize = 2000;
/// It makes a point a check where no flag can be given, as from WebODM.
const CHECK_PREFIX: &str = "chk-";
/// In metres, from the nearest photo.
const MAX_DISTANCE: f64 = 2000.0;
const MAX_HEIGHT: f64 = 30_000.0;
/// Each is tried in turn, since a comma may be a decimal mark and a name may have spaces.
const SEPARATORS: [&[char]; 4] = [&[';'], &['\t'], &[','], &[' ', '\t']];

#[derive(Debug, PartialEq)]
struct Entry {
    line: usize,
    /// Its height is NaN if that is not known.
    place: [f64; 3],
    pixel: [f64; 2],
    photo: String,
    name: String,
}

pub struct GcpList {
    system: System,
    entries: Vec<Entry>,
}

fn read_entry(line: usize, text: &str, separators: &[char]) -> Option<Entry> {
    let mut is_quoted = false;
    let fields = text.split(|letter| {
        is_quoted ^= letter == '"';
        !is_quoted && separators.contains(&letter)
    });
    let fields = Vec::from_iter(
        fields
            .filter(|field| !field.is_empty() || separators.len() == 1)
            .map(|field| field.trim().trim_matches('"')),
    );
    let ([x, y, z, column, row], rest) = fields.split_first_chunk()?;
    let number = |field: &str| field.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite());
    let z = if z.is_empty() || z.eq_ignore_ascii_case("nan") {
        f64::NAN
    } else {
        number(z).filter(|z| z.abs() < MAX_HEIGHT)?
    };
    let end = rest.iter().position(|field| notes::is_photo(&field.to_lowercase()))?;
    Some(Entry {
        line,
        place: [number(x)?, number(y)?, z],
        pixel: [number(column)?, number(row)?],
        photo: rest[..=end].join(" "),
        name: rest.get(end + 1).map_or_else(String::new, |name| format!("{name:.100}")),
    })
}

impl GcpList {
    /// Titles and headings may come before the first mark.
    pub fn read(text: &str, check_points: &[String]) -> Result<Self, String> {
        let (mut system, mut entries) = (None, Vec::new());
        for (line, text) in notes::filled_lines(text) {
            if let Some(entry) = SEPARATORS.iter().find_map(|separators| read_entry(line, text, separators)) {
                entries.push(entry);
            } else if !entries.is_empty()
                || text.trim_start_matches(['"', '-']).starts_with(|it: char| it.is_ascii_digit())
                    && system.is_some()
            {
                return Err(format!(
                    "{GCP_FILE}, line {line}: give x, y, height, the mark's column and row, the photo's whole name, and the point's name"
                ));
            } else if system.is_none() {
                system = System::read(text);
            }
            if entries.len() > MAX_MARKS {
                return Err(format!(
                    "{GCP_FILE} has over {MAX_MARKS} marks: a few for each point are enough"
                ));
            }
        }
        let system = system.ok_or(format!("{GCP_FILE} must start with a CRS, as {SYSTEM_EXAMPLES}"))?;
        if entries.is_empty() {
            return Err(format!("{GCP_FILE} has no marks: add a line for each, or remove the file"));
        }
        match check_points
            .iter()
            .find(|name| !entries.iter().any(|entry| entry.name.eq_ignore_ascii_case(name.trim())))
        {
            Some(name) => Err(format!("--check-points names {name:?}, but {GCP_FILE} has no such point")),
            None => Ok(Self { system, entries }),
        }
    }

    /// Marks with the same coordinates are of one point. Returns a warning too.
    pub fn points(
        &self,
        frame: &Frame,
        shots: &[Shot],
        check_points: &[String],
    ) -> Result<(Vec<ControlPoint>, Option<String>), String> {
        let projector = self
            .system
            .to(frame.epsg)
            .ok_or(format!("the CRS of {GCP_FILE} cannot be turned into the map's"))?;
        let near = |place: [f64; 2]| {
            let [x, y] = frame.offset(projector.project(place)?);
            shots.iter().any(|shot| (shot.gps.x - x).hypot(shot.gps.y - y) < MAX_DISTANCE).then_some([x, y])
        };
        let keys = Vec::from_iter(shots.iter().map(|shot| shot.record.key.to_string()));
        let photos = Lines::new(keys.iter().map(String::as_str).enumerate());
        let (mut points, mut numbers, mut unused) = (Vec::new(), BTreeMap::new(), Vec::new());
        let mut first_lines = BTreeMap::new();
        for entry @ Entry { line, place: [x, y, z], pixel, photo, name } in &self.entries {
            let fault = |cause: &str| format!("{GCP_FILE}, line {line}: {cause}");
            let Some(photo) = photos.of(&photo[..].into()).map(|found| found.number) else {
                unused.push(entry);
                continue;
            };
            // ODM counts from the first pixel's centre.
            let (lens, pixel) = (&shots[photo].view.lens, pixel.map(|at| at + 0.5));
            if lens.margin(pixel) < -1.0 {
                let [width, height] = lens.size;
                return Err(fault(&format!(
                    "the mark lies outside its photo of {width} by {height}: if the photos were resized, scale the marks too"
                )));
            }
            let number = *numbers.entry([x, y, z].map(|it| it.to_bits())).or_insert(points.len());
            if number == points.len() {
                let [x, y] = near([*x, *y]).ok_or_else(|| match near([*y, *x]) {
                    Some(_) => fault("x and y are swapped: put the easting or longitude first"),
                    None => fault("the point is far from every photo: check its coordinates and the CRS"),
                })?;
                let is_check = name.to_lowercase().starts_with(CHECK_PREFIX)
                    || check_points.iter().any(|it| it.trim().eq_ignore_ascii_case(name));
                let name = match *first_lines.entry(name).or_insert(line) {
                    _ if name.is_empty() => format!("line {line}"),
                    first if first == line => name.clone(),
                    first => format!("{name} of line {line}, whose coordinates differ from line {first}'s"),
                };
                let role = if is_check { Role::Check } else { Role::Control };
                points.push(ControlPoint {
                    name,
                    position: Point3::new(x, y, z * self.system.height_unit * frame.scale),
                    role,
                    marks: Vec::new(),
                });
            } else if points[number].marks.len() == MAX_POINT_MARKS {
                return Err(fault(&format!("the point has over {MAX_POINT_MARKS} marks: a few are enough")));
            }
            points[number].marks.push(Mark {
                photo: photo as u32,
                pixel: pixel.map(|at| at as f32),
                line: *line as u32,
            });
        }
        let warning = unused.first().map(|Entry { line, photo, .. }| {
            let lost = BTreeSet::from_iter(unused.iter().map(|it| &it.name).filter(|name| !name.is_empty() && !first_lines.contains_key(name)));
            let lost = if lost.is_empty() { String::new() } else { format!(", so {:.200} cannot be used", format!("{lost:?}").trim_matches(['{', '}'])) };
            format!("{} of the marks in {GCP_FILE} name no photo that is mapped, or several, such as {photo:?} on line {line}{lost}", unused.len())
        });
        match warning {
            Some(warning) if points.is_empty() => {
                Err(warning + ": give each photo's whole name, with its folder if names repeat")
            }
            warning => Ok((points, warning)),
        }
    }
}

#[cfg(test)]
mod tests {
    use mesh_protocols::Chunk;
    use mesh_protocols::pack::Record;

    use super::*;
    use crate::lens::Lens;
    use crate::payload::View;

    fn points(text: &str, checks: &[String]) -> Result<Vec<ControlPoint>, String> {
        let chunk = Chunk::new("").unwrap().reference();
        let view = View { keypoints: chunk, descriptors: chunk, lens: Lens::new("", [400, 300], None) };
        let shot = |key: &str| Shot {
            record: Record::new(key.into(), Vec::new()),
            view: view.clone(),
            gps: Point3::origin(),
            accuracy: None,
            home: 0,
        };
        let frame = Frame { epsg: 32618, origin: [585_000.0, 4_511_000.0], unit: 1.0, scale: 1.0 };
        Ok(GcpList::read(text, checks)?.points(&frame, &["a/b.jpg", "a/my photo.JPG"].map(shot), checks)?.0)
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in [
            "EPSG:32618\n585010.5 4511020 3.25 100 200.5 my photo.jpg P1 more",
            "WGS84 UTM 18N\n585010,5\t4511020  3,25 100 200,5 \"My Photo.jpg\" P1",
            "\u{feff}2027 survey,,\r\nepsg:32618,,,\r\nx,y,z,u,v,image,name\r\n,,\r\n585010.5,4511020,\"3,25\",100,200.5,my photo.jpg,P1\r\n",
            "+proj=utm +zone=18 +datum=WGS84;;\r585010,5;4511020;3,25;100;200,5;C:\\a\\my photo.jpg;P1;",
        ] {
            let [point] = &points(text, &["p1".into()]).unwrap()[..] else { panic!("{text}") };
            assert!((point.position - Point3::new(10.5, 20.0, 3.25)).norm() < 1e-6, "{text}");
            assert_eq!(
                (&point.name[..], point.role, point.marks[0].photo, point.marks[0].pixel),
                ("P1", Role::Check, 1, [100.5, 201.0])
            );
        }
    }

    #[test]
    fn heights_take_the_unit_of_their_crs() {
        let height =
            |system, z| points(&format!("{system}\n986000 211000 {z} 1 2 b.jpg"), &[]).unwrap()[0].position.z;
        assert!(
            (height("EPSG:2263", "100") - 30.48).abs() < 1e-3 && height("EPSG:2263+5703", "100") == 100.0
        );
        assert!(height("EPSG:2263", "NaN").is_nan());
    }

    #[test]
    fn a_row_whose_coordinates_differ_is_named_by_its_line() {
        let found = points(
            "EPSG:32618\n585010 4511020 3.48 1 2 b.jpg P\n585010 4511020 3.84 1 2 my photo.jpg P",
            &[],
        );
        assert_eq!(found.unwrap()[1].name, "P of line 3, whose coordinates differ from line 2's");
    }

    #[test]
    fn each_fault_is_named() {
        for (text, cause) in [
            ("585010 4511020 3 1 2 b.jpg", "must start with a CRS"),
            ("EPSG:32618", "has no marks"),
            ("EPSG:32618\n585010 4511020 3 1 b.jpg", "line 2: give x, y"),
            ("EPSG:32618\n585010 4511020 3 1 2 b", "line 2: give x, y"),
            ("EPSG:32618\n585010 4511020 3 1 2 c.jpg", "name no photo"),
            ("EPSG:32618\n585010 4511020 3 1000 2 b.jpg", "outside its photo"),
            ("EPSG:32618\n4511020 585010 3 1 2 b.jpg", "swapped"),
            ("EPSG:32617\n585010 4511020 3 1 2 b.jpg", "far from every photo"),
        ] {
            assert!(points(text, &[]).unwrap_err().contains(cause), "{text}");
        }
    }
}
