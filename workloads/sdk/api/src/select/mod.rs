//! Makes one pack of parts of others, by writing a manifest over their chunks.
//!
//! `meshctl` does that itself for packs that exist. For the result of a job that has not ended, the mesh runs the workload
//! `select` when it has.

mod address;
mod filter;

use std::collections::BTreeMap;

pub use address::Address;
pub use filter::Filter;
use mesh_protocols::job::{Derivation, DerivedAs, DerivedFrom, Finish, Output, Table};
use mesh_protocols::pack::{Key, PackCursor, Record, SpanBuilder};
use mesh_protocols::worker::Capability;
use mesh_protocols::{ChunkSource, DataError, PackId};
use serde::{Deserialize, Serialize};

use crate::{Computation, Device, Host, Mapper, TaskError, Workload, read_params};

const NAME: &str = "select";
const VERSION: u32 = 1;
const MAX_NAMES_LISTED: usize = 12;

/// What to take from one pack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pick {
    /// What messages call the pack.
    pub title: String,
    /// A folder or a file, with no slash at its ends. Keys are relative to a folder, and a file's is its name.
    pub path: Key,
    /// What that folder or file is to be called instead.
    pub renamed: Option<Key>,
    pub filter: Filter,
}

impl Pick {
    pub fn is_whole(&self) -> bool {
        self.path.as_bytes().is_empty() && self.renamed.is_none() && self.filter.is_empty()
    }
}

/// Has the mesh make the pack.
pub fn derivation(becomes: DerivedAs, picks: Vec<(DerivedFrom, Pick)>) -> Derivation {
    let (sources, picks): (_, Vec<_>) = picks.into_iter().unzip();
    let params = serde_json::json!(picks).to_string();
    Derivation { becomes, sources, workload: NAME.into(), version: VERSION, params }
}

/// The records of one pick, under their new keys.
struct Picked<'a> {
    pick: &'a Pick,
    cursor: PackCursor,
    /// What the old keys start with. For a file there is nothing.
    prefix: Option<Key>,
    next: Option<Record>,
}

fn as_folder(path: &[u8]) -> Key {
    Key::new(if path.is_empty() { Vec::new() } else { [path, b"/"].concat() })
}

impl<'a> Picked<'a> {
    fn open(source: &mut dyn ChunkSource, pack: PackId, pick: &'a Pick) -> Result<Self, DataError> {
        let prefix = as_folder(pick.path.as_bytes());
        let mut cursor = PackCursor::seek(source, pack, &prefix)?;
        let next = cursor.next(source)?.filter(|first| first.key.as_bytes().starts_with(prefix.as_bytes()));
        if next.is_some() || prefix.as_bytes().is_empty() {
            return Ok(Self { pick, cursor, prefix: Some(prefix), next });
        }
        match PackCursor::find(source, pack, &pick.path)? {
            None => Err(DataError::Invalid(absence(source, pack, pick)?)),
            next => Ok(Self { pick, cursor, prefix: None, next }),
        }
    }

    fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Record>, DataError> {
        let Some(record) = self.next.take() else { return Ok(None) };
        let (old, renamed) = (record.key.as_bytes(), self.pick.renamed.as_ref().map(Key::as_bytes));
        let key = match &self.prefix {
            None => renamed.or(old.rsplit(|&byte| byte == b'/').next()).unwrap_or(old).to_vec(),
            Some(prefix) => {
                let Some(rest) = old.strip_prefix(prefix.as_bytes()) else { return Ok(None) };
                self.next = self.cursor.next(source)?;
                [as_folder(renamed.unwrap_or_default()).as_bytes(), rest].concat()
            }
        };
        Ok(Some(Record { key: Key::new(key), ..record }))
    }
}

/// Says what the nearest folder that has files does have.
fn absence(source: &mut dyn ChunkSource, pack: PackId, pick: &Pick) -> Result<String, DataError> {
    let (Pick { title, path, .. }, bytes) = (pick, pick.path.as_bytes());
    for end in (0..bytes.len()).rev().filter(|&end| end == 0 || bytes[end] == b'/') {
        let names = names_in(source, pack, &as_folder(&bytes[..end]))?;
        if !names.is_empty() {
            return Ok(format!(
                "{title} has no file in {path:?}: give one that it has, of {}",
                names.join(", ")
            ));
        }
    }
    Ok(format!("{title} has no file in {path:?}, nor any other: give another"))
}

