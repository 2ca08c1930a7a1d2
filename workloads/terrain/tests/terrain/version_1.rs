//! A job of version 1 shares its tasks with nodes that know no other, and its flags cannot be changed. These tests
//! pass on the code of that version, which wrote the golden file: never write it anew.

use mesh_lidar::synthetic::{Recipe, point};
use mesh_protocols::chunk::MemoryChunks;
use mesh_terrain::{Cuts, workload_with};
use mesh_workload::{Computation, Device, run_alone, transcript};

use crate::support::*;

/// All that the job's nodes pass each other, and its notes.
fn run_version_1(flags: &str, input: &Files) -> (Vec<String>, Vec<String>) {
    let mut chunks = MemoryChunks::default();
    let job = Computation { version: 1, ..job(&format!("--radius 1 {flags}"), input, &mut chunks).unwrap() };
    let workload =
        workload_with(|_| Ok(mesh_idw::shim_stream()), Cuts { section_points: 4, ..Cuts::default() });
    let (finish, mut notes) = run_alone(&*workload, &job, Device::Cpu, &mut chunks).unwrap();
    assert_eq!(finish.failure, None);
    notes.push(format!("{:?}, {} failed", finish.tallies, finish.failed_records));
    (transcript(&*workload, &job, &mut chunks).unwrap(), notes)
}

fn table(top: &str, count: u32, row: impl Fn(u32) -> String) -> Vec<u8> {
    (0..count).fold(top.to_owned(), |text, number| text + &row(number) + "\n").into()
}

#[test]
fn text_in_several_sections_and_short_files_give_the_same_tasks_and_outputs() {
    let place = |n: u32| format!("{}.25,{}.75,{n}.5", n % 4, n / 4);
    let short = |chunk_points| {
        let recipe = Recipe { chunk_points, ..Recipe::default() };
        let mut file = recipe.write(&Vec::from_iter((0..3).map(|n| point(f64::from(n), 2.0, 3.0))));
        file[recipe.count_offset()..][..4].copy_from_slice(&7u32.to_le_bytes());
        file
    };
    let input = files([
        ("a.csv", table("A title\nx_ft,y_ft,z_ft,withheld\n", 20, |n| format!("{},{}", place(n), n % 2))),
        ("b.csv", table("A,B,C\n", 12, place)),
        ("c.csv", table("# Units: feet\n# Hoch Rechts Hoehe\n", 2, place)),
        ("d.csv", "x,y,z,class\n1,2,3,ground\n2,2,nan,2\n1,1,4,6\n".into()),
        ("e.csv", "x,y,z\n1,2,3\n2,2,\n".into()),
        ("f.csv", "1,2.5,1.5,7\n3,1.5,2.5,8\n".into()),
        ("g.csv", "1.0001,2.0001,300\n1.0010,2.0010,310\n".into()),
        ("h.csv", "x,n,z_error\n1,2,50000\n".into()),
        ("i.las", short(None)),
        ("j.laz", short(Some(50))),
    ]);
    let (mut lines, notes) = run_version_1("--returns last --layers dtm", &input);
    // The GeoTIFF's bytes are GDAL's.
    assert!(lines.remove(lines.len() - 2).starts_with("gives"));
    expect_test::expect_file!["../golden/version_1.txt"]
        .assert_eq(&([lines, notes].concat().join("\n") + "\n"));
}

#[test]
fn coordinate_systems_are_taken_as_that_version_took_them() {
    let feet = std::fs::read(format!("{}/tests/reported/feet.las", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let gives = |flags: &str, input: &Files, expected: &str| {
        let (lines, notes) = run_version_1(&format!("--layers dsm {flags}"), input);
        assert!(notes.last().unwrap().ends_with(" 0 failed"), "{notes:?}");
        let hex = String::from_iter(expected.bytes().map(|byte| format!("{byte:02x}")));
        assert!(lines.iter().rfind(|line| line.starts_with("task")).unwrap().contains(&hex), "{flags}");
    };
    gives("--crs EPSG:32632", &files([("a.xyz", "5400000 500000 1\n".into())]), "UTM zone 32N");
    gives(
        "--crs EPSG:32632",
        &files([("a.xyz", "9.0001 48.0001 1\n9.001 48.001 2\n".into())]),
        "UTM zone 32N",
    );
    gives("--crs EPSG:26910+5773", &files([("a.las", feet)]), "UTM zone 10N");
}
