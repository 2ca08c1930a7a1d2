//! Every cascade that OpenCV ships, against OpenCV itself, on generated images with random settings.

use std::ops::Range;

use mesh_haar::synthetic::Random;
use mesh_haar::{Cascade, CascadeError, Detector, Isa, Settings, Size};
use mesh_isa::test_each_isa;
use rand::{RngExt, SeedableRng};

use crate::support::{OPENCV_DATA, Picture, Rivals, face_data, parse, shipped_xml};

const OLD_LAYOUT: &str = "licence_plate_rus_16stages";

/// The names of the cascades in the current layout.
fn shipped_names() -> Vec<String> {
    let files = std::fs::read_dir(format!("{OPENCV_DATA}/haarcascades")).unwrap();
    let files = files.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let name = |file: String| Some(file.strip_prefix("haarcascade_")?.strip_suffix(".xml")?.to_owned());
    let mut names: Vec<String> = files.filter_map(name).filter(|name| name != OLD_LAYOUT).collect();
    names.sort();
    assert!(names.len() >= 16, "opencv-data has only {names:?}");
    names
}

/// The cascade with only some of its stages, so that generated images give it hits.
fn with_stages(xml: &str, kept: Range<usize>) -> String {
    let item_start = |(at, _): (usize, &str)| xml[..at].rfind("<_>").unwrap();
    let mut starts: Vec<usize> = xml.match_indices("<stageThreshold>").map(item_start).collect();
    let end = xml.find("</stages>").unwrap();
    starts.push(end);
    [&xml[..starts[0]], &xml[starts[kept.start]..starts[kept.end]], &xml[end..]].concat()
}

/// Soft blots of all sizes over slight noise. Some windows are flat and some are clipped.
fn blots(random: &mut Random, width: u32, height: u32) -> Picture {
    let mut blot = |_| {
        let radius = 2 + random.random_range(0..6) * random.random_range(0..6);
        [random.random_range(0..width), random.random_range(0..height), radius, random.random_range(0..400)]
            .map(|value| value as f32)
    };
    let blots: Vec<[f32; 4]> = (0..10 + width * height / 400).map(&mut blot).collect();
    let noise = random.random_range(1..=30);
    Picture::from_fn(width, height, |x, y| {
        let shade = |&[left, top, radius, grey]: &[f32; 4]| {
            let (across, down) = ((x as f32 - left) / radius, (y as f32 - top) / radius);
            (grey - 200.0) * (1.0 - across * across - down * down).max(0.0)
        };
        (115.0 + blots.iter().map(shade).sum::<f32>() + random.random_range(0..noise) as f32) as u8
    })
}

fn random_settings(random: &mut Random) -> Settings {
    let factor = [1.07, 1.1, 1.25, 1.5, 2.0, random.random_range(1.1..3.1)][random.random_range(0..6)];
    let neighbors = [0, 0, 1, 2, 3, 6][random.random_range(0..6)];
    let mut size = |limit| {
        random
            .random_ratio(1, 3)
            .then(|| Size::new(random.random_range(0..limit), random.random_range(0..limit)))
    };
    Settings::new(factor, neighbors, size(70).unwrap_or(Size::new(0, 0)), size(120)).unwrap()
}

test_each_isa!(generated_images_with_random_settings);
fn generated_images_with_random_settings(isa: Isa) {
    for (seed, name) in (0..).zip(shipped_names()) {
        let (xml, random) = (shipped_xml(&name), &mut Random::seed_from_u64(seed));
        let stages = parse(&xml).stages().len();
        let middle = random.random_range(0..stages / 2);
        let mut boxes = 0;
        for kept in [0..2, 0..5, middle..middle + 1, stages - 1..stages, 0..stages] {
            let mut rivals = Rivals::new(isa, &with_stages(&xml, kept.clone()));
            for _ in 0..5 {
                let Size { width, height } = rivals.window;
                let (width, height) =
                    (width - 2 + random.random_range(0..90), height - 2 + random.random_range(0..70));
                let (picture, settings) = (blots(random, width, height), random_settings(random));
                boxes += rivals.agree(&picture, &settings, &format!("stages {kept:?} of {name}")).len();
            }
        }
        assert!(boxes > 10, "{name} gave only {boxes} boxes to compare");
    }
}

test_each_isa!(
    #[ignore = "skipped without MESH_TEST_DATA"]
    whole_cascades_on_a_face
);
fn whole_cascades_on_a_face(isa: Isa) {
    let data = face_data();
    let picture = Picture::decode(&std::fs::read(data.join("awkward/hopper-last-row.pgm")).unwrap());
    let settings = Settings::new(1.03, 0, Size::new(0, 0), None).unwrap();
    let hits = |name: &String| Rivals::new(isa, &shipped_xml(name)).agree(&picture, &settings, name).len();
    assert!(shipped_names().iter().map(hits).sum::<usize>() > 50);
}

test_each_isa!(images_of_several_tiles);
fn images_of_several_tiles(isa: Isa) {
    let random = &mut Random::seed_from_u64(1);
    let settings = Settings::new(2.0, 0, Size::new(0, 0), None).unwrap();
    let mut rivals = Rivals::new(isa, &with_stages(&shipped_xml("eye_tree_eyeglasses"), 0..4));
    for (width, height) in [(1200, 50), (50, 700)] {
        assert!(rivals.agree(&blots(random, width, height), &settings, "tiles").len() > 10);
    }
}

test_each_isa!(every_haar_cascade_takes_the_vector_paths);
fn every_haar_cascade_takes_the_vector_paths(isa: Isa) {
    for name in shipped_names() {
        assert!(Detector::new(&parse(&shipped_xml(&name)), isa).is_vectorised(), "{name}");
    }
}

#[test]
fn other_kinds_are_named_as_unsupported() {
    let kind = |xml: &[u8]| match Cascade::parse(xml) {
        Err(CascadeError::Unsupported(kind)) => kind,
        other => panic!("{:?}", other.map(|cascade| cascade.window())),
    };
    assert_eq!(kind(shipped_xml(OLD_LAYOUT).as_bytes()), "a cascade in the old XML layout");
    for file in std::fs::read_dir(format!("{OPENCV_DATA}/lbpcascades")).unwrap() {
        assert_eq!(kind(&std::fs::read(file.unwrap().path()).unwrap()), "an LBP cascade");
    }
}
