//! What the `faces` workload reads before OpenCV does: cascades, parameters and the headers of images.

use mesh_faces_cli::{CLI, Params};
use mesh_fuzz::{copier, fuzz, mutate, pick, within_memory};
use mesh_haar::{Cascade, Detector, GreyImage, Isa, Settings, Size, plan_levels};
use mesh_haar_cuda::{Limits, Picture, compare_with_cpu, pgm, shim_stream};
use mesh_image_header::{self as header, MAX_PIXELS};
use mesh_protocols::PackId;
use mesh_workload::{Computation, read_params};
use rand::RngExt;

use crate::formats::mutant_text;

const CASCADE: &[u8] = include_bytes!("cascade.xml");
const CASCADE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/cascade.xml");
const PARAMS: &str = r#"{"scale_factor":1.1,"min_neighbors":3,"min_size":[30,30],"max_size":[90,90],"annotate":true,"xml":false}"#;

/// The least that passes for a file of 3 by 2 pixels.
const IMAGES: [&[u8]; 11] = [
    b"\xff\xd8\xff\xe0\0\x04JF\xff\xff\xc0\0\x0b\x08\0\x02\0\x03\x01\x01\x11\0\xff\xda\0\x02\x12\xff\0\xff\xd9",
    b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\0\x03\0\0\0\x02\x08\0\0\0\0crc.\0\0\0\0IENDcrc.",
    b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x02\0\0\x01\0\0",
    b"RIFF\x16\0\0\0WEBPVP8 \x0a\0\0\0\0\0\0\x9d\x01\x2a\x03\0\x02\0",
    b"RIFF\x12\0\0\0WEBPVP8L\x05\0\0\0\x2f\x02\x40\0\0\0",
    b"II*\0\x08\0\0\0\x02\0\0\x01\x03\0\x01\0\0\0\x03\0\0\0\x01\x01\x04\0\x01\0\0\0\x02\0\0\0\0\0\0\0",
    b"II+\0\x08\0\0\0\x10\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\
      \0\x01\x03\0\x01\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x01\x01\x04\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0",
    b"MM\0*\0\0\0\x08\0\x02\x01\0\0\x03\0\0\0\x01\0\x03\0\0\x01\x01\0\x04\0\0\0\x01\0\0\0\x02\0\0\0\0",
    b"BM\0\0\0\0\0\0\0\0\0\0\0\0\x28\0\0\0\x03\0\0\0\xfe\xff\xff\xff",
    b"BM\0\0\0\0\0\0\0\0\0\0\0\0\x0c\0\0\0\x03\0\x02\0",
    b"P5\n# comment\n3 2\n255\nabcdef",
];

mesh_isa::test_each_isa!(a_cascade_that_is_read_finds_the_same_on_every_path);
fn a_cascade_that_is_read_finds_the_same_on_every_path(isa: Isa) {
    assert!(Cascade::parse(CASCADE).is_ok());
    let (size, settings) = (Size::new(40, 20), Settings::new(1.5, 0, Size::new(0, 0), None));
    let settings = settings.unwrap();
    fuzz(1500, 0.1, |rng| {
        let file = mutate::text(rng, CASCADE);
        within_memory(16 << 20, || {
            let Ok(cascade) = Cascade::parse(&file) else { return false };
            let pixels = Vec::from_iter((0..size.width * size.height).map(|_| rng.random::<u8>()));
            let image = GreyImage::new(&pixels, size.width, size.height).unwrap();
            let found = Detector::new(&cascade, isa).detect(image, &settings);
            assert_eq!(found, Detector::scalar(&cascade).detect(image, &settings));
            true
        })
    });
}

#[test]
fn a_cascade_that_is_read_finds_the_same_with_the_gpu_kernels() {
    let (stream, settings) = (shim_stream(), Settings::new(2.0, 0, Size::new(0, 0), None).unwrap());
    fuzz(200, 0.05, |rng| {
        let Ok(cascade) = Cascade::parse(&mutate::text(rng, CASCADE)) else { return false };
        let picture = Picture::generate(rng.random(), Size::new(32, 24));
        compare_with_cpu(&stream, &cascade, settings, Limits::default(), &[picture]).unwrap() > 0
    });
}

#[test]
fn parameters_that_are_taken_plan_levels_within_the_image() {
    let (window, image) = (Size::new(24, 24), Size::new(4000, 3000));
    fuzz(1500, 0.1, |rng| {
        let job = Computation { params: mutant_text(rng, PARAMS), ..copier::computation(PackId::default()) };
        let Ok(Ok(settings)) = read_params(&job).map(|params: Params| params.settings()) else {
            return false;
        };
        let levels = within_memory(1 << 20, || plan_levels(window, image, &settings));
        assert!(levels.iter().all(|level| level.size.fits_in(image) && window.fits_in(level.size)));
        true
    });
}

#[test]
fn flags_that_are_taken_give_parameters_that_tasks_take() {
    let mut command = (CLI.describe)(clap::Command::new("faces"));
    let flags = [("scale-factor", "1.1"), ("min-neighbors", "3"), ("min-size", "20x30"), ("max-size", "90")];
    fuzz(500, 0.1, |rng| {
        let (flag, value) = pick(rng, &flags);
        let words = ["faces", "--cascade", CASCADE_PATH, &format!("--{flag}={}", mutant_text(rng, value))];
        let matches = command.try_get_matches_from_mut(words).unwrap();
        let Ok(prepared) = (CLI.prepare)(&matches) else { return false };
        serde_json::from_value::<Params>(prepared.params).unwrap().settings().unwrap();
        true
    });
}

#[test]
fn an_image_that_may_be_decoded_is_within_the_limit() {
    assert_eq!(IMAGES.map(|file| header::inspect(file).map(|header| header.pixels)), [const { Ok(6) }; 11]);
    fuzz(20_000, 0.1, |rng| {
        let (image, donor) = (*pick(rng, &IMAGES), *pick(rng, &IMAGES));
        let file =
            if rng.random_ratio(1, 8) { mutate::text(rng, image) } else { mutate::bytes(rng, image, donor) };
        let Ok(header) = within_memory(64 << 10, || header::inspect(&file)) else { return false };
        assert!((1..=MAX_PIXELS).contains(&header.pixels));
        let mut file = file;
        assert!(header::take_orientation(&mut file, header.format).is_none_or(|tag| (1..=8).contains(&tag)));
        if let Ok(Some(pages)) = header::Pages::find(&mut file) {
            assert!(pages.count() <= header::MAX_PAGES);
            drop(pages.each(|page| header::inspect(page).map(drop)));
        }
        true
    });
}

#[test]
fn a_pgm_that_is_read_has_its_pixels_in_the_file() {
    fuzz(2000, 0.01, |rng| {
        let file = mutate::text(rng, IMAGES[10]);
        let Some(picture) = within_memory(file.len(), || pgm::parse(&file)) else { return false };
        let Size { width, height } = picture.view().size();
        assert!(file.ends_with(picture.view().pixels()));
        assert_eq!(picture.view().pixels().len() as u64, u64::from(width) * u64::from(height));
        true
    });
}
