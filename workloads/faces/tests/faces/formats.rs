//! What a stored job holds.

use mesh_faces_cli::Params;
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::{Computation, transcript};
use serde_json::json;

use crate::drawn::picture;
use crate::files::tiff_of;
use crate::support::{Files, prepare, store_job};

const FIRST_PARAMS: &str = r#"{"annotate":false,"blur":false,"max_size":[90,80],"min_neighbors":3,"min_size":[30,30],"model":null,"scale_factor":1.1,"xml":true}"#;

fn input() -> Files {
    let grey = [&b"P5 40 40 255\n"[..], &[128; 1600]].concat();
    Files::from([("grey.pgm".into(), grey), ("notes.txt".into(), b"no photo".into())])
}

#[test]
fn a_job_of_version_1_keeps_its_parameters_tasks_and_outputs() {
    let mut chunks = MemoryChunks::default();
    let job = store_job(prepare(&[]).unwrap(), &input(), &mut chunks);
    let job = Computation { version: 1, params: FIRST_PARAMS.into(), ..job };
    let mut lines = transcript(&*mesh_faces::workload(), &job, &mut chunks).unwrap();
    let with_model = FIRST_PARAMS.replace("null", r#"{"min_score":0.5,"side":640}"#);
    lines.push(format!("params {}", json!(serde_json::from_str::<Params>(&with_model).unwrap())));
    expect_test::expect_file!["../golden/job.txt"].assert_eq(&(lines.join("\n") + "\n"));
}

#[test]
fn a_job_of_version_2_keeps_its_parameters_tasks_and_outputs() {
    let (mut input, mut chunks) = (input(), MemoryChunks::default());
    input.extend([("Thumbs.db".into(), vec![0]), ("scan.tif".into(), tiff_of(&[picture(0), picture(1)]))]);
    let job = store_job(prepare(&["--xml"]).unwrap(), &input, &mut chunks);
    let mut lines = transcript(&*mesh_faces::workload(), &job, &mut chunks).unwrap();
    let model = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&model, "a model").unwrap();
    lines.push(format!(
        "params {}",
        prepare(&["--blur", "--model", model.path().to_str().unwrap()]).unwrap().params
    ));
    expect_test::expect_file!["../golden/job-2.txt"].assert_eq(&(lines.join("\n") + "\n"));
}
