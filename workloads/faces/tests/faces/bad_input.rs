//! Files that must fail alone, and odd ones that must pass.

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::pack::{Key, MAX_KEY_BYTES};
use mesh_protocols::{Chunk, ChunkId, ChunkSink, ChunkSource, DataError};
use mesh_workload::{Device, Host};

use crate::drawn::{album, encode, picture};
use crate::support::{Files, boxes, prepare, run, store_job};

fn files<const N: usize>(files: [(&str, Vec<u8>); N]) -> Files {
    files.into_iter().map(|(key, file)| (key.into(), file)).collect()
}

fn assert_all_fail(input: &Files, cause: &str) {
    let errors = run(&[], input).errors();
    assert_eq!(errors.len(), input.len(), "{errors:?}");
    assert!(errors.values().all(|error| error.contains(cause)), "{errors:?}");
}

fn patched(mut file: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

/// A JPEG with a whole smaller one in an application segment, as cameras keep a thumbnail.
fn jpeg_with_thumbnail() -> Vec<u8> {
    let (main, thumbnail) = (encode(&picture(0), ".jpg"), encode(&picture(9), ".jpg"));
    let length = (thumbnail.len() as u16 + 2).to_be_bytes();
    [&main[..2], b"\xff\xe5", &length, &thumbnail, &main[2..]].concat()
}

#[test]
fn bad_files_are_listed_and_the_rest_finish() {
    let mut input = album(3);
    input.extend(files([("album/01-empty.jpg", vec![]), ("notes.txt", b"Photos from May".to_vec())]));
    input.insert(Key::new(vec![b'z'; MAX_KEY_BYTES]), encode(&picture(0), ".png"));
    let outcome = run(&["--xml", "--annotate"], &input);
    let errors = outcome.errors();
    assert_eq!(errors["album/01-empty.jpg"], "the file is empty");
    assert!(errors["notes.txt"].starts_with("not an image"));
    assert_eq!((outcome.finish.failed_records, outcome.finish.tallies["images"]), (3, 3));
    assert_eq!(outcome.files.len(), 2 + 3 + 3);
}

#[test]
fn other_formats_never_reach_opencvs_decoders() {
    let other = |extension: &str| (format!("a{extension}").as_str().into(), encode(&picture(0), extension));
    assert_all_fail(&[".pam", ".ras", ".jp2"].map(other).into(), "not an image in a supported format");
}

#[test]
fn a_file_cut_anywhere_fails() {
    let mut whole = album(6);
    whole.insert("thumbnail.jpg".into(), jpeg_with_thumbnail());
    let mut cut = Files::new();
    for (key, file) in whole {
        let ends = (12..60).chain((60..file.len() * 9 / 10).step_by(file.len() / 17));
        cut.extend(ends.map(|end| (key.wrapped("", &format!("@{end}")), file[..end].to_vec())));
    }
    assert_all_fail(&cut, "cut short");
}

#[test]
fn jpegs_with_extra_bytes_pass() {
    let plain = encode(&picture(0), ".jpg");
    let input = files([
        ("a", plain.clone()),
        ("fill bytes", [&plain[..2], b"\xff\xff\xff", &plain[2..]].concat()),
        ("second frame, cut", [&plain[..], &plain[..900]].concat()),
        ("thumbnail", jpeg_with_thumbnail()),
        ("trailer", [&plain[..], b"\0\xff\xda a video"].concat()),
    ]);
    let lines = run(&[], &input).lines("faces.jsonl");
    assert_eq!(lines.len(), input.len());
    assert!(lines.iter().all(|line| boxes(line) == boxes(&lines[0]) && line["width"] == 200));
}

#[test]
fn unusual_headers_pass() {
    let os2_header = b"BM\0\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\xc8\0\x78\0\x01\0\x18\0";
    let input = files([
        ("top-down.bmp", patched(encode(&picture(0), ".bmp"), 22, &(-120i32).to_le_bytes())),
        ("os2.bmp", [&os2_header[..], &[9; 3 * 200 * 120]].concat()),
        ("comments.pgm", [&b"P5\n#\n200 # wide\r\n# 9 9\n120\n255\n"[..], &[9; 200 * 120]].concat()),
    ]);
    let lines = run(&[], &input).lines("faces.jsonl");
    assert_eq!(lines.len(), input.len());
    assert!(lines.iter().all(|line| line["width"] == 200 && line["height"] == 120), "{lines:?}");
}

#[test]
fn an_image_past_the_limit_is_refused_from_its_header() {
    let [jpeg, png, webp, bmp] = [".jpg", ".png", ".webp", ".bmp"].map(|format| encode(&picture(0), format));
    let frame = jpeg.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
    let tiff =
        b"II*\0\x08\0\0\0\x02\0\0\x01\x03\0\x01\0\0\0\0\x50\0\0\x01\x01\x03\0\x01\0\0\0\0\x50\0\0\0\0\0\0";
    let input = files([
        ("jpeg", patched(jpeg, frame + 5, &[0x50, 0, 0x50, 0])),
        ("png", patched(png, 16, &[0xff; 8])),
        ("webp", patched(webp, 21, &[0xff, 0xff, 0xff, 0x0f])),
        ("bmp", patched(bmp, 18, &[0, 0x50, 0, 0, 0, 0x50, 0, 0])),
        ("tiff", tiff.to_vec()),
        ("pnm", b"P5 25000 10001 255 ".to_vec()),
        ("one long row", b"P5 1000001 1 255 ".to_vec()),
        ("overflow", b"P5 18446744073709551615 18446744073709551615 255 ".to_vec()),
    ]);
    assert_all_fail(&input, "over the limit of 250 megapixels");
}

#[test]
fn damaged_headers_never_cost_the_job() {
    let mut input = Files::new();
    for (key, file) in album(6) {
        for at in 2..40 {
            input.insert(key.wrapped("", &format!("@{at}")), patched(file.clone(), at, &[0xff, 0]));
        }
    }
    let finish = run(&["--min-size", "120"], &input).finish;
    assert!(finish.failed_records > 0);
    assert_eq!(finish.failed_records + finish.tallies["images"], input.len() as u64);
}

/// A host whose worker has crashed on record 1 before.
#[derive(Default)]
struct WaryHost {
    chunks: MemoryChunks,
    blamed: Vec<Option<u32>>,
}

impl ChunkSource for WaryHost {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunks.read(id)
    }
}

impl ChunkSink for WaryHost {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.chunks.write(chunk)
    }
}

impl Host for WaryHost {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, position: u32) -> Result<(), String> {
        if position == 1 {
            return Err("it crashes the worker".into());
        }
        self.blamed.push(Some(position));
        Ok(())
    }

    fn leave_records(&mut self) {
        self.blamed.push(None);
    }
}

#[test]
fn each_record_is_announced_and_one_that_crashes_is_skipped() {
    let (workload, mut host) = (mesh_faces::workload(), WaryHost::default());
    let job = store_job(prepare(&[]).unwrap(), &album(3), &mut host.chunks);
    let Ok(Output::Next(stage)) = workload.plan(&job, &[], &Table::default(), &mut host) else { panic!() };
    let task = stage.table.pages[0].read::<Task>(&mut host).unwrap().remove(0);
    let output = workload.mapper(&job, Device::Cpu, &mut host).unwrap().map(&task, &mut host).unwrap();
    assert_eq!(host.blamed, [Some(0), Some(2), None]);
    let fragment = String::from_utf8_lossy(&output.read(&mut host).unwrap()).into_owned();
    assert!(fragment.contains(r#"{"key":"album/01.png","error":"it crashes the worker"}"#), "{fragment}");
}
