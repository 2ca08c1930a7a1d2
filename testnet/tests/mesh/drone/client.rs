//! A client of the NodeODM API.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::sync::LazyLock;

use mesh_testnet::{Node, eventually};
use serde_json::{Value, json};
use ureq::Body;
use ureq::http::Response;
use zip::write::SimpleFileOptions;

use crate::support::*;

pub const SERVING: &[&str] = &["--nodeodm", "127.0.0.1:0"];
pub static BLANK: LazyLock<Vec<u8>> = LazyLock::new(|| super::blank_photo(b""));

pub fn photos() -> [File<'static>; 3] {
    ["a.jpg", "b.jpg", "c.jpg"].map(|name| (name, &BLANK[..]))
}

pub type File<'a> = (&'a str, &'a [u8]);

pub struct Api {
    agent: ureq::Agent,
    url: String,
    pub token: String,
}

/// As a task's field has them.
pub fn options(values: Value) -> String {
    json!(Vec::from_iter(
        values.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value}))
    ))
    .to_string()
}

pub fn zipped(files: &[File<'_>]) -> Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}

#[track_caller]
pub fn assert_error(reply: Value, words: &str) {
    assert!(reply["error"].as_str().is_some_and(|error| error.contains(words)), "{reply}");
}

fn parsed(response: Response<Body>) -> Result<Value> {
    assert!(response.status() == 200 && response.headers()["content-type"] == "application/json");
    Ok(serde_json::from_reader(response.into_body().into_reader())?)
}

impl Api {
    pub fn of(node: &Node) -> Result<Self> {
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        Ok(Self { agent, url: node.nodeodm_url()?, token: node.access()?.1 })
    }

    fn url(&self, route: &str) -> String {
        format!("{}{route}{}token={}", self.url, if route.contains('?') { '&' } else { '?' }, self.token)
    }

    pub fn fetch(&self, route: &str, headers: &[(&str, &str)]) -> Result<Response<Body>> {
        Ok(headers
            .iter()
            .fold(self.agent.get(self.url(route)), |request, &(name, value)| request.header(name, value))
            .call()?)
    }

    pub fn get(&self, route: &str) -> Result<Value> {
        parsed(self.fetch(route, &[])?)
    }

    pub fn post(&self, route: &str, fields: &[(&str, &str)]) -> Result<Value> {
        parsed(self.agent.post(self.url(route)).send_form(fields.iter().copied())?)
    }

    pub fn post_json(&self, route: &str, body: Value) -> Result<Value> {
        parsed(self.agent.post(self.url(route)).content_type("application/json").send(body.to_string())?)
    }

    /// A field named `set-uuid` goes as a header.
    pub fn send(&self, route: &str, fields: &[(&str, &str)], files: &[File<'_>]) -> Result<Value> {
        let texts = fields.iter().map(|(name, text)| (format!("name=\"{name}\""), text.as_bytes()));
        let files =
            files.iter().map(|&(name, bytes)| (format!("name=\"images\"; filename=\"{name}\""), bytes));
        let mut body = Vec::new();
        for (names, bytes) in texts.chain(files) {
            body.extend(
                [
                    format!("--cut\r\nContent-Disposition: form-data; {names}\r\n\r\n").as_bytes(),
                    bytes,
                    b"\r\n",
                ]
                .concat(),
            );
        }
        body.extend(b"--cut--\r\n");
        let request = self.agent.post(self.url(route)).content_type("multipart/form-data; boundary=cut");
        let headers = fields.iter().filter(|(name, _)| *name == "set-uuid");
        parsed(headers.fold(request, |request, &(name, value)| request.header(name, value)).send(&body)?)
    }

    pub fn start(&self, fields: &[(&str, &str)], files: &[File<'_>]) -> Result<String> {
        let reply = self.send("/task/new", fields, files)?;
        reply["uuid"].as_str().map(Into::into).ok_or_else(|| anyhow::anyhow!("{reply}"))
    }

    pub fn info(&self, uuid: &str) -> Result<Value> {
        self.get(&format!("/task/{uuid}/info?with_output=0"))
    }

    /// Fails at once if the task fails unasked.
    pub fn await_code(&self, uuid: &str, code: u8) -> Result<Value> {
        eventually(&format!("the task's code is {code}"), || {
            let info = self.info(uuid)?;
            anyhow::ensure!(code == 30 || info["status"]["code"] != 30, "{info}");
            Ok((info["status"]["code"] == code).then_some(info))
        })
    }

    pub fn results(&self, uuid: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        self.await_code(uuid, 40)?;
        let bytes = bytes_of(self.fetch(&format!("/task/{uuid}/download/all.zip"), &[])?)?;
        let (mut zip, mut files) = (zip::ZipArchive::new(Cursor::new(bytes))?, BTreeMap::new());
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index)?;
            let name = entry.name()?.into_owned();
            entry.read_to_end(files.entry(name).or_default())?;
        }
        Ok(files)
    }

    /// What the stand-in says of its run.
    pub fn made(&self, uuid: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.results(uuid)?["odm_orthophoto/odm_orthophoto.tif"])?)
    }
}

pub fn bytes_of(response: Response<Body>) -> Result<Vec<u8>> {
    Ok(response.into_body().with_config().read_to_vec()?)
}
