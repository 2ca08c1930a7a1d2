//! Sound, lying and damaged files of every format.

use std::io::Cursor;

use mesh_lidar::synthetic::{Recipe, point};
use mesh_lidar::{Point, inspect};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn points(count: usize) -> Vec<Point> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let one = |_| {
        let [x, y, z] =
            [77_000_000, 627_000_000, -500].map(|base| f64::from(base + random.random_range(0..5000)) * 0.01);
        let [is_withheld, is_first, is_last] = random.random();
        Point { x, y, z, class: random.random_range(0..32), is_withheld, is_first, is_last }
    };
    (0..count).map(one).collect()
}

fn recipes() -> impl Iterator<Item = Recipe> {
    (0..=10).flat_map(|format| {
        [None, Some(100)].map(|chunk_points| Recipe { format, chunk_points, ..Recipe::default() })
    })
}

/// Gives each section only its own bytes.
fn read(file: &[u8], section_points: u64) -> Result<Vec<Point>, String> {
    let (description, sections) =
        inspect(&mut Cursor::new(file), section_points).map_err(|error| error.to_string())?;
    let mut points = Vec::new();
    for section in &sections {
        let range = description.layout.bytes_of(section);
        let mut known = file[..file.len().min(range.end as usize)].to_vec();
        known[..range.start as usize].fill(0);
        let mut sink = |batch: &[Point]| {
            points.extend(batch);
            Ok(())
        };
        description
            .layout
            .read(&mut Cursor::new(known), section, &mut sink)
            .map_err(|error| error.to_string())?;
    }
    Ok(points)
}

#[test]
fn every_format_gives_its_points_in_sections_of_any_size() {
    for recipe in recipes() {
        for (count, section_points) in [(0, 9), (1, 9), (200, 1000), (450, 130)] {
            assert_eq!(read(&recipe.write(&points(count)), section_points), Ok(points(count)), "{recipe:?}");
        }
    }
}

#[test]
fn the_points_overrule_the_count() {
    for recipe in recipes() {
        for claimed in [0u32, 7, 420, 480, 1_000_000_000] {
            let mut file = recipe.write(&points(450));
            file[recipe.count_offset()..][..4].copy_from_slice(&claimed.to_le_bytes());
            assert_eq!(read(&file, 200), Ok(points(450)), "{recipe:?} claims {claimed}");
        }
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for recipe in recipes() {
        let file = recipe.write(&points(450));
        for len in [4, 100, 230, file.len() / 2 + 1, file.len() - 5] {
            let outcome = read(&file[..len], 200).map(|points| points.len());
            assert!(
                outcome.as_ref().is_err_and(|error| error.contains("cut short")),
                "{recipe:?} at {len}: {outcome:?}"
            );
        }
    }
}

#[test]
fn damage_never_panics_and_is_mostly_noticed_in_compressed_points() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    for recipe in recipes() {
        let (sound, mut refused) = (recipe.write(&points(250)), 0);
        for round in 0..60 {
            let mut file = sound.clone();
            let at = random.random_range(0..if round % 2 == 0 { 520 } else { file.len() });
            let end = file.len().min(at + random.random_range(1..9));
            file[at..end].fill([0, 0xff, random.random()][round % 3]);
            refused += usize::from(read(&file, 200).is_err());
        }
        assert!(refused > 10 || recipe.chunk_points.is_none(), "{recipe:?}: {refused}");
    }
}

