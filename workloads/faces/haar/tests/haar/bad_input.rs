//! Bad cascades, settings and images give an error that names the cause, and nothing panics.

use mesh_haar::synthetic::Random;
use mesh_haar::{Cascade, CascadeError, Detector, GreyImage, ImageError, Isa, Settings, SettingsError, Size};
use mesh_isa::test_each_isa;
use rand::{RngExt, SeedableRng};

use crate::support::{Picture, cascade_xml, parse};

fn sound_xml() -> String {
    let trees = [("0 -1 0 0.01", "-0.5 0.75"), ("1 0 1 0.02 -1 -2 0 -0.03", "0.25 -0.25 0.5")];
    let features: [&[&str]; 2] = [&["0 0 8 8 -1.", "4 0 4 8 2."], &["3 1 3 3 -1.", "3 1 1 3 3."]];
    let xml = cascade_xml((8, 8), &[("-0.125", &trees)], &features);
    xml.replace("3 3.</_></rects>", "3 3.</_></rects><tilted>1</tilted>")
}

fn assert_invalid(file: &[u8], cause: &str) {
    match Cascade::parse(file) {
        Err(error @ CascadeError::Invalid(_)) => {
            let message = error.to_string();
            assert!(message.contains(cause) && !message.contains('\n'), "{message:?} should say {cause:?}");
        }
        other => panic!("{other:?} should be invalid because of {cause:?}"),
    }
}

#[test]
fn files_that_are_not_cascades() {
    assert_invalid(b" \n", "empty");
    assert_invalid(b"\xff\xd8\xff\xe0", "not XML");
    assert_invalid(b"\x1f\x8b\x08", "gunzip");
    assert_invalid(b"<html><body>Not found</body></html>", "no <opencv_storage>");
    assert_invalid(&sound_xml().as_bytes()[..300], "bad XML");
    assert_invalid(b"<a><!-- open", "comment never ends");
    assert_invalid(b"<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>", "declarations");
    assert_invalid("<a>".repeat(100_000).as_bytes(), "nested too deeply");
    assert_invalid(&vec![b'<'; Cascade::MAX_FILE_BYTES + 1], "over 64 MiB");
}

#[test]
fn cascades_with_one_fault() {
    for (sound, faulty, cause) in [
        ("BOOST", "FOREST", "stage type is FOREST"),
        ("HAAR", "SIFT", "feature type is SIFT"),
        ("<width>8</width>", "", "<width> is missing"),
        ("<width>8", "<width>2", "under 3 by 3"),
        ("<width>8", "<width>-8", "\"-8\" is not a whole number"),
        ("-0.125", "nan", "\"nan\" is not a finite number"),
        ("0.75", "1e39", "\"1e39\" is not a finite number"),
        ("0 -1 0 0.01", "0 -1 0", "not four numbers"),
        ("0 -1 0 0.01", "0 -1 2 0.01", "uses feature 2"),
        ("-0.5 0.75", "-0.5", "1 leaves"),
        ("-1 -2 0", "-1 -3 0", "leaf 3"),
        ("-1 -2 0", "-1 2 0", "node 2"),
        ("-1 -2 0", "-1 1 0", "cycle"),
        ("4 0 4 8 2.", "4 0 4 8", "not five numbers"),
        ("4 0 4 8 2.", "5 0 4 8 2.", "feature 0 has a rectangle outside"),
        ("4 0 4 8 2.", "4294967295 0 4 8 2.", "feature 0 has a rectangle outside"),
        ("3 1 3 3 -1.", "2 1 3 3 -1.", "feature 1 has a rectangle outside"),
        ("3 1 3 3 -1.", "3 3 3 3 -1.", "feature 1 has a rectangle outside"),
        ("4 0 4 8 2.", "0 0 1 1 1</_><_>0 0 1 1 1</_><_>0 0 1 1 1", "4 rectangles"),
    ] {
        assert_invalid(sound_xml().replace(sound, faulty).as_bytes(), cause);
    }
    assert_invalid(cascade_xml((8, 8), &[], &[]).as_bytes(), "no stage");
    assert_invalid(cascade_xml((8, 8), &[("0.", &[])], &[]).as_bytes(), "stage 0 has no tree");
}

