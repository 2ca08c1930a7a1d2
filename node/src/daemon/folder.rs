//! The data folder's own files: its lock, the node's identity, and `api.json`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mesh_protocols::worker::WORK_FOLDER;
use mesh_protocols::{Secret, Ticket};
use serde::{Deserialize, Serialize};

use super::options::Options;
use crate::api::Access;
use crate::places::{API_FILE, LOCK_FILE};

/// Of the folder as a whole.
const FORMAT: u32 = 2;

const IDENTITY_FILE: &str = "node.json";
const REPLICAS_FOLDER: &str = "replicas";
/// Any of these shows that a folder is, or was, a node's.
const OF_A_NODE: [&str; 3] = [IDENTITY_FILE, mesh_actors::ROWS_FILE, REPLICAS_FOLDER];
/// A start deletes these, or files in them.
const DISPOSABLE: [&str; 4] = [WORK_FOLDER, "cache", "reserve", API_FILE];
const READ_BY_ALL: u32 = 0o644;
const OWNER_ALONE: u32 = 0o600;
const WITH_GROUP: u32 = 0o640;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub private_key: [u8; 32],
    /// None until the node has founded or joined a mesh.
    pub secret: Option<Secret>,
    pub boot: u32,
    /// The flags of earlier starts.
    pub flags: Options,
    /// Tried first when asked for any free port, as peers remember it.
    pub last_port: u16,
    /// Without this mark, enough restarts would let a restored folder pass for the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
}

impl Identity {
    /// Takes a ticket's secret if it has replaced this node's. An older ticket still gives addresses.
    pub fn take_ticket(&mut self, ticket: Option<&Ticket>, data: &DataFolder) -> anyhow::Result<()> {
        let folder = data.path.display();
        match (self.secret, ticket.map(|ticket| ticket.secret)) {
            (Some(own), Some(given)) if own.mesh != given.mesh => {
                bail!("{folder} belongs to another mesh than the ticket: join with an empty --data-dir")
            }
            (Some(own), Some(given)) if given.generation >= own.generation => self.secret = Some(given),
            (None, None) if self.boot > 0 => bail!(
                "{folder} has not finished joining a mesh: give --join again; or, to found a new mesh, {}",
                data.disposal()
            ),
            _ => {}
        }
        Ok(())
    }
}

pub struct DataFolder {
    pub path: PathBuf,
    lock: File,
}

pub fn random<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow::anyhow!("the system gives no random numbers: {error}"))?;
    Ok(bytes)
}

