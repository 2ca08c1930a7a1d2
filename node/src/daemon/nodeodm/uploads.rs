//! The tasks that have been begun on this node, and not yet committed. Their files are in the mesh already.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use mesh_drone_cli::{GCP_FILE, GEO_FILE, GROUPS_FILE, MAX_PHOTOS, SEED_FILE, notes};
use mesh_protocols::{ChunkRef, UploadId};

use super::caller::Caller;
use super::failure::{Failure, Handled};
use super::note::Note;

const MAX_DRAFTS: usize = 256;
/// Leaves room for notes beside the photos.
pub const MAX_FILES: usize = MAX_PHOTOS + 100;
const MAX_FILES_IN_ALL: usize = 10 * MAX_FILES;
const MAX_NAME_BYTES: usize = 240;
const IDLE_TIME: Duration = Duration::from_secs(3600);

pub struct Draft {
    pub note: Note,
    /// Keeps its chunks from collection.
    pub upload: UploadId,
    pub files: BTreeMap<String, Vec<ChunkRef>>,
    used_at: Instant,
}

#[derive(Default)]
pub struct Uploads(Mutex<BTreeMap<String, Draft>>);

/// The last part of what a client called a file, unless that can be no file's name.
pub fn plain_name(given: &str) -> Handled<String> {
    let name = given.rsplit(['/', '\\']).next().unwrap_or_default();
    let is_plain =
        !["", ".", ".."].contains(&name) && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control);
    is_plain
        .then(|| name.into())
        .ok_or_else(|| Failure::for_good(format!("{given:.300?} is no name for a file: rename it")))
}

fn is_image(name: &str) -> bool {
    notes::is_image(&name.to_lowercase())
}

fn unknown(uuid: &str) -> Failure {
    Failure::for_good(format!(
        "{uuid:.40} not found: an upload is made to one node, and lapses if that restarts; begin it again"
    ))
}

impl Draft {
    pub fn new(note: Note, upload: UploadId) -> Self {
        Self { note, upload, files: BTreeMap::new(), used_at: Instant::now() }
    }

    /// The same bytes under the same name are a retry. Other bytes are another image, as cameras reuse their names, or
    /// else a correction.
    fn add(&mut self, mut name: String, chunks: Vec<ChunkRef>) -> Handled<()> {
        while is_image(&name) && self.files.get(&name).is_some_and(|known| *known != chunks) {
            name.insert(name.rfind('.').unwrap_or(name.len()), '_');
            plain_name(&name)?;
        }
        if self.files.len() >= MAX_FILES && !self.files.contains_key(&name) {
            return Err(Failure::for_good(format!(
                "a task may have {MAX_PHOTOS} images: map the survey in parts"
            )));
        }
        self.files.insert(name, chunks);
        Ok(())
    }

    /// As NodeODM does, takes the first text file that has no other meaning for ground control points.
    pub fn sort_out(&mut self) {
        let has_ending = |name: &str, ending| name.to_lowercase().ends_with(ending);
        self.files
            .retain(|name, _| !name.starts_with("._") && (name == SEED_FILE || !has_ending(name, ".zip")));
        let is_free = |name: &&String| {
            has_ending(name, ".txt") && ![GEO_FILE, GROUPS_FILE].contains(&&name.to_lowercase()[..])
        };
        let points = self.files.keys().find(is_free).filter(|_| !self.files.contains_key(GCP_FILE)).cloned();
        let points = points.and_then(|name| self.files.remove(&name));
        self.files.extend(points.map(|chunks| (GCP_FILE.into(), chunks)));
        (self.note.images, self.note.has_seed) = (
            self.files.keys().filter(|name| is_image(name)).count() as u64,
            self.files.contains_key(SEED_FILE),
        );
    }
}

impl Uploads {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Draft>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, uuid: &str, draft: Draft) -> Handled<()> {
        let mut drafts = self.lock();
        drafts.retain(|_, draft| draft.used_at.elapsed() < IDLE_TIME);
        if drafts.len() >= MAX_DRAFTS {
            return Err(format!(
                "{MAX_DRAFTS} tasks are being uploaded to this node: use another, or try later"
            )
            .into());
        } else if drafts.contains_key(uuid) {
            return Err(format!("Invalid set-uuid: {uuid} is being uploaded already").into());
        }
        drafts.insert(uuid.into(), draft);
        Ok(())
    }

    pub fn with<T>(&self, uuid: &str, action: impl FnOnce(&mut Draft) -> T) -> Handled<T> {
        let mut drafts = self.lock();
        let draft = drafts.get_mut(uuid).ok_or_else(|| unknown(uuid))?;
        draft.used_at = Instant::now();
        Ok(action(draft))
    }

    /// Another's upload is as good as none.
    pub fn check(&self, uuid: &str, caller: &Caller) -> Handled<()> {
        self.lock().get(uuid).filter(|draft| caller.sees(&draft.note)).map(drop).ok_or_else(|| unknown(uuid))
    }

    pub fn add(&self, uuid: &str, name: String, chunks: Vec<ChunkRef>) -> Handled<()> {
        if self.lock().values().map(|draft| draft.files.len()).sum::<usize>() >= MAX_FILES_IN_ALL {
            return Err("too many files are being uploaded to this node: use another, or try later".into());
        }
        self.with(uuid, |draft| draft.add(name, chunks))?
    }

    pub fn take(&self, uuid: &str) -> Handled<Draft> {
        self.lock().remove(uuid).ok_or_else(|| unknown(uuid))
    }
}