#[test]
fn kinds_that_opencv_may_take_are_unsupported() {
    let huge = sound_xml().replace("<width>8", "<width>2000");
    for (file, kind) in
        [(&huge[..], "window of 2000"), ("%YAML:1.0\nstages:", "YAML"), ("{\"stages\"", "JSON")]
    {
        let error = Cascade::parse(file.as_bytes()).unwrap_err();
        assert!(matches!(&error, CascadeError::Unsupported(text) if text.contains(kind)), "{error}");
    }
}

test_each_isa!(a_cascade_with_changed_numbers_is_refused_or_runs_as_the_scalar_rules_do);
fn a_cascade_with_changed_numbers_is_refused_or_runs_as_the_scalar_rules_do(isa: Isa) {
    let numbers = ["0", "1", "2", "3", "5", "8", "-1", "-2", "40", "0.5", "1e-40", "3e38", "-3e38", "70000"];
    let (xml, picture) = (sound_xml(), Picture::noise(50, 44));
    let pieces: Vec<&str> = xml.split_inclusive([' ', '<', '>']).collect();
    let is_number = |&index: &usize| pieces[index][..pieces[index].len() - 1].parse::<f64>().is_ok();
    let places: Vec<usize> = (0..pieces.len()).filter(is_number).collect();
    let settings = Settings::new(1.6, 0, Size::new(0, 0), None).unwrap();
    let mut accepted = 0;
    for seed in 0..1200 {
        let mut random = Random::seed_from_u64(seed);
        let mut changed: Vec<String> = pieces.iter().map(|piece| piece.to_string()).collect();
        for _ in 0..=random.random_range(0..3) {
            let piece = &mut changed[places[random.random_range(0..places.len())]];
            piece.replace_range(..piece.len() - 1, numbers[random.random_range(0..numbers.len())]);
        }
        let Ok(cascade) = Cascade::parse(changed.concat().as_bytes()) else { continue };
        let expected = Detector::scalar(&cascade).detect(picture.view(), &settings);
        assert!(Detector::new(&cascade, isa).detect(picture.view(), &settings) == expected, "seed {seed}");
        accepted += 1;
    }
    assert!(accepted > 100, "only {accepted} cascades ran");
}

test_each_isa!(tiny_and_thin_images_run_as_the_scalar_rules_do);
fn tiny_and_thin_images_run_as_the_scalar_rules_do(isa: Isa) {
    let cascade = parse(&sound_xml());
    let settings = Settings::new(1.2, 0, Size::new(0, 0), None).unwrap();
    let sides = [0, 1, 7, 8, 9, 15, 16, 17, 33];
    let small = sides.into_iter().flat_map(|width| sides.map(|height| (width, height)));
    let mut detector = Detector::new(&cascade, isa);
    for (width, height) in small.chain([(20_000, 9), (16, 10_000)]) {
        let picture = Picture::noise(width, height);
        let expected = Detector::scalar(&cascade).detect(picture.view(), &settings);
        assert!(width.min(height) >= 8 || expected.is_empty());
        assert!(detector.detect(picture.view(), &settings) == expected, "{width} by {height}");
    }
}

#[test]
fn bad_settings_and_images() {
    let none = Size::new(0, 0);
    for factor in [1.0, 0.5, -2.0, 1e9, f64::NAN] {
        assert!(
            matches!(Settings::new(factor, 3, none, None), Err(SettingsError::ScaleFactor(_))),
            "{factor}"
        );
    }
    assert_eq!(Settings::new(1.1, 3, Size::new(1, 40_000), None), Err(SettingsError::MinSize(40_000)));
    assert_eq!(
        GreyImage::new(&[0; 5], 2, 3).unwrap_err(),
        ImageError::WrongLength { expected: 6, actual: 5 }
    );
    assert_eq!(GreyImage::new(&[], u32::MAX, 0).unwrap_err(), ImageError::TooLarge(u32::MAX));
    assert!("sse9".parse::<Isa>().unwrap_err().to_string().contains("avx512, avx2 or portable"));
}
