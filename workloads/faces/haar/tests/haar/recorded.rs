//! Real photos against the answers that OpenCV 4.6 gave for them.

use mesh_haar::{Detector, Isa, Settings, Size};
use mesh_isa::test_each_isa;
use serde_json::Value;

use crate::support::{Picture, face_data, parse, shipped_xml};

/// Compares one path with each recorded answer for `cascade`, grouped and ungrouped.
fn matches_recorded_answers(isa: Isa, folder: &str, answers: &str, cascade: &str) {
    let data = face_data();
    let answers: Value = serde_json::from_slice(&std::fs::read(data.join(answers)).unwrap()).unwrap();
    let parsed = parse(&shipped_xml(cascade));
    let mut detector = Detector::new(&parsed, isa);
    let ungrouped = Settings::new(1.1, 0, Size::new(30, 30), None).unwrap();
    let mut boxes_compared = 0;
    for (name, entry) in answers["images"].as_object().unwrap() {
        let Some(answer) = entry.get(cascade) else { continue };
        let picture = Picture::decode(&std::fs::read(data.join(folder).join(name)).unwrap());
        for (key, settings, fields) in [("boxes", Settings::default(), 5), ("raw", ungrouped, 4)] {
            let Some(expected) = answer.get(key) else { continue };
            let expected: Vec<Vec<u32>> = serde_json::from_value(expected.clone()).unwrap();
            let found = detector.detect(picture.view(), &settings);
            let found: Vec<_> =
                found.iter().map(|d| [d.x, d.y, d.w, d.h, d.neighbors][..fields].to_vec()).collect();
            assert_eq!(found, expected, "{key} of {name}");
            boxes_compared += expected.len();
        }
    }
    assert!(boxes_compared > 0, "no box is recorded for {cascade}");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    photos_with_the_default_cascade
);
fn photos_with_the_default_cascade(isa: Isa) {
    matches_recorded_answers(isa, "photos", "opencv-boxes.json", "frontalface_default");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    photos_with_a_smaller_window
);
fn photos_with_a_smaller_window(isa: Isa) {
    matches_recorded_answers(isa, "photos", "opencv-boxes.json", "frontalface_alt");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    photos_with_trees
);
fn photos_with_trees(isa: Isa) {
    matches_recorded_answers(isa, "photos", "opencv-boxes.json", "frontalface_alt2");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    photos_with_trees_of_tilted_features
);
fn photos_with_trees_of_tilted_features(isa: Isa) {
    matches_recorded_answers(isa, "photos", "opencv-boxes.json", "eye_tree_eyeglasses");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    photos_with_a_wide_window_and_many_hits
);
fn photos_with_a_wide_window_and_many_hits(isa: Isa) {
    matches_recorded_answers(isa, "photos", "opencv-boxes.json", "smile");
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    awkward_files
);
fn awkward_files(isa: Isa) {
    matches_recorded_answers(isa, "awkward", "awkward-opencv-boxes.json", "frontalface_default");
}
