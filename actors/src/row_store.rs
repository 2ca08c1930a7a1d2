//! Small records (members, names, jobs, ledgers, cached results) in one redb file, committed in batches.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesh_protocols::{Event, RowOp, RowTable};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use redb::{
    Database, DatabaseError, Durability, ReadableDatabase, ReadableTable, StorageError, TableDefinition,
};

use crate::inbox::Inbox;
use crate::reserve::release_reserve;
use crate::supervisor::Pulse;

pub const ROWS_FILE: &str = "rows.redb";
const TABLES: [RowTable; 8] = [
    RowTable::Members,
    RowTable::Catalog,
    RowTable::Ledgers,
    RowTable::Results,
    RowTable::Outputs,
    RowTable::OwnedOutputs,
    RowTable::TempPins,
    RowTable::Own,
];
const CACHE_BYTES: usize = 8 << 20;
/// How long a save that nobody waits for may stay in memory.
const COMMIT_DELAY: Duration = Duration::from_secs(1);
/// Reached only if commits keep failing.
const MAX_UNCOMMITTED: usize = 200_000;

fn definition(table: RowTable) -> TableDefinition<'static, &'static [u8], &'static [u8]> {
    TableDefinition::new(match table {
        RowTable::Members => "members",
        RowTable::Catalog => "catalog",
        RowTable::Ledgers => "ledgers",
        RowTable::Results => "results",
        RowTable::Outputs => "outputs",
        RowTable::OwnedOutputs => "owned outputs",
        RowTable::TempPins => "temporary pins",
        RowTable::Own => "own",
    })
}

/// The first key past all those that start with `prefix`. No key is this long.
fn past(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[u8::MAX; 64]].concat()
}

fn is_missing(path: &Path) -> bool {
    path.metadata().map_or_else(|error| error.kind() == ErrorKind::NotFound, |file| file.len() == 0)
}

/// Under another name at first, as a crash while redb lays the file out would leave it looking damaged.
fn create(path: &Path, syncs: bool) -> Result<Database, redb::Error> {
    let unfinished = path.with_extension("tmp");
    // This empties whatever an earlier try left.
    File::create(&unfinished)?;
    let database = Database::builder().set_cache_size(CACHE_BYTES).create(&unfinished)?;
    std::fs::rename(unfinished, path)?;
    if let Some(folder) = path.parent().filter(|_| syncs) {
        File::open(folder)?.sync_all()?;
    }
    Ok(database)
}

/// Checks every page of a data folder's rows against its checksum, as redb does not when it reads them. A node
/// that trusted damaged rows would spread them, and one that lost them would collect all that it stores.
pub fn damage_to_rows(data_dir: &Path) -> Option<String> {
    let path = data_dir.join(ROWS_FILE);
    if is_missing(&path) {
        let has_replicas =
            std::fs::read_dir(data_dir.join("replicas")).is_ok_and(|mut shards| shards.next().is_some());
        return has_replicas.then(|| "it is missing".into());
    }
    // redb panics on some damage.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let checked = std::panic::catch_unwind(|| {
        Database::builder().set_cache_size(CACHE_BYTES).open(&path)?.check_integrity()
    });
    std::panic::set_hook(report);
    match checked {
        Ok(Ok(_)) => None,
        // Such as a full disk or a lack of permission, which the start goes on to report.
        Ok(Err(DatabaseError::Storage(StorageError::Io(error)))) if error.raw_os_error().is_some() => None,
        Ok(Err(error)) => Some(error.to_string()),
        Err(_) => Some("its pages make no sense".into()),
    }
}

/// Gives a catalog row in the present format, if it is in an earlier one.
pub type Migration = fn(&[u8]) -> Option<Vec<u8>>;

pub(crate) struct Rows {
    path: PathBuf,
    /// redb refuses everything after an I/O error, so the file is then closed and opened again.
    database: Option<Database>,
    syncs: bool,
    erased: Vec<(RowTable, Vec<u8>)>,
    saved: BTreeMap<(RowTable, Vec<u8>), Vec<u8>>,
}