impl DataFolder {
    pub fn lock(path: PathBuf) -> anyhow::Result<Self> {
        let unusable =
            || format!("cannot use {} as the data folder (choose another with --data-dir)", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(unusable)?;
        let has = |name: &&str| path.join(name).symlink_metadata().is_ok();
        if !OF_A_NODE.iter().any(has)
            && let Some(name) = DISPOSABLE.into_iter().find(has)
        {
            bail!(
                "{} has a {name:?} of its own, which meshd would clear: give an empty --data-dir",
                path.display()
            );
        }
        let lock =
            File::options().create(true).append(true).open(path.join(LOCK_FILE)).with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another meshd is using {}: stop it, or give this one its own --data-dir",
                    path.display()
                )
            }
            other => other.with_context(unusable)?,
        }
        let mut folder = Self { path, lock };
        // First, as meshctl trusts the address once the lock names a live process.
        folder.withdraw_access();
        // Only a convenience for meshctl, so a full disk does not stop the start.
        drop(folder.lock.set_len(0).and_then(|()| write!(folder.lock, "{}", std::process::id())));
        drop(folder.lock.set_permissions(fs::Permissions::from_mode(READ_BY_ALL)));
        mesh_actors::release_reserve(&folder.path);
        Ok(folder)
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(fs::read_dir(&self.path)?.all(|entry| entry.is_ok_and(|entry| entry.file_name() == LOCK_FILE)))
    }

    /// Removes what an earlier rented node has left, as the mesh may have removed that node. Nothing else is touched.
    pub fn clear_for_renting(&self) -> anyhow::Result<()> {
        if !self.is_empty()? && self.identity()?.flags.rented.is_none() {
            bail!("a rented node deletes its data folder, so {} must be empty", self.path.display());
        }
        let mut entries = Vec::from_iter(
            fs::read_dir(&self.path)?.flatten().filter(|entry| entry.file_name() != LOCK_FILE),
        );
        // The mark goes last.
        entries.sort_by_key(|entry| entry.file_name() == IDENTITY_FILE);
        for path in entries.iter().map(fs::DirEntry::path) {
            if path.is_dir() { mesh_cleanup::remove(&path) } else { fs::remove_file(&path) }?;
        }
        Ok(())
    }

    /// Makes one if the folder is new.
    pub fn identity(&self) -> anyhow::Result<Identity> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = self.path.join(IDENTITY_FILE);
        let bytes = match fs::read(&path) {
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && !self.path.join(mesh_actors::ROWS_FILE).exists() =>
            {
                let flags = Options::default();
                return Ok(Identity {
                    format: FORMAT,
                    private_key: random()?,
                    secret: None,
                    boot: 0,
                    flags,
                    last_port: 0,
                    is_outdated: false,
                });
            }
            other => other.with_context(|| {
                format!("cannot read {} (mend that, or {})", path.display(), self.disposal())
            })?,
        };
        let damaged = || format!("{} is damaged (to join again, {})", path.display(), self.disposal());
        let Versioned { format } = serde_json::from_slice(&bytes).with_context(damaged)?;
        if !(1..=FORMAT).contains(&format) {
            bail!(
                "{} has format {format}, but this meshd reads format {FORMAT}: upgrade meshd",
                self.path.display()
            );
        }
        let mut saved: serde_json::Value = serde_json::from_slice(&bytes).with_context(damaged)?;
        // A later release saves every flag that it has, set or not.
        if let Some(flags) = saved.get_mut("flags").and_then(|flags| flags.as_object_mut()) {
            flags.retain(|_, value| !value.is_null() && *value != serde_json::json!([]));
        }
        let wrong = || format!("{} has a wrong value (mend it, or {})", path.display(), self.disposal());
        let mut identity: Identity = serde_json::from_value(saved).with_context(wrong)?;
        // It is saved before any row is migrated, so that an older program refuses the folder from then on.
        if std::mem::replace(&mut identity.format, FORMAT) == 1 {
            // No version that format 1 could ask for is still spoken.
            identity.flags.protocol = None;
        }
        if identity.is_outdated { Err(self.outdated()) } else { Ok(identity) }
    }

    pub fn outdated(&self) -> anyhow::Error {
        let (folder, disposal) = (self.path.display(), self.disposal());
        anyhow::anyhow!(
            "{folder} is a copy or a backup, as the mesh knows a later start of its node: to join as a new node, {disposal}"
        )
    }

    /// What to do with a folder that cannot be a node again. Its chunks may be the last copies.
    pub fn disposal(&self) -> String {
        let replicas = self.path.join(REPLICAS_FOLDER);
        let mut shards = fs::read_dir(&replicas).into_iter().flatten().flatten();
        if shards.any(|shard| fs::read_dir(shard.path()).is_ok_and(|mut chunks| chunks.next().is_some())) {
            format!(
                "move {}, which may hold last copies, into an empty data folder, and start that with --join",
                replicas.display()
            )
        } else {
            format!("delete {}", self.path.display())
        }
    }

    /// Damaged rows can be had again from the mesh, by joining it as if for the first time.
    pub fn set_damaged_rows_aside(&self, identity: &mut Identity, has_ticket: bool) -> anyhow::Result<()> {
        let Some(damage) = mesh_actors::damage_to_rows(&self.path) else {
            return Ok(());
        };
        let rows = self.path.join(mesh_actors::ROWS_FILE);
        if !has_ticket {
            bail!(
                "{} is damaged ({damage}): start with --join and another node's ticket to have it again; with no other node, first found a mesh in another folder, move `replicas` into an empty one, and join from that",
                rows.display()
            );
        }
        identity.secret = None;
        self.save_identity(identity, true)?;
        match fs::rename(&rows, rows.with_extension("damaged")) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).context("cannot set the damaged rows aside")
            }
            _ => Ok(()),
        }
    }

    pub fn save_identity(&self, identity: &Identity, syncs: bool) -> anyhow::Result<()> {
        self.write(IDENTITY_FILE, identity, OWNER_ALONE, syncs)
    }

    pub fn publish_access(&self, access: &Access, to_group: bool) -> anyhow::Result<()> {
        self.write(API_FILE, access, if to_group { WITH_GROUP } else { OWNER_ALONE }, false)
    }

    /// The file's presence says that the node is ready.
    pub fn withdraw_access(&self) {
        let _ = fs::remove_file(self.path.join(API_FILE));
    }

    fn write(&self, name: &str, value: &impl Serialize, mode: u32, syncs: bool) -> anyhow::Result<()> {
        let write = |path: &Path| -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
            file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
            file.write_all(&serde_json::to_vec(value)?)?;
            let sync = |file: &File| if syncs { file.sync_all() } else { Ok(()) };
            sync(file.as_file())?;
            file.persist(path)?;
            sync(&File::open(&self.path)?)
        };
        let path = self.path.join(name);
        write(&path)
            .with_context(|| format!("cannot write {} (free some space, or check the disk)", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_of_format_1_opens_and_one_from_the_future_does_not() {
        let root = tempfile::tempdir().unwrap();
        let folder = DataFolder::lock(root.path().into()).unwrap();
        let golden = include_str!("../../tests/golden/node.json");
        fs::write(root.path().join(IDENTITY_FILE), golden).unwrap();
        let identity = folder.identity().unwrap();
        assert_eq!(
            (identity.secret.map(|secret| secret.key), identity.boot, identity.flags.slots),
            (Some([2; 32]), 3, Some(4))
        );
        let migrated = golden
            .replace(r#""format":1"#, r#""format":2"#)
            .replace(r#""protocol":1"#, r#""protocol":null,"absence":null"#);
        assert_eq!(serde_json::json!(identity), migrated.parse::<serde_json::Value>().unwrap());

        let later = golden.replace(r#""slots":4"#, r#""slots":4,"later":null,"laters":[]"#);
        fs::write(root.path().join(IDENTITY_FILE), later).unwrap();
        assert_eq!(folder.identity().unwrap().flags.slots, Some(4));

        fs::write(root.path().join(IDENTITY_FILE), r#"{"format": 3}"#).unwrap();
        assert!(
            folder
                .identity()
                .err()
                .unwrap()
                .to_string()
                .contains("has format 3, but this meshd reads format 2")
        );
    }

    #[test]
    fn a_folder_with_work_of_its_own_is_refused_untouched() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        assert!(
            DataFolder::lock(root.path().into())
                .err()
                .unwrap()
                .to_string()
                .contains(r#"has a "work" of its own"#)
        );
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
