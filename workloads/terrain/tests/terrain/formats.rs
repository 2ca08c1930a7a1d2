//! Nodes of one version must understand each other, and share cached outputs. A change here needs a new version.

use mesh_lidar::synthetic::{Recipe, point};
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::transcript;

use crate::support::*;

#[test]
fn the_tasks_of_a_job_keep_their_format() {
    let points =
        Vec::from_iter((0..90).map(|n| point(f64::from(n % 9) / 3.0, f64::from(n / 9) / 3.0, f64::from(n))));
    let input = Files::from([
        ("a.las".into(), Recipe::default().write(&points)),
        ("b.laz".into(), Recipe { chunk_points: Some(50), ..Recipe::default() }.write(&points)),
        ("c.xyz".into(), b"x y z\n1 2 3\n2 1 4\n".into()),
        ("d.las".into(), b"LASF".into()),
    ]);
    let mut chunks = MemoryChunks::default();
    let job = job("--radius 1 --dtm opening", &input, &mut chunks).unwrap();
    let mut lines = transcript(&*mesh_terrain::workload(), &job, &mut chunks).unwrap();
    // The GeoTIFFs' bytes are GDAL's, whose version is part of the cache's key.
    let writes = lines.len() - 1 - 2 * LAYERS.len();
    lines.extract_if(writes.., |line| line.starts_with("gives")).for_each(drop);
    expect_test::expect_file!["../golden/job.txt"].assert_eq(&(lines.join("\n") + "\n"));
}
