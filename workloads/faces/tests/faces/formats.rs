//! What a stored job holds.

use mesh_faces_front::{ModelParams, Params};
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::transcript;
use serde_json::json;

use crate::support::{Files, prepare, store_job};

#[test]
fn a_jobs_parameters_tasks_and_outputs_keep_their_format() {
    let grey = [&b"P5 40 40 255\n"[..], &[128; 1600]].concat();
    let input = Files::from([("grey.pgm".into(), grey), ("notes.txt".into(), b"no photo".into())]);
    let (prepared, mut chunks) =
        (prepare(&["--xml", "--max-size", "90x80"]).unwrap(), MemoryChunks::default());
    let params: Params = serde_json::from_value(prepared.params.clone()).unwrap();
    let job = store_job(prepared, &input, &mut chunks);
    let mut lines = transcript(&*mesh_faces::workload(), &job, &mut chunks).unwrap();
    let model = Some(ModelParams { min_score: 0.5, side: 640 });
    lines.push(format!("params {}", json!(Params { model, ..params })));
    expect_test::expect_file!["../golden/job.txt"].assert_eq(&(lines.join("\n") + "\n"));
}
