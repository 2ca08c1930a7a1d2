//! Reads the file that `--model` names, or gets the default one. Only a worker has OpenCV, so the plan checks the rest.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use mesh_workload::{Cli, CliError};

use crate::download::{Download, keep};
use crate::params::MAX_MODEL_BYTES;

const YUNET: Download<'static> = Download {
    url: "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/yunet_n_640_640.onnx",
    sha256: "25a606a145a5b6d7271ae138fbd00eba91dad8b83222ae3f2c7ecd0f4a7b0e31",
};
const CACHED_AS: &str = "models/yunet_n_640_640.onnx";
/// Gives another address for the same file.
const MIRROR_VARIABLE: &str = "MESH_YUNET_URL";

/// Adds to `remarks` if it fetches the file.
pub fn default_model(remarks: &mut Vec<String>) -> Result<Vec<u8>, CliError> {
    let mirror = std::env::var(MIRROR_VARIABLE).ok().filter(|url| !url.is_empty());
    let download = Download { url: mirror.as_deref().unwrap_or(YUNET.url), ..YUNET };
    let folder = Cli::cache_folder()
        .ok_or_else(|| CliError::File("there is no folder to keep YuNet in: set XDG_CACHE_HOME".into()))?;
    obtain(&download, &folder.join(CACHED_AS), remarks)
}

fn obtain(download: &Download<'_>, path: &Path, remarks: &mut Vec<String>) -> Result<Vec<u8>, CliError> {
    if let Some(bytes) = download.kept_at(path) {
        return Ok(bytes);
    }
    let (url, place) = (download.url, path.display());
    let bytes = download.fetch().map_err(|cause| {
        let in_place = if path.exists() { ", in place of the damaged or different file there" } else { "" };
        CliError::File(format!(
            "cannot fetch the face detector YuNet ({cause}): download {url} and save it as {place}{in_place}. \
             Or add --cascade frontalface_default, which needs no download but finds far fewer faces"
        ))
    })?;
    remarks.push(match keep(path, &bytes) {
        Ok(()) => format!("fetched the face detector YuNet from {url}, and kept it as {place}"),
        Err(error) => {
            format!("fetched the face detector YuNet from {url}, but cannot keep it as {place}: {error}")
        }
    });
    Ok(bytes)
}

pub fn read_model(path: &Path) -> Result<Vec<u8>, CliError> {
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
    Err(CliError::File(format!("{path:?} {fault}: give --model the ONNX file of a YuNet")))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// That of `abc`.
    const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    const RIGHT: &str = "200 OK\r\ncontent-length: 3\r\n\r\nabc";

    /// The address of a server that gives one answer.
    fn serve(answer: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/yunet.onnx", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {answer}").unwrap();
        });
        url
    }

    fn obtain_from(url: &str, path: &Path) -> Result<(Vec<u8>, String), String> {
        let mut remarks = Vec::new();
        let outcome = obtain(&Download { url, sha256: SHA256 }, path, &mut remarks);
        outcome.map(|bytes| (bytes, remarks.concat())).map_err(|error| error.to_string())
    }

    #[test]
    fn the_model_is_fetched_once_and_again_if_its_copy_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(CACHED_AS);
        for _ in 0..2 {
            let (bytes, remark) = obtain_from(&serve(RIGHT), &path).unwrap();
            assert!(bytes == b"abc" && remark.contains("kept it as"), "{remark}");
            assert_eq!(obtain_from(&serve("500 Broken\r\n\r\n"), &path), Ok((bytes, String::new())));
            std::fs::write(&path, "ab").unwrap();
        }
    }

    #[test]
    fn a_cache_that_cannot_be_written_stops_no_job() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (bytes, remark) = obtain_from(&serve(RIGHT), &file.path().join(CACHED_AS)).unwrap();
        assert!(bytes == b"abc" && remark.contains("cannot keep"), "{remark}");
    }

    #[test]
    fn a_refusal_gives_the_address_the_place_and_the_cascade() {
        let (folder, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let path = folder.path().join(CACHED_AS);
        for (url, cause) in [
            (serve("404 Not Found\r\n\r\n"), "404"),
            (serve("200 OK\r\ncontent-length: 6\r\n\r\n<html>"), "some other file"),
            (serve("200 OK\r\ncontent-length: 3\r\n\r\nab"), "disconnected"),
            (format!("http://{}/", silent.local_addr().unwrap()), "timeout"),
        ] {
            let line = obtain_from(&url, &path).unwrap_err();
            let parts = [cause, &url, path.to_str().unwrap(), "--cascade frontalface_default"];
            assert!(parts.iter().all(|part| line.contains(part)) && !path.exists(), "{line}");
        }
    }
}
