//! Reads the file that `--model` names. Only a worker has OpenCV, so the plan checks the rest.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use mesh_workload::FrontError;

use crate::params::MAX_MODEL_BYTES;

pub fn read_model(path: &Path) -> Result<Vec<u8>, FrontError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_MODEL_BYTES + 1).read_to_end(&mut bytes));
    let fault = match (read, &bytes[..]) {
        (Err(error), _) => format!("cannot be read ({error})"),
        (_, []) => "is empty".into(),
        (_, [b'<' | b'\n', ..]) => "is a web page or a cascade".into(),
        (_, start) if start.starts_with(b"version https://git-lfs") => "is only a Git LFS pointer".into(),
        (Ok(size), _) if size as u64 > MAX_MODEL_BYTES => {
            format!("is over the limit of {} MiB", MAX_MODEL_BYTES >> 20)
        }
        _ => return Ok(bytes),
    };
    Err(FrontError::File(format!("{path:?} {fault}: give --model the ONNX file of a YuNet")))
}