#[test]
fn text_as_people_save_it_gives_the_same_points() {
    let expected = vec![point(1.5, 2.0, -3.25), point(4.0, 5.5, 6.0)];
    for text in [
        "1.5 2 -3.25\n4 5.5 6\n",
        "  1.5 \t 2  -3.25 17\n\n4 5.5 6 18",
        "\u{feff}1.5,2,-3.25\r\n,,\r\n4, 5.5, 6\r\n\r\n",
        "\u{feff}X,Y,Z\r1.5,2,-3.25\r4,5.5,6\r",
        "Survey of 2026\n12 26 2026\n\nId;Northing (m);Easting (m);Elevation\na;2;1,5;-3,25\n;;;\nb;5,5;4;6\n",
        "\"name\",\"x\",\"y\",\"z\"\n\"a, b\",\"1,5\",\"2\",\"-3,25\"\nc,4,5.5,6\n",
        "//X Y Z\n# a note\n1,5 2 -3,25\n4e0 +5.5 6\n",
        "X [m] Y [m] Z [m]\n1.5 2 -3.25\n4 5.5 6\n",
        "x\ty\tz\n1.5\t2\t-3.25\nx\ty\tz\n4\t5.5\t6\n",
        "\"x\",\"y\",\"z\"\n\"1\",1.5,2,-3.25\n\"2\",4,5.5,6\n",
        "x_err,y_err,z_err,x,y,z\n9,9,9,1.5,2,-3.25\n9,9,9,4,5.5,6\n",
        "FID,POINT_X,POINT_Y,POINT_Z\n0,1.5,2,-3.25\n1,4,5.5,6\n",
        "# Columns: x y z\n1.5 2 -3.25 7\n4 5.5 6 7\n",
        "# columns: y x z\n2,1.5,-3.25\n5.5,4,6\n",
        "# X Y Z coordinates of the quarry\nz,y,x\n-3.25,2,1.5,,\n6,5.5,4\n",
        "2\n1.5|2|-3.25\n4|5.5|6\n\x1a",
    ] {
        assert_eq!(read(text.as_bytes(), 1000).as_ref(), Ok(&expected), "{text:?}");
    }
    assert_eq!(read(b"z,class,x,y\n3,2,1,2\n", 9), Ok(vec![Point { class: 2, ..point(1.0, 2.0, 3.0) }]));
}

#[test]
fn no_data_is_no_height_and_zeros_are_no_points() {
    assert!(read(b"1 2 -9999\n", 9).unwrap()[0].z.is_nan());
    let recipe = recipes().into_iter().find(|recipe| recipe.chunk_points.is_none()).unwrap();
    let mut file = recipe.write(&points(450));
    let half = file.len() / 2;
    file[half..].fill(0);
    assert!(read(&file, 200).unwrap_err().contains("zeros"));
}

#[test]
fn each_line_is_read_once_wherever_the_cuts_fall() {
    let expected = Vec::from_iter(points(60).iter().map(|one| point(one.x, one.y, one.z)));
    for end in ["\n", "\r\n", "\n\n"] {
        let text: String =
            expected.iter().map(|point| format!("{} {} {}{end}", point.x, point.y, point.z)).collect();
        for section_points in 1..30 {
            assert_eq!(read(text.as_bytes(), section_points).as_ref(), Ok(&expected));
        }
    }
}

#[test]
fn what_is_no_point_cloud_is_named() {
    let long = format!("1 2 3\n{}", "4 ".repeat(20_000));
    for (file, cause) in [
        (&b""[..], "empty"),
        (b"PK\x03\x04\0\0", "archive"),
        (b"\xff\xfe1\0 \0", "UTF-16"),
        (b"Flown in May.\n", "no line"),
        (b"1 2 3\n4 5\n", "byte 6, \"4 5\""),
        (b"x,y,z\n1,2,3\n#DIV/0!,5,6\n", "byte 12, \"#DIV/0!,5,6\""),
        (b"1;2;3\n#N/A;5;6\n", "byte 6, \"#N/A;5;6\""),
        (b"x,y,z\n1,5,2,25,3,0\n", "names 3 columns, but its first row has 6"),
        (b"1,20,10,5,TREE\n2,21,12,5,TREE\n3,23,11,6,ROAD\n", "numbers the points"),
        (b"NCOLS 3\nnrows 1\n1 2 3\n", "ASCII grid"),
        (long.as_bytes(), "16 KiB"),
    ] {
        let error = read(file, 1000).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