impl Rows {
    pub fn open(path: PathBuf, syncs: bool) -> Result<Self, redb::Error> {
        let database = is_missing(&path).then(|| create(&path, syncs)).transpose()?;
        let mut rows = Self { path, database, syncs, erased: Vec::new(), saved: BTreeMap::new() };
        rows.commit()?;
        Ok(rows)
    }

    /// All rows change in one commit, or none does.
    pub fn migrate(&mut self, migration: Migration) -> Result<(), redb::Error> {
        let transaction = self.database.as_ref().ok_or(redb::Error::DatabaseClosed)?.begin_read()?;
        for row in transaction.open_table(definition(RowTable::Catalog))?.iter()? {
            let (key, value) = row?;
            self.saved.extend(
                migration(value.value()).map(|value| ((RowTable::Catalog, key.value().into()), value)),
            );
        }
        drop(transaction);
        if self.saved.is_empty() { Ok(()) } else { self.commit() }
    }

    pub fn scan(&self) -> Result<Vec<(RowTable, Vec<u8>)>, redb::Error> {
        let transaction = self.database.as_ref().ok_or(redb::Error::DatabaseClosed)?.begin_read()?;
        let mut rows = Vec::new();
        for table in TABLES.into_iter().filter(|&table| table != RowTable::Results) {
            for row in transaction.open_table(definition(table))?.iter()? {
                rows.push((table, row?.1.value().to_vec()));
            }
        }
        Ok(rows)
    }

    fn erase(&mut self, table: RowTable, prefix: Vec<u8>) {
        self.saved.extract_if((table, prefix.clone())..(table, past(&prefix)), |_, _| true).for_each(drop);
        self.erased.push((table, prefix));
    }

    fn load(&self, table: RowTable, key: Vec<u8>) -> Option<Vec<u8>> {
        let place = (table, key);
        if let Some(value) = self.saved.get(&place) {
            return Some(value.clone());
        }
        if self.erased.iter().any(|(erased, prefix)| *erased == table && place.1.starts_with(prefix)) {
            return None;
        }
        let rows = self.database.as_ref()?.begin_read().ok()?.open_table(definition(table)).ok()?;
        Some(rows.get(place.1.as_slice()).ok()??.value().to_vec())
    }

    /// After a failure the changes stay, for the next commit.
    fn commit(&mut self) -> Result<(), redb::Error> {
        match self.try_commit() {
            Err(_) if self.path.parent().is_some_and(release_reserve) => self.try_commit(),
            result => result,
        }
    }

    fn try_commit(&mut self) -> Result<(), redb::Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => Database::builder().set_cache_size(CACHE_BYTES).open(&self.path)?,
        };
        let mut transaction = database.begin_write()?;
        transaction.set_durability(if self.syncs { Durability::Immediate } else { Durability::None })?;
        for table in TABLES {
            let mut rows = transaction.open_table(definition(table))?;
            for (_, prefix) in self.erased.iter().filter(|(erased, _)| *erased == table) {
                rows.retain_in(prefix.as_slice()..past(prefix).as_slice(), |_, _| false)?;
            }
            for ((_, key), value) in self.saved.iter().filter(|((saved, _), _)| *saved == table) {
                rows.insert(key.as_slice(), value.as_slice())?;
            }
        }
        transaction.commit()?;
        self.erased.clear();
        self.saved.clear();
        self.database = Some(database);
        Ok(())
    }

    fn uncommitted(&self) -> usize {
        self.saved.len() + self.erased.len()
    }
}

pub(crate) enum RowMessage {
    Op(RowOp),
    Commit,
}

pub(crate) struct RowStore;

pub(crate) struct RowState {
    rows: Rows,
    inbox: Inbox,
    pulse: Pulse,
    /// The greatest token that waits. Answering it answers the lesser ones.
    sync: Option<u64>,
    commit_is_planned: bool,
    is_failing: bool,
}

impl Actor for RowStore {
    type Msg = RowMessage;
    type State = RowState;
    type Arguments = (Rows, Inbox);

