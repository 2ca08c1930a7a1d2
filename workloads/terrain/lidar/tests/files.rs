//! Sound, lying and damaged files of every format.

use std::io::Cursor;

use mesh_lidar::synthetic::{Recipe, point};
use mesh_lidar::{Gaps, Heading, Point, Rules, inspect};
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

fn read(file: &[u8], section_points: u64) -> Result<Vec<Point>, String> {
    read_as(file, section_points, None).map(|(points, _)| points)
}

/// Gives each section only its own bytes.
fn read_as(file: &[u8], section_points: u64, columns: Option<&str>) -> Result<(Vec<Point>, Gaps), String> {
    let columns = columns.map(|list| Heading::of_list(list).unwrap());
    let (description, sections) =
        inspect(&mut Cursor::new(file), section_points, columns.as_ref(), Rules::Strict)
            .map_err(|error| error.to_string())?;
    let (mut points, mut gaps) = (Vec::new(), Gaps::default());
    for section in &sections {
        let range = description.layout.bytes_of(section);
        let mut known = file[..file.len().min(range.end as usize)].to_vec();
        known[..range.start as usize].fill(0);
        let mut sink = |batch: &[Point]| {
            points.extend(batch);
            Ok(())
        };
        let read = description.layout.read(&mut Cursor::new(known), section, Rules::Strict, &mut sink);
        gaps.absorb(&read.map_err(|error| error.to_string())?);
    }
    Ok((points, gaps))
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
fn the_points_overrule_a_low_count_and_fewer_than_promised_are_cut_short() {
    for recipe in recipes() {
        for claimed in [0u32, 7, 420, 480, 1_000_000_000] {
            let mut file = recipe.write(&points(450));
            file[recipe.count_offset()..][..4].copy_from_slice(&claimed.to_le_bytes());
            match read(&file, 200) {
                Ok(found) => assert!(claimed < 450 && found == points(450), "{recipe:?} claims {claimed}"),
                Err(error) => assert!(claimed > 450 && error.contains("cut short"), "{recipe:?}: {error}"),
            }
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
        "Northing(Y),Easting(X),Antenna height,Ortho height\n2,1.5,9,-3.25\n5.5,4,9,6\n",
        "X [m] Y [m] Z [m]\n1.5 2 -3.25\n4 5.5 6\n",
        "x\ty\tz\n1.5\t2\t-3.25\nx\ty\tz\n4\t5.5\t6\n",
        "\"x\",\"y\",\"z\"\n\"1\",1.5,2,-3.25\n\"2\",4,5.5,6\n",
        "x_err,y_err,z_err,x,y,z\n9,9,9,1.5,2,-3.25\n9,9,9,4,5.5,6\n",
        "FID,POINT_X,POINT_Y,POINT_Z\n0,1.5,2,-3.25\n1,4,5.5,6\n",
        "# Columns: x y z\n1.5 2 -3.25 7\n4 5.5 6 7\n",
        "# columns: y x z\n2,1.5,-3.25\n5.5,4,6\n",
        "# X Y Z coordinates of the quarry\nz,y,x\n-3.25,2,1.5,,\n6,5.5,4\n",
        "lat,lon,h,N\n2,1.5,-3.25,47.3\n5.5,4,6,47.3\n",
        "e,lon,lat,h\n0.1,1.5,2,-3.25\n0.1,4,5.5,6\n",
        "x,Northing,Easting,z\n9,2,1.5,-3.25\n9,5.5,4,6\n",
        "N,E,H,y\n2,1.5,-3.25,9\n5.5,4,6,9\n",
        "# Shot by M. Smith on a 5 m grid\n# 2 Jan 2026 (dd/mm/yyyy)\n1.5 2 -3.25\n4 5.5 6\n",
        "2\n1.5|2|-3.25\n4|5.5|6\n\x1a",
    ] {
        assert_eq!(read(text.as_bytes(), 1000).as_ref(), Ok(&expected), "{text:?}");
    }
    assert_eq!(read(b"lat,lon,N,E,h\n48,9,6000,5000,3\n", 9), Ok(vec![point(5000.0, 6000.0, 3.0)]));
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
        (b"1 2 3\n4;5;6\n", "line 2, \"4;5;6\""),
        (b"Title\r\nx,y,z\r\n1,2,3\r\ny,x,z\r\n", "line 4, \"y,x,z\""),
        (b"x,y,z\n1,5,2,25,3,0\n", "names 3 columns, but its first row has 6"),
        (b"NCOLS 3\nnrows 1\n1 2 3\n", "ASCII grid"),
        (long.as_bytes(), "16 KiB"),
    ] {
        let error = read(file, 1000).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn columns_that_are_in_doubt_are_refused_until_they_are_named() {
    for (text, cause, columns) in [
        ("1,20,10,5,TREE\n2,21,12,5,TREE\n3,23,11,6,ROAD\n", "numbers the points", "id,y,x,z"),
        ("107 20 10 5\n3 21.5 12 5\n", "numbers the points", "3,2,4"),
        ("1.0, 20.0, 10.0, 5.0\n2.0, 21.0, 12.0, 5.0\n", "numbers the points", "id,y,x,z"),
        (
            "1.000000e+00 2.0e+01 1.0e+01 5.0e+00\n2.000000e+00 2.1e+01 1.2e+01 5.0e+00\n",
            "numbers the points",
            "3,2,4",
        ),
        ("# x y z\n0.0 10 20 5\n1.0 10 21 5\n2.0 11 20 5\n", "numbers the points", "id,x,y,z"),
        ("lat,lon,h,N,e\n20,10,5,47.3,0.1\n", "offsets or errors", "lat,lon,h"),
        ("lon,N,h\n10,20,5\n", "no pair", "x,y,z"),
        ("# e lat h\n10 20 5 0.5\n", "no pair", "x,y,z"),
        ("x,northing,z\n10,20,5\n", "no pair", "x,y,z"),
        ("# Hochwert Rechtswert Hoehe\n20 10 5\n", "Hochwert", "y,x,z"),
        ("# Spalten: Hochwert Rechtswert Hoehe\n# 2026\n20,10,5\n", "Hochwert", "y,x,z"),
        ("// Hoch [m] Rechts [m] Hoehe [m]\n20 10 5\n", "Hoch", "y,x,z"),
        ("# NAD83 zone 3 (ftUS)\nx,y,z\n10,20,5\n", "units in doubt", "x:usft,y,z:usft"),
        ("# Vertical datum: NAVD 88 meters\n10 20 5 0.5 1 1\n", "units in doubt", "x:ft,y,z:m"),
        ("# Units: chains\nx,y,z\n10,20,5\n", "units in doubt", "x:m,y,z:m"),
        ("# Units: feet\nx_m,y_m,z_m\n10,20,5\n", "units in doubt", "x:m,y,z:m"),
        ("# Units: feet\n# Units: m\n10 20 5\n", "units in doubt", "x:m,y,z:m"),
        ("P1,20,10,5\n", "no line", "-,n,e,z,code"),
        ("Hoch;Rechts;Höhe\n20;10;5\n", "Hoch;Rechts;Höhe", "y,x,z"),
        ("# lat lon depth\n20 10 5\n", "lat lon depth", "y,x,z"),
        ("x,y,z_error,level\n10,20,1,5\n", "z_error", "1,2,4"),
        ("x,y,z_1,z_2\n10,20,1,5\n", "z_1", "x,y,-,z"),
        ("x,y,z (fathoms)\n10,20,5\n", "fathoms", "x:m,y,z:m"),
        ("10 20 500000 5\n", "heights", "x,y,-,z"),
        ("lon,lat,z,h\n10,200,20,5\n", "longitudes", "x,-,y,z"),
    ] {
        let error = read(text.as_bytes(), 9).unwrap_err();
        assert!(error.contains(cause) && error.contains("--columns"), "{error}");
        assert_eq!(
            read_as(text.as_bytes(), 9, Some(columns)).unwrap().0[0],
            point(10.0, 20.0, 5.0),
            "{text}"
        );
    }
    assert_eq!(read(b"0 0 5 1\n1 0 5 1\n0 1 6 1\n1 1 6 1\n", 9).map(|points| points.len()), Ok(4));
}

#[test]
fn a_regular_grid_is_not_taken_for_numbered_points() {
    // The widest has only a row and a half in the part that is inspected.
    for (width, height) in [(2, 2), (7, 5), (1300, 3), (4000, 2)] {
        for is_by_rows in [true, false] {
            let row = |n: u32| {
                let (x, y) = if is_by_rows { (n % width, n / width) } else { (n / height, n % height) };
                format!(
                    "{:.1} {:.1} {:e} 2.0\n",
                    f64::from(500_000 + x),
                    f64::from(5_400_000 + y) + 0.5,
                    31.25 + f64::from(n % 3)
                )
            };
            let text = String::from_iter((0..width * height).map(row));
            assert_eq!(read(text.as_bytes(), 999).map(|points| points.len() as u32), Ok(width * height));
        }
    }
}

#[test]
fn stated_units_are_passed_on() {
    let (foot, us_foot) = (Some(0.3048), Some(1200.0 / 3937.0));
    for (heading, columns, across, up) in [
        ("x,y,z", None, None, None),
        ("x_m,y_m,z_ft", None, Some(1.0), foot),
        ("Easting (US survey feet);Northing (ftUS);Height in feet", None, us_foot, foot),
        ("X [m] Y [m] Z [mm above datum]", None, Some(1.0), Some(0.001)),
        ("x,y,Elevation (NAVD88)\nft,ft,cm", None, foot, Some(0.01)),
        ("# Units: US survey feet\nx,y,z", None, us_foot, us_foot),
        ("# Units: US survey feet", None, us_foot, us_foot),
        ("# Units: US survey feet", Some("x,y,z"), us_foot, us_foot),
        ("# Units: US survey feet", Some("x:m,y,z"), Some(1.0), us_foot),
        ("Units: feet,,", Some("x,y,z"), foot, foot),
        ("x,y,z\n# All values in ft", None, foot, foot),
        ("x y z\nUnits: feet", None, foot, foot),
        ("# Heights in feet", None, None, foot),
        ("# X Y Z in feet", None, foot, foot),
        ("# Coordinates in feet: x y z", None, foot, None),
        ("# Units: feet, heights in metres\nx,y,z", None, foot, Some(1.0)),
        ("# Units: feet\nlon,lat,h", None, None, foot),
        ("# Flown at 400 ft\nx_m,y_m,z_m", None, Some(1.0), Some(1.0)),
        ("a,b,c,pole (ft)\n1,2,3,4", Some("x,y,z"), None, None),
        ("a,b,c (ft)", Some("x,y,z"), None, foot),
        ("x,y,z_m", Some("x:usft,y,z:ft"), us_foot, foot),
    ] {
        let (text, columns) = (format!("{heading}\n1,2,3\n"), columns.and_then(Heading::of_list));
        let clues = inspect(&mut Cursor::new(text), 9, columns.as_ref(), Rules::Strict).unwrap().0.clues;
        assert_eq!((clues.across, clues.up), (across, up), "{heading}");
    }
}

#[test]
fn rows_that_lack_a_value_are_counted_by_line_wherever_the_cuts_fall() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
    for (end, top) in ["\n", "\r\n", "\r"].into_iter().zip([&["x,y,z"][..], &["A title", "", "x,y,z"], &[]]) {
        let kinds = ["10.5,20.5,", "1.5,NaN,NA", "#N/A,5,6", "", "1.5,2.5,3", "100.25,200.25,300"];
        let rows =
            Vec::from_iter((0..40).map(|row| kinds[if row == 0 { 0 } else { random.random_range(0..6) }]));
        let lines = [top, &rows].concat();
        let expected = (1..).zip(&lines).filter(|(_, line)| kinds[..3].contains(line));
        let expected = Vec::from_iter(expected.map(|(number, _)| number));
        for section_points in 1..20 {
            let (_, gaps) = read_as(lines.join(end).as_bytes(), section_points, None).unwrap();
            assert_eq!((gaps.count, &gaps.first[..]), (expected.len() as u64, &expected[..10]), "{end:?}");
        }
    }
}
