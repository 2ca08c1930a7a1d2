//! YuNet and `--blur`.

use mesh_workload::{Device, TaskError};
use opencv::core::{self, Mat, Rect, Size};
use opencv::prelude::*;
use serde_json::Value;

use crate::drawn::{decode, encode, picture};
use crate::support::*;

fn model() -> String {
    format!("--model={}", face_data().join("yunet/yunet_n_640_640.onnx").display())
}

fn holds(area: [f64; 4], point: [f64; 2]) -> bool {
    (0..2).all(|axis| (area[axis]..=area[axis] + area[axis + 2]).contains(&point[axis]))
}

fn area(face: &Value) -> [f64; 4] {
    ["x", "y", "w", "h"].map(|name| face[name].as_f64().unwrap())
}

fn numbers<const N: usize>(list: &Value) -> Option<[f64; N]> {
    serde_json::from_value::<Vec<f64>>(list.clone()).ok()?.try_into().ok()
}

#[derive(Debug, Default)]
struct Marks {
    /// Heads whose nose is labelled, and those of them that lie in a box.
    noses: [u32; 2],
    /// The same for those with both eyes too, at least 8 pixels apart.
    frontal: [u32; 2],
    /// Boxes whose centre is on no labelled person.
    false_boxes: u32,
    /// Frontal heads found, with a landmark further from its label than the eyes are apart.
    misplaced: u32,
}

