//! The files of a result, for drawn faces.

use mesh_protocols::pack::Key;
use opencv::core::Vec3b;
use opencv::prelude::*;

use crate::drawn::{Reference, album, decode, encode, picture};
use crate::support::{Files, boxes, run};

#[test]
fn every_format_gives_opencvs_boxes_in_key_order_over_several_tasks() {
    let album = album(26);
    let outcome = run(&[], &album);
    let lines = outcome.lines("faces.jsonl");
    let keys: Vec<Key> = lines.iter().map(|line| line["key"].as_str().unwrap().into()).collect();
    assert!(keys.iter().eq(album.keys()));
    let expected = Reference::DEFAULT.boxes(&album);
    assert!(expected.iter().all(|faces| faces.len() == 2), "{expected:?}");
    assert_eq!(lines.iter().map(boxes).collect::<Vec<_>>(), expected);
    assert_eq!(outcome.finish.tallies, [("faces".into(), 52), ("images".into(), 26)].into());
    assert_eq!(outcome.files.len(), 2);
}

#[test]
fn a_line_has_its_fields_in_the_documented_order() {
    let album = album(1);
    let face =
        |[x, y, w, h, score]: &[i32; 5]| format!(r#"{{"x":{x},"y":{y},"w":{w},"h":{h},"score":{score}}}"#);
    let faces = Reference::DEFAULT.boxes(&album)[0].iter().map(face).collect::<Vec<_>>().join(",");
    let line = format!("{{\"key\":\"album/00.jpg\",\"width\":200,\"height\":120,\"faces\":[{faces}]}}\n");
    assert_eq!(str::from_utf8(run(&[], &album).file("faces.jsonl")).unwrap(), line);
}

#[test]
fn no_input_gives_empty_files() {
    let outcome = run(&["--annotate", "--xml"], &Files::new());
    assert_eq!(outcome.files, [("errors.jsonl".into(), vec![]), ("faces.jsonl".into(), vec![])].into());
    assert_eq!((outcome.finish.tallies["images"], outcome.finish.tallies["faces"]), (0, 0));
}

#[test]
fn annotated_images_have_their_boxes_drawn() {
    let original = picture(0);
    let outcome = run(&["--annotate"], &[("a.png".into(), encode(&original, ".png"))].into());
    let annotated = decode(outcome.file("annotated/a.png"));
    let pixel = |image: &Mat, x, y| image.at_2d::<Vec3b>(y, x).unwrap().0;
    let faces = boxes(&outcome.lines("faces.jsonl")[0]);
    assert_eq!(faces.len(), 2);
    for [x, y, w, h, _] in faces {
        assert_eq!([pixel(&annotated, x, y), pixel(&annotated, x + w - 1, y + h - 1)], [[0, 255, 0]; 2]);
        assert_eq!(pixel(&annotated, x + w / 2, y + h / 2), pixel(&original, x + w / 2, y + h / 2));
    }
}

#[test]
fn annotated_images_suit_their_extension_or_keep_their_format() {
    let cases: [(&str, &[u8]); 10] = [
        ("a.JPEG", b"\xff\xd8"),
        ("b.png", b"\x89PNG"),
        ("c.webp", b"RIFF"),
        ("d.tiff", b"II*"),
        ("e.ppm", b"P6"),
        ("f.pgm", b"P5"),
        ("g.pbm", b"P4"),
        ("h.exr", b"BM"),
        ("i.png/none", b"BM"),
        ("j", b"BM"),
    ];
    let mut input: Files = cases.iter().map(|&(key, _)| (key.into(), encode(&picture(0), ".bmp"))).collect();
    input.insert("wide.webp".into(), [&b"P5 16384 1 255 "[..], &[0; 16_384]].concat());
    let outcome = run(&["--annotate"], &input);
    for (key, signature) in cases {
        let file = outcome.file(&format!("annotated/{key}"));
        assert!(file.starts_with(signature), "{key}");
        assert_eq!(decode(file).cols(), 200, "{key}");
    }
    assert!(outcome.file("annotated/wide.webp").starts_with(b"\x89PNG"));
}

#[test]
fn voc_files_hold_the_boxes_and_any_key_as_text() {
    let keys: [(&[u8], &str); 4] = [
        (b"my photos/it's \"<b>&amp;]]>.png", "my photos/it's \"<b>&amp;]]>.png"),
        ("写真/صورة 😀.png".as_bytes(), "写真/صورة 😀.png"),
        (b"tab\tand\r\nlines", "tab\tand\r\nlines"),
        (b"bell\x07 stray\xff", "bell\u{fffd}07 stray\u{fffd}ff"),
    ];
    let input: Files = keys.iter().map(|&(key, _)| (Key::new(key), encode(&picture(0), ".png"))).collect();
    let outcome = run(&["--xml"], &input);
    let lines = outcome.lines("faces.jsonl");
    assert!(lines.iter().map(|line| Key::from_text(line["key"].as_str().unwrap())).eq(input.into_keys()));
    let faces = boxes(&lines[0]);
    for (key, shown) in keys {
        let text = str::from_utf8(&outcome.files[&Key::new(key).wrapped("xml/", ".xml")]).unwrap();
        let document = roxmltree::Document::parse(text).unwrap();
        let texts = |tag: &str| -> Vec<String> {
            let elements = document.descendants().filter(|node| node.has_tag_name(tag));
            elements.map(|element| element.text().unwrap().into()).collect()
        };
        assert_eq!(texts("path"), [shown]);
        assert_eq!(texts("filename"), [shown.rsplit('/').next().unwrap()]);
        assert_eq!([texts("width"), texts("height")], [["200"], ["120"]]);
        assert_eq!(texts("name"), ["face", "face"]);
        for (index, [x, y, w, h, _]) in faces.iter().enumerate() {
            let corners =
                ["xmin", "ymin", "xmax", "ymax"].map(|tag| texts(tag)[index].parse::<i32>().unwrap());
            assert_eq!(corners, [x + 1, y + 1, x + w, y + h]);
        }
    }
}
