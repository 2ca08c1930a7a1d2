//! Nodes of one version must understand each other, and share cached outputs. A change here needs a new version.

use mesh_lidar::synthetic::{Recipe, point};
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::{Computation, transcript};

use crate::support::*;

#[test]
fn the_tasks_of_a_job_of_version_1_keep_their_format() {
    let text = transcript_of(1, "--radius 1 --dtm opening", "x y z\n1 2 3\n2 1 4\n");
    expect_test::expect_file!["../golden/job.txt"].assert_eq(&text);
}

#[test]
fn the_tasks_of_the_top_surface_keep_their_format() {
    let text = "A title\nx,y,z_ft,class,withheld\n1,2,3,2,0\n2,1,,2,0\n2,1,4,9,0\n";
    expect_test::expect_file!["../golden/top.txt"].assert_eq(&transcript_of(2, "--dtm class", text));
}

fn transcript_of(version: u32, flags: &str, text: &str) -> String {
    let points =
        Vec::from_iter((0..90).map(|n| point(f64::from(n % 9) / 3.0, f64::from(n / 9) / 3.0, f64::from(n))));
    let input = Files::from([
        ("a.las".into(), Recipe::default().write(&points)),
        ("b.laz".into(), Recipe { chunk_points: Some(50), ..Recipe::default() }.write(&points)),
        ("c.xyz".into(), text.into()),
        ("d.las".into(), b"LASF".into()),
    ]);
    let mut chunks = MemoryChunks::default();
    let job = Computation { version, ..job(flags, &input, &mut chunks).unwrap() };
    let mut lines = transcript(&*mesh_terrain::workload(), &job, &mut chunks).unwrap();
    // The GeoTIFFs' bytes are GDAL's, whose version is part of the cache's key.
    let writes = lines.len() - 1 - 2 * LAYERS.len();
    lines.extract_if(writes.., |line| line.starts_with("gives")).for_each(drop);
    lines.join("\n") + "\n"
}