fn mark(flags: &[&str]) -> Marks {
    let labels: Value =
        serde_json::from_slice(&std::fs::read(face_data().join("labels.json")).unwrap()).unwrap();
    let (mut photos, mut marks) = (read_folder(face_data().join("photos")), Marks::default());
    photos.retain(|key, _| labels["images"][key.to_string()].is_object());
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for line in run(flags, &photos).lines("faces.jsonl") {
        let (label, faces) = (&labels["images"][line["key"].as_str().unwrap()], list(&line["faces"]));
        for head in list(&label["heads"]) {
            let Some(nose) = numbers(&head["nose"]) else { continue };
            let found = faces.iter().find(|face| holds(area(face), nose));
            let distance = |from: &Value, to: &Value| {
                numbers::<2>(from)
                    .zip(numbers::<2>(to))
                    .map(|(from, to)| (from[0] - to[0]).hypot(from[1] - to[1]))
            };
            let eyes = distance(&head["left_eye"], &head["right_eye"]).filter(|&apart| apart >= 8.0);
            for counts in [&mut marks.noses].into_iter().chain(eyes.map(|_| &mut marks.frontal)) {
                *counts = [counts[0] + 1, counts[1] + u32::from(found.is_some())];
            }
            let is_off = |name: &&str| {
                found.is_some_and(|face| {
                    eyes.is_some() && distance(&face["landmarks"][name], &head[name]) > eyes
                })
            };
            marks.misplaced += u32::from(["nose", "left_eye", "right_eye"].iter().any(is_off));
        }
        let people = Vec::from_iter(list(&label["person_boxes"]).iter().filter_map(numbers));
        let is_false =
            |[x, y, w, h]: &[f64; 4]| !people.iter().any(|&person| holds(person, [x + w / 2.0, y + h / 2.0]));
        marks.false_boxes += faces.iter().map(area).filter(is_false).count() as u32;
    }
    marks
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn yunet_finds_far_more_of_the_labelled_faces_than_the_cascade() {
    let cascade = mark(&[]);
    println!("cascade: {cascade:?}");
    for (flag, most_misplaced) in [(model(), 2), (model().replace("yunet_n", "yunet_s"), 1)] {
        let yunet = mark(&[&flag]);
        println!("{flag}: {yunet:?}");
        assert!(yunet.frontal[1] >= 26 && yunet.noses[1] >= 37 && yunet.noses[1] > 2 * cascade.noses[1]);
        assert!(yunet.false_boxes <= cascade.false_boxes && yunet.misplaced <= most_misplaced);
    }
}

/// A real head, two thirds of whose width is face.
fn head() -> Mat {
    let portrait = decode(&std::fs::read(face_data().join("photos/coco-253955.jpg")).unwrap());
    let faces = faces_in(&run(&[&model()], &[("a".into(), encode(&portrait, ".bmp"))].into()));
    let [x, y, w, h] =
        faces.iter().map(|face| area(face).map(|number| number as i32)).max_by_key(|area| area[2]).unwrap();
    portrait.roi(Rect::new(x - w / 4, y - h / 4, w * 3 / 2, h * 3 / 2)).unwrap().clone_pointee()
}

fn faces_in(outcome: &Outcome) -> Vec<Value> {
    outcome.lines("faces.jsonl")[0]["faces"].as_array().unwrap().clone()
}

fn with_width(picture: &Mat, width: i32) -> Mat {
    let (mut scaled, size) = (Mat::default(), Size::new(width, width * picture.rows() / picture.cols()));
    opencv::imgproc::resize(picture, &mut scaled, size, 0.0, 0.0, opencv::imgproc::INTER_AREA).unwrap();
    scaled
}

/// Pastes each at its place, on grey. Returns their areas beside the file.
fn collage(size: Size, heads: &[(Mat, [i32; 2])]) -> (Files, Vec<[f64; 4]>) {
    let mut canvas = Mat::new_size_with_default(size, core::CV_8UC3, core::Scalar::all(110.0)).unwrap();
    let paste = |(head, [x, y]): &(Mat, [i32; 2])| {
        head.copy_to(&mut canvas.roi_mut(Rect::new(*x, *y, head.cols(), head.rows())).unwrap()).unwrap();
        [*x, *y, head.cols(), head.rows()].map(f64::from)
    };
    let areas = heads.iter().map(paste).collect();
    ([("a.bmp".into(), encode(&canvas, ".bmp"))].into(), areas)
}

/// Each head has one box, which holds its middle and most of its width, and whose nose is within it.
fn assert_found_once(outcome: &Outcome, heads: &[[f64; 4]]) {
    let faces = faces_in(outcome);
    assert_eq!(faces.len(), heads.len(), "{faces:?}");
    for &[x, y, w, h] in heads {
        let face = faces.iter().find(|face| holds(area(face), [x + w / 2.0, y + h / 2.0])).unwrap();
        assert!(
            area(face)[2] > w / 2.0 && holds(area(face), numbers(&face["landmarks"]["nose"]).unwrap()),
            "{face}"
        );
    }
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn small_faces_and_those_on_a_seam_are_found_in_a_large_photo() {
    let head = head();
    let small = (0..17).map(|step| (with_width(&head, 30 + step), [20 + 347 * step, 30 + 211 * step]));
    // The first seam is from 974 to 1134 across.
    let on_seam = [(60, [950, 1500]), (120, [1080, 1800]), (230, [940, 2100]), (600, [760, 2900])];
    let heads = Vec::from_iter(small.chain(on_seam.map(|(width, place)| (with_width(&head, width), place))));
    let (input, areas) = collage(Size::new(6000, 4000), &heads);
    assert_found_once(&run(&[&model()], &input), &areas);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn blurring_finds_a_face_whichever_way_it_is_turned() {
    let mut heads = vec![(with_width(&head(), 90), [30, 40])];
    for place in [[400, 200], [800, 10], [1300, 150]] {
        let mut turned = Mat::default();
        core::rotate(&heads[heads.len() - 1].0, &mut turned, core::ROTATE_90_CLOCKWISE).unwrap();
        heads.push((turned, place));
    }
    let (input, areas) = collage(Size::new(1500, 340), &heads);
    assert_found_once(&run(&[&model(), "--blur"], &input), &areas);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn a_webp_that_is_stored_on_its_side_is_blurred_upright() {
    let file = std::fs::read(face_data().join("awkward/face-orientation-6.webp")).unwrap();
    let outcome = run(&[&model(), "--blur"], &[("a.webp".into(), file)].into());
    let line = &outcome.lines("faces.jsonl")[0];
    assert_eq!((&line["width"], &line["height"]), (&270.into(), &360.into()));
    assert!(faces_in(&outcome).iter().any(|face| holds(area(face), [133.0, 120.0])), "{line}");
    let again = run(&[], &[("a".into(), outcome.file("blurred/a.webp").into())].into());
    assert_eq!(again.finish.tallies["faces"], 0);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn a_face_is_found_once_at_any_size() {
    let head = head();
    let scaled =
        |width: i32| (format!("{width}.bmp").as_str().into(), encode(&with_width(&head, width), ".bmp"));
    let photos: Files = [1, 40, 300, 2000].map(scaled).into();
    let counts = |outcome: &Outcome| {
        Vec::from_iter(
            outcome.lines("faces.jsonl").iter().map(|line| line["faces"].as_array().unwrap().len()),
        )
    };
    assert_eq!(counts(&run(&[&model(), "--blur"], &photos)), [0, 1, 1, 1]);
    assert_eq!(counts(&run(&[&model(), "--max-size=100"], &photos)), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn blurring_finds_a_face_in_the_dots_of_a_fax() {
    let file = std::fs::read(face_data().join("awkward/pillow-hopper_g4.tif")).unwrap();
    let faces = faces_in(&run(&[&model(), "--blur"], &[("a.tif".into(), file)].into()));
    assert!(faces.iter().any(|face| holds(area(face), [65.0, 50.0])), "{faces:?}");

    // Floyd and Steinberg's dithering.
    let grey = decode(&std::fs::read(face_data().join("awkward/face-grey.jpg")).unwrap());
    let mut levels =
        Vec::from_iter(grey.data_bytes().unwrap().iter().step_by(3).map(|&level| i32::from(level)));
    let mut file = b"P5 270 360 255 ".to_vec();
    for at in 0..levels.len() {
        let dot = if levels[at] > 127 { 255 } else { 0 };
        let owed = levels[at] - i32::from(dot);
        for (ahead, share) in [(1, 7), (269, 3), (270, 5), (271, 1)] {
            levels.get_mut(at + ahead).into_iter().for_each(|level| *level += owed * share / 16);
        }
        file.push(dot);
    }
    assert_eq!(faces_in(&run(&[&model(), "--blur"], &[("a.pgm".into(), file)].into())).len(), 1);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn blurring_finds_a_face_in_a_file_that_looks_black() {
    let grey = decode(&std::fs::read(face_data().join("awkward/face-grey.jpg")).unwrap());
    let levels = || grey.data_bytes().unwrap().iter().step_by(3);
    let twelve_bits = levels().flat_map(|&level| (u16::from(level) << 4).to_be_bytes());
    let deep = Vec::from_iter(b"P5 270 360 65535 ".iter().copied().chain(twelve_bits));
    let dark = Vec::from_iter(b"P5 270 360 255 ".iter().copied().chain(levels().map(|level| level >> 4)));
    let outcome = run(&[&model(), "--blur"], &[("dark.pgm".into(), dark), ("deep.pgm".into(), deep)].into());
    assert!(
        outcome.lines("faces.jsonl").iter().map(|line| line["faces"].as_array().unwrap().len()).eq([1, 1])
    );
    assert_eq!(
        decode(outcome.file("blurred/deep.pgm")).data_bytes().unwrap()[..30],
        grey.data_bytes().unwrap()[..30]
    );
}

#[test]
fn blurring_wipes_out_the_faces_and_touches_nothing_else() {
    let original = picture(0);
    let outcome = run(&["--blur"], &[("a.png".into(), encode(&original, ".png"))].into());
    let (faces, blurred) = (boxes(&outcome.lines("faces.jsonl")[0]), outcome.file("blurred/a.png"));
    let again = run(&[], &[("a.png".into(), blurred.to_vec())].into());
    assert!(!faces.is_empty() && boxes(&again.lines("faces.jsonl")[0]).is_empty());
    let blurred = decode(blurred);
    for (x, y) in (0..original.cols()).flat_map(|x| (0..original.rows()).map(move |y| (x, y))) {
        let is_near = faces.iter().any(|&[left, top, w, h, _]| {
            (left - w / 4..left + w + w / 4).contains(&x) && (top - h / 4..top + h + h / 4).contains(&y)
        });
        let pixel = |picture: &Mat| *picture.at_2d::<opencv::core::Vec3b>(y, x).unwrap();
        assert!(is_near || pixel(&original) == pixel(&blurred));
    }
}

#[test]
fn a_file_that_is_no_model_is_refused_before_any_photo_is_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let prepared = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        prepare(&["--model", file.path().to_str().unwrap()])
    };
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com", "LFS"),
    ] {
        assert!(prepared(bytes).unwrap_err().to_string().contains(cause));
    }
    let outcome = try_run(prepared(b"\x08\x06 not a model").unwrap(), &Files::new(), Device::Cpu);
    assert!(matches!(outcome, Err(TaskError::Job(cause)) if cause.contains("--model")));
}
