//! Which files are read, which of their pages, and which way up.

use std::io::Cursor;

use mesh_workload::Device;
use opencv::core::{self, Mat, Vector};
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};
use serde_json::json;
use tiff::encoder::colortype::RGB8;
use tiff::encoder::{TiffEncoder, TiffKind, TiffKindBig, TiffKindStandard};
use tiff::tags::Tag;

use crate::drawn::{decode, encode, picture};
use crate::support::*;

/// Each page has one further tag.
fn tagged_tiff<K: TiffKind>(pages: &[(&Mat, Tag, u16)]) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut encoder = TiffEncoder::<_, K>::new_generic(&mut file).unwrap();
    for &(page, tag, value) in pages {
        let mut rgb = Mat::default();
        imgproc::cvt_color_def(page, &mut rgb, imgproc::COLOR_BGR2RGB).unwrap();
        let mut image = encoder.new_image::<RGB8>(page.cols() as u32, page.rows() as u32).unwrap();
        image.rows_per_strip(17).unwrap();
        image.encoder().write_tag(tag, value).unwrap();
        image.write_data(rgb.data_bytes().unwrap()).unwrap();
    }
    file.into_inner()
}

pub fn tiff_of(pages: &[Mat]) -> Vec<u8> {
    tagged_tiff::<TiffKindStandard>(&Vec::from_iter(pages.iter().map(|page| (page, Tag::Orientation, 1))))
}

fn pixels(picture: &Mat) -> (i32, Vec<u8>) {
    (picture.cols(), picture.data_bytes().unwrap().into())
}

/// As OpenCV reads them from a disk.
fn pages_of(file: &[u8]) -> Vec<(i32, Vec<u8>)> {
    let (saved, mut pages) = (tempfile::NamedTempFile::new().unwrap(), Vector::<Mat>::new());
    std::fs::write(&saved, file).unwrap();
    assert!(imgcodecs::imreadmulti(saved.path(), &mut pages, imgcodecs::IMREAD_COLOR).unwrap());
    pages.iter().map(|page| pixels(&page)).collect()
}

#[test]
fn each_page_of_a_tiff_gives_what_it_would_as_a_file_of_its_own() {
    let pages = [0, 5, 9].map(picture);
    let tagged = [0, 1, 2].map(|page| (&pages[page], Tag::NewSubfileType, 2));
    let with_preview = [&[(&pages[1], Tag::NewSubfileType, 1)], &tagged[..]].concat();
    let mut input = Files::from_iter(
        ["1.png", "2.png", "3.png"]
            .into_iter()
            .zip(&pages)
            .map(|(key, page)| (key.into(), encode(page, ".png"))),
    );
    input.insert("big".into(), tagged_tiff::<TiffKindBig>(&tagged));
    input.insert("scan.tif".into(), tagged_tiff::<TiffKindStandard>(&with_preview));
    let outcome = run(&["--blur", "--annotate", "--xml"], &input);
    let lines = outcome.lines("faces.jsonl");
    assert_eq!((lines.len(), outcome.finish.tallies["faces"]), (5, 18));
    for (key, line) in ["big", "scan.tif"].into_iter().zip(&lines[3..]) {
        assert_eq!(boxes(line), lines[..3].iter().flat_map(boxes).collect::<Vec<_>>());
        let numbers = line["faces"].as_array().unwrap().iter().map(|face| &face["page"]);
        assert_eq!(json!(Vec::from_iter(numbers)), json!([1, 1, 2, 2, 3, 3]));
        assert_eq!(line["pages"], json!([[200, 120], [205, 120], [209, 120]]));
        for folder in ["blurred", "annotated"] {
            let alone = [1, 2, 3].map(|page| pixels(&decode(outcome.file(&format!("{folder}/{page}.png")))));
            assert!(pages_of(outcome.file(&format!("{folder}/{key}"))) == alone, "{folder}/{key}");
        }
        let last = String::from_utf8_lossy(outcome.file(&format!("xml/{key}.page3.xml")));
        assert!(last.contains("<width>209</width>"), "{last}");
    }
}

