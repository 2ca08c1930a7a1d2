//! Real photos against the answers recorded from OpenCV 4.6.

use std::path::PathBuf;

use mesh_workload::Device;
use serde_json::{Value, json};

use crate::support::{Files, Outcome, boxes, face_data, prepare, read_folder, run, try_run};

fn assert_matches_record(outcome: &Outcome, record: PathBuf) {
    let record: Value = serde_json::from_slice(&std::fs::read(record).unwrap()).unwrap();
    for line in outcome.lines("faces.jsonl") {
        let expected = &record["images"][line["key"].as_str().unwrap()];
        assert_eq!((&line["width"], &line["height"]), (&expected["width"], &expected["height"]), "{line}");
        assert_eq!(json!(boxes(&line)), expected["frontalface_default"]["boxes"], "{line}");
    }
}

#[test]
#[ignore = "skipped without MESH_TEST_DATA"]
fn photos_give_opencvs_boxes() {
    let data = face_data();
    let photos = read_folder(data.join("photos"));
    let outcome = run(&[], &photos);
    assert_eq!(outcome.lines("faces.jsonl").len(), photos.len());
    assert_matches_record(&outcome, data.join("opencv-boxes.json"));
    assert_eq!((outcome.finish.failed_records, outcome.notes.len()), (0, 0));
}

#[test]
#[ignore = "skipped without MESH_TEST_DATA"]
fn the_kernels_give_opencvs_boxes_through_the_shim() {
    let data = face_data();
    let photos: Files = read_folder(data.join("photos")).into_iter().step_by(50).collect();
    let outcome = try_run(prepare(&[]).unwrap(), &photos, Device::Gpu(0)).unwrap();
    assert_matches_record(&outcome, data.join("opencv-boxes.json"));
    assert_eq!(outcome.finish.tallies["images"], photos.len() as u64);
    assert!(outcome.finish.tallies["faces"] > 0);
}

#[test]
#[ignore = "skipped without MESH_TEST_DATA"]
fn awkward_files_give_opencvs_boxes_or_a_cause() {
    let data = face_data();
    let files = read_folder(data.join("awkward"));
    let outcome = run(&["--annotate", "--xml"], &files);
    assert_matches_record(&outcome, data.join("awkward-opencv-boxes.json"));
    let expected = [
        ("face-truncated.jpg", "cut short"),
        ("imagers-anim.webp", "cannot be decoded"),
        ("mozjpeg-testorig12.jpg", "cannot be decoded"),
        ("pillow-hopper.gif", "not an image in a supported format"),
    ];
    let errors = outcome.errors();
    assert_eq!(errors.len(), expected.len(), "{errors:?}");
    assert!(expected.iter().all(|(key, cause)| errors[*key].contains(cause)), "{errors:?}");
    let images = files.len() - expected.len();
    assert_eq!((outcome.lines("faces.jsonl").len(), outcome.files.len()), (images, 2 + 2 * images));
}

#[test]
#[ignore = "skipped without MESH_TEST_DATA"]
fn no_awkward_file_passes_when_cut_short() {
    let data = face_data();
    let mut cut = Files::new();
    for (key, file) in read_folder(data.join("awkward")) {
        // Some files hold only metadata or further frames in their second half.
        for percent in [1, 20, 45] {
            cut.insert(key.wrapped("", &format!("@{percent}")), file[..file.len() * percent / 100].to_vec());
        }
    }
    let outcome = run(&[], &cut);
    assert_eq!(outcome.lines("faces.jsonl"), [] as [Value; 0]);
    assert_eq!(outcome.errors().len(), cut.len());
}
