//! Fetches a task's files as one archive.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use mesh_protocols::client::Request;
use zip::ZipArchive;

use super::Service;
use super::failure::{Failure, Handled};
use super::store::FileWriter;
use super::uploads::{MAX_FILES, plain_name};

const FETCH_TIME: Duration = Duration::from_secs(4 * 3600);
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
pub const MAX_FETCHES_AT_ONCE: usize = 4;
const READ_BYTES: usize = 256 << 10;

pub async fn fetch(service: Arc<Service>, uuid: String, url: &str) -> Handled<()> {
    let url = service.settings.reach.check(url).map_err(|cause| format!("zipurl {cause}"))?;
    let renewing = keep_open(service.clone(), uuid.clone());
    let fetching = tokio::task::spawn_blocking(move || {
        let _turn =
            service.fetching.try_acquire().map_err(|_| "this node is busy fetching archives: try later")?;
        unpack(&service, &uuid, download(&service, &url)?)
    });
    tokio::select! {
        fetched = fetching => fetched?,
        lapsed = renewing => lapsed,
    }
}

/// An upload lapses if nothing is stored in it for long, as during a slow download.
async fn keep_open(service: Arc<Service>, uuid: String) -> Handled<()> {
    loop {
        tokio::time::sleep(RENEWAL_PERIOD).await;
        let upload = service.uploads.with(&uuid, |draft| draft.upload)?;
        service.node.request(Request::Within(upload, Box::new(Request::Nodes))).await?;
    }
}

fn too_large(service: &Service) -> Failure {
    format!(
        "the archive is over the limit of {} bytes that --nodeodm-max-archive sets",
        service.settings.max_archive_bytes
    )
    .into()
}

fn download(service: &Service, url: &str) -> Handled<File> {
    let (failed, limit) = (
        |cause: &dyn std::fmt::Display| format!("zipurl cannot be fetched: {cause}"),
        service.settings.max_archive_bytes,
    );
    let body =
        service.settings.reach.agent(FETCH_TIME).get(url).call().map_err(|error| failed(&error))?.into_body();
    if body.content_length() > Some(limit) {
        return Err(too_large(service));
    }
    let mut file = tempfile::tempfile_in(&service.spool).map_err(|error| failed(&error))?;
    let disk = rustix::fs::fstatvfs(&file).map_err(|error| failed(&error))?;
    // All fetches together leave a share of the disk free.
    let room = disk.f_bavail * disk.f_frsize / (MAX_FETCHES_AT_ONCE as u64 + 1);
    let copied = io::copy(&mut body.into_reader().take(limit.min(room) + 1), &mut file);
    match copied.map_err(|error| failed(&error))? {
        size if size > limit => Err(too_large(service)),
        size if size > room => {
            Err(failed(&"this node's disk has too little room: upload the photos one by one").into())
        }
        _ => Ok(file),
    }
}

/// Entries lose their folders. Sizes are counted as they come, since an archive may lie about them.
fn unpack(service: &Service, uuid: &str, file: File) -> Handled<()> {
    let bad = |cause: &dyn std::fmt::Display| format!("zipurl gives no sound zip archive: {cause}");
    let mut archive = ZipArchive::new(io::BufReader::new(file)).map_err(|error| bad(&error))?;
    if archive.len() > 2 * MAX_FILES {
        return Err(bad(&"it has too many entries").into());
    } else if archive.decompressed_size() > Some(service.settings.max_archive_bytes.into()) {
        return Err(too_large(service));
    }
    let (mut room, mut bytes) = (service.settings.max_archive_bytes, vec![0; READ_BYTES]);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| bad(&error))?;
        if !entry.is_file() {
            continue;
        }
        let name = plain_name(&entry.name().map_err(|error| bad(&error))?)?;
        let mut writer =
            FileWriter::new(block_on(service.store(service.uploads.with(uuid, |draft| draft.upload)?))?);
        while let len @ 1.. = entry.read(&mut bytes).map_err(|error| bad(&error))? {
            room = room.checked_sub(len as u64).ok_or_else(|| too_large(service))?;
            block_on(writer.write(&bytes[..len]))?;
        }
        service.uploads.add(uuid, name, block_on(writer.finish())?)?;
    }
    Ok(())
}