#[test]
fn a_file_that_cannot_be_searched_whole_is_not_written() {
    let (whole, png) = (tiff_of(&[picture(0), picture(7)]), encode(&picture(0), ".png"));
    let mut too_wide = whole.clone();
    let width = too_wide.windows(12).rposition(|entry| entry == b"\0\x01\x04\0\x01\0\0\0\xcf\0\0\0").unwrap();
    too_wide[width + 11] = 1;
    let cases = [
        ("cut short", whole[..whole.len() * 3 / 4].to_vec()),
        ("page 2 of 2: the image has", too_wide),
        ("only a preview", tagged_tiff::<TiffKindStandard>(&[(&picture(0), Tag::NewSubfileType, 1)])),
        ("animation", [&png[..33], b"\0\0\0\x08acTL\0\0\0\x02\0\0\0\0crc.", &png[33..]].concat()),
    ];
    let outcome =
        run(&["--blur"], &cases.iter().map(|(cause, file)| ((*cause).into(), file.clone())).collect());
    let errors = outcome.errors();
    assert!(cases.iter().all(|(cause, _)| errors[*cause].contains(cause)), "{errors:?}");
    assert_eq!((outcome.files.len(), outcome.finish.tallies["images"]), (2, 0));
}

/// The pixels that show `upright` under an orientation tag.
fn stored(upright: &Mat, orientation: u8) -> Mat {
    let (mut mirrored, mut turned) = (upright.clone(), Mat::default());
    if [2, 4, 5, 7].contains(&orientation) {
        core::flip(upright, &mut mirrored, 1).unwrap();
    }
    let turn = match orientation {
        3 | 4 => core::ROTATE_180,
        5 | 6 => core::ROTATE_90_COUNTERCLOCKWISE,
        7 | 8 => core::ROTATE_90_CLOCKWISE,
        _ => return mirrored,
    };
    core::rotate(&mirrored, &mut turned, turn).unwrap();
    turned
}

fn tiled_tiff(picture: &Mat, orientation: u8) -> Vec<u8> {
    const SIDE: i32 = 64;
    let (mut rgb, mut padded, mut file) = (Mat::default(), Mat::default(), Cursor::new(Vec::new()));
    imgproc::cvt_color_def(picture, &mut rgb, imgproc::COLOR_BGR2RGB).unwrap();
    core::copy_make_border_def(&rgb, &mut padded, 0, SIDE, 0, SIDE, core::BORDER_CONSTANT).unwrap();
    let mut encoder = TiffEncoder::new(&mut file).unwrap();
    let (mut directory, mut offsets) = (encoder.image_directory().unwrap(), Vec::new());
    let starts = |len| (0..len).step_by(SIDE as usize);
    for (x, y) in starts(picture.rows()).flat_map(|y| starts(picture.cols()).map(move |x| (x, y))) {
        let tile = padded.roi(core::Rect::new(x, y, SIDE, SIDE)).unwrap().clone_pointee();
        offsets.push(directory.write_data(tile.data_bytes().unwrap()).unwrap() as u32);
    }
    for (tag, value) in [
        (Tag::ImageWidth, picture.cols()),
        (Tag::ImageLength, picture.rows()),
        (Tag::BitsPerSample, 8),
        (Tag::PhotometricInterpretation, 2),
        (Tag::Orientation, orientation.into()),
        (Tag::SamplesPerPixel, 3),
        (Tag::TileWidth, SIDE),
        (Tag::TileLength, SIDE),
    ] {
        directory.write_tag(tag, value as u16).unwrap();
    }
    directory.write_tag(Tag::TileOffsets, &offsets[..]).unwrap();
    directory.write_tag(Tag::TileByteCounts, &vec![(3 * SIDE * SIDE) as u32; offsets.len()][..]).unwrap();
    directory.finish().unwrap();
    file.into_inner()
}