    async fn pre_start(
        &self,
        _: ActorRef<RowMessage>,
        (rows, inbox): Self::Arguments,
    ) -> Result<RowState, ActorProcessingErr> {
        Ok(RowState {
            rows,
            pulse: inbox.pulse("disk"),
            inbox,
            sync: None,
            commit_is_planned: false,
            is_failing: false,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<RowMessage>,
        message: RowMessage,
        state: &mut RowState,
    ) -> Result<(), ActorProcessingErr> {
        let _busy = state.pulse.begin();
        match message {
            RowMessage::Op(RowOp::Save { table, key, value }) => {
                drop(state.rows.saved.insert((table, key), value))
            }
            RowMessage::Op(RowOp::Erase { table, prefix }) => state.rows.erase(table, prefix),
            RowMessage::Op(RowOp::Load { table, key, token }) => {
                state.inbox.post(Event::RowLoaded { token, value: state.rows.load(table, key) });
            }
            RowMessage::Op(RowOp::Sync { token }) => {
                // It goes to the back of the mailbox, so the syncs that wait there share one commit.
                if state.sync.is_none() {
                    drop(myself.cast(RowMessage::Commit));
                }
                state.sync = state.sync.max(Some(token));
            }
            RowMessage::Commit => state.commit()?,
        }
        if state.rows.uncommitted() > 0 && !std::mem::replace(&mut state.commit_is_planned, true) {
            myself.send_after(COMMIT_DELAY, || RowMessage::Commit);
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<RowMessage>,
        state: &mut RowState,
    ) -> Result<(), ActorProcessingErr> {
        // What could not be saved was never acknowledged, and has been reported.
        drop(state.commit());
        Ok(())
    }
}

impl RowState {
    fn commit(&mut self) -> Result<(), String> {
        self.commit_is_planned = false;
        let result = if self.rows.uncommitted() == 0 {
            Ok(())
        } else {
            tokio::task::block_in_place(|| self.rows.commit())
        };
        let result = result.map_err(|error| error.to_string());
        if let Some(token) = self.sync.take() {
            self.inbox.post(Event::RowsSynced { token, result: result.clone() });
        }
        let was_failing = std::mem::replace(&mut self.is_failing, result.is_err());
        let Err(cause) = result else { return Ok(()) };
        let problem =
            format!("cannot write {}: {cause}; free some space or check the disk", self.rows.path.display());
        if !was_failing {
            tracing::warn!("{problem}");
        }
        if self.rows.uncommitted() > MAX_UNCOMMITTED { Err(problem) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_byte_changes_a_row_unnoticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(ROWS_FILE);
        let mut rows = Rows::open(path.clone(), true).unwrap();
        rows.saved
            .extend((0..200u8).map(|number| ((RowTable::Catalog, vec![number]), vec![number | 1; 100])));
        rows.commit().unwrap();
        let expected = rows.scan().unwrap();
        drop(rows);
        let (sound, mut noticed) = (std::fs::read(&path).unwrap(), 0);
        for at in (0..sound.len()).filter(|&at| sound[at] != 0).step_by(401) {
            std::fs::write(&path, [&sound[..at], &[sound[at] ^ 0x10], &sound[at + 1..]].concat()).unwrap();
            match damage_to_rows(folder.path()) {
                Some(_) => noticed += 1,
                None => {
                    assert_eq!(Rows::open(path.clone(), false).unwrap().scan().unwrap(), expected, "at {at}")
                }
            }
        }
        assert!(noticed > 20);
    }

    #[test]
    fn saves_and_erasures_take_effect_in_order_and_outlast_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Rows::open(folder.path().join("rows"), true).unwrap();
        let save =
            |rows: &mut Rows, key: &[u8]| rows.saved.insert((RowTable::Ledgers, key.into()), key.into());
        let mut rows = open();
        for key in [&b"a1"[..], b"a\xff", b"b1"] {
            save(&mut rows, key);
        }
        rows.commit().unwrap();
        save(&mut rows, b"a2");
        rows.erase(RowTable::Ledgers, b"a".into());
        save(&mut rows, b"a3");
        assert_eq!(rows.load(RowTable::Ledgers, b"a1".into()), None);
        assert_eq!(rows.load(RowTable::Ledgers, b"b1".into()), Some(b"b1".into()));
        rows.commit().unwrap();
        drop(rows);
        assert_eq!(
            open().scan().unwrap(),
            [(RowTable::Ledgers, b"a3".into()), (RowTable::Ledgers, b"b1".into())]
        );
    }
}