fn names_in(source: &mut dyn ChunkSource, pack: PackId, folder: &Key) -> Result<Vec<String>, DataError> {
    let (mut names, mut from) = (Vec::new(), folder.clone());
    while let Some(Record { key, .. }) = PackCursor::seek(source, pack, &from)?.next(source)?
        && let Some(rest) = key.as_bytes().strip_prefix(folder.as_bytes())
    {
        if names.len() == MAX_NAMES_LISTED {
            names.push("and more".into());
            break;
        }
        let slash = rest.iter().position(|&byte| byte == b'/').map(|at| folder.as_bytes().len() + at);
        let name = Key::new(key.as_bytes()[..slash.unwrap_or(key.as_bytes().len())].to_vec());
        names.push(format!("{:.200}", name.wrapped("", if slash.is_some() { "/" } else { "" }).to_string()));
        // A zero is the byte after a slash.
        from = name.wrapped("", if slash.is_some() { "0" } else { "\0" });
    }
    Ok(names)
}

/// The records of several picks, in the order of their new keys.
pub struct Selection<'a> {
    picks: Vec<Picked<'a>>,
    heads: BTreeMap<Key, (usize, Record)>,
    left_out: Option<Key>,
}

impl<'a> Selection<'a> {
    pub fn open(source: &mut dyn ChunkSource, picks: &'a [(PackId, Pick)]) -> Result<Self, DataError> {
        let picks = picks.iter().map(|(pack, pick)| Picked::open(source, *pack, pick));
        let mut all =
            Self { picks: picks.collect::<Result<_, _>>()?, heads: BTreeMap::new(), left_out: None };
        (0..all.picks.len()).try_for_each(|index| all.advance(source, index))?;
        match all.left_out.as_ref().filter(|_| all.heads.is_empty()) {
            Some(key) => Err(DataError::Invalid(Filter::took_nothing(key))),
            None => Ok(all),
        }
    }

    pub fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Record>, DataError> {
        let Some((_, (index, record))) = self.heads.pop_first() else { return Ok(None) };
        self.advance(source, index)?;
        Ok(Some(record))
    }

    fn advance(&mut self, source: &mut dyn ChunkSource, index: usize) -> Result<(), DataError> {
        while let Some(record) = self.picks[index].next(source)? {
            if !self.picks[index].pick.filter.takes(&record.key) {
                self.left_out.get_or_insert(record.key);
                continue;
            }
            let Some((other, Record { key, .. })) = self.heads.insert(record.key.clone(), (index, record))
            else {
                break;
            };
            let [first, second] = [other, index].map(|index| &self.picks[index].pick.title);
            return Err(DataError::Invalid(format!(
                "key {key:?} is in both {first} and {second}: --exclude it, or submit them as separate jobs"
            )));
        }
        Ok(())
    }
}

pub fn workload() -> Box<dyn Workload> {
    Box::new(Select)
}

/// Its parameters are a pick for each input. The plan does it all.
struct Select;

impl Workload for Select {
    fn capability(&self) -> Capability {
        Capability { workload: NAME.into(), version: VERSION, libraries: String::new() }
    }

    fn plan(&self, job: &Computation, _: &[u8], _: &Table, host: &mut dyn Host) -> Result<Output, TaskError> {
        let picks: Vec<Pick> = read_params(job)?;
        if picks.len() != job.inputs.len() {
            return Err(TaskError::Job(format!(
                "the parameters of {NAME} must have one entry for each input"
            )));
        }
        let picks = Vec::from_iter(job.inputs.iter().copied().zip(picks));
        let (mut selection, mut pack) = (Selection::open(host, &picks)?, SpanBuilder::default());
        while let Some(record) = selection.next(host)? {
            pack.add(host, record)?;
        }
        let finish =
            Finish { result: pack.finish(host)?, failed_records: 0, tallies: BTreeMap::new(), failure: None };
        Ok(Output::Finish(Box::new(finish)))
    }

    fn mapper(&self, _: &Computation, _: Device, _: &mut dyn Host) -> Result<Box<dyn Mapper>, TaskError> {
        Err(TaskError::Job(format!("{NAME} has no map tasks")))
    }
}