fn tagged_files(picture: &Mat, orientation: u8) -> [(&'static str, Vec<u8>); 6] {
    let exif = [&b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..], &[orientation], &[0; 6]].concat();
    let prefixed = [b"Exif\0\0", &exif[..]].concat();
    let [jpeg, png, webp] = [".jpg", ".png", ".webp"].map(|format| encode(picture, format));
    let webp_with = |exif: &[u8]| {
        let [width, height] = [picture.cols(), picture.rows()].map(|len| (len - 1).to_le_bytes());
        let header = [&b"WEBPVP8X\x0a\0\0\0\x08\0\0\0"[..], &width[..3], &height[..3]].concat();
        let body = [&header, &webp[12..], b"EXIF", &(exif.len() as u32).to_le_bytes(), exif].concat();
        [&b"RIFF"[..], &(body.len() as u32).to_le_bytes(), &body].concat()
    };
    [
        ("xmp first", [&jpeg[..2], b"\xff\xe1\0\x05xmp\xff\xe1\0\x22", &prefixed, &jpeg[2..]].concat()),
        ("png", [&png[..33], b"\0\0\0\x1aeXIf", &exif, b"crc.", &png[33..]].concat()),
        ("tiled tiff", tiled_tiff(picture, orientation)),
        ("webp", webp_with(&exif)),
        ("prefixed webp", webp_with(&prefixed)),
        ("tiff", tagged_tiff::<TiffKindStandard>(&[(picture, Tag::Orientation, orientation.into())])),
    ]
}

#[test]
fn every_orientation_of_every_format_is_blurred_upright() {
    let mut input = Files::new();
    for orientation in 1..=8 {
        let files = tagged_files(&stored(&picture(0), orientation), orientation);
        input.extend(files.map(|(name, file)| (format!("{name} {orientation}.bmp").as_str().into(), file)));
    }
    let outcome = run(&["--blur"], &input);
    let expected = decode(outcome.file("blurred/png 1.bmp"));
    assert_eq!(outcome.finish.tallies["faces"], 2 * input.len() as u64);
    for key in input.keys() {
        let blurred = decode(outcome.file(&format!("blurred/{key}")));
        let distance = core::norm2(&blurred, &expected, core::NORM_L1, &core::no_array()).unwrap();
        assert!(distance / (3.0 * expected.total() as f64) < 4.0, "{key}: {distance}");
    }
}

#[test]
fn hidden_files_and_companions_are_listed_apart_from_failures() {
    let skipped =
        [".thumbnails/a.png", "__MACOSX/a.png", "a.png.json", "a.xmp", "may/._a.png", "may/Thumbs.db"];
    let mut input = Files::from_iter(skipped.map(|key| (key.into(), b"junk".to_vec())));
    input.extend(["../a.png", "./a.png"].map(|key| (key.into(), encode(&picture(0), ".png"))));
    input.insert("thumbs.jpg".into(), b"junk".into());
    let outcome = run(&[], &input);
    assert!(outcome.lines("skipped.jsonl").iter().map(|line| &line["key"]).eq(skipped));
    assert!(outcome.errors().keys().eq(["thumbs.jpg"]));
    assert_eq!((outcome.finish.tallies["skipped files"], outcome.finish.tallies["images"]), (6, 2));
    assert_eq!(run(&["--all-files"], &input).finish.failed_records, 7);
    let only_skipped = run(&[], &[("Thumbs.db".into(), b"junk".to_vec())].into());
    assert!(only_skipped.finish.failure.unwrap().contains("--all-files"));

    input.insert(".thumbnails/.b.png".into(), b"junk".into());
    let mut prepared = prepare(&[]).unwrap();
    mesh_workload::Named::add_to(&mut prepared, [".thumbnails", "may"].into_iter().map(Into::into));
    assert!(
        try_run(prepared, &input, Device::Cpu)
            .unwrap()
            .errors()
            .keys()
            .eq([".thumbnails/a.png", "thumbs.jpg"])
    );
}

#[test]
fn a_job_without_the_newer_parameters_reads_one_page_and_skips_nothing() {
    let mut prepared = prepare(&[]).unwrap();
    prepared
        .params
        .as_object_mut()
        .unwrap()
        .retain(|name, _| !["all_pages", "skips_companions"].contains(&&name[..]));
    let input = [(".scan.tif".into(), tiff_of(&[picture(0), picture(1)]))].into();
    assert_eq!(try_run(prepared, &input, Device::Cpu).unwrap().finish.tallies["faces"], 2);
}
