//! Finds the files that go into a folder of their record's: those of failed records, and those whose path several
//! commands made. Fragments have them by path, so they are sorted anew.

use std::collections::BTreeSet;

use mesh_protocols::Blob;
use mesh_protocols::pack::Key;
use mesh_workload::records::{Counts, MergedParts, Part};
use mesh_workload::{Host, TaskError};

use crate::batch_output::{BatchOutput, Kind, Tag};
use crate::index::Entry;
use crate::paths::{Claims, Tree, below};
use crate::round::COLLECTED;
use crate::{BY_RECORD, FAILED, FILES};

pub struct Relocated {
    /// The paths in `files/` that several wrote, as files or as folders.
    pub contested: BTreeSet<Key>,
    pub by_record: BatchOutput,
    /// For the files of `by_record`, in their order.
    pub entries: Vec<Entry>,
    pub failed: BatchOutput,
}

impl Relocated {
    pub fn find(fragments: &[Blob], counts: &Counts, host: &mut dyn Host) -> Result<Self, TaskError> {
        let collects = counts.tallies.contains_key(COLLECTED);
        let contested = if collects { contested(fragments, host)? } else { BTreeSet::new() };
        let spool = host.data_folder().map_or_else(std::env::temp_dir, Into::into);
        let mut found = Self {
            contested,
            by_record: BatchOutput::new(&spool),
            entries: Vec::new(),
            failed: BatchOutput::new(&spool),
        };
        if !found.contested.is_empty() || counts.failed_records > 0 {
            found.gather(fragments, host)?;
        }
        Ok(found)
    }

    fn gather(&mut self, fragments: &[Blob], host: &mut dyn Host) -> Result<(), TaskError> {
        let (mut parts, _) = MergedParts::<Tag>::open(host, fragments)?;
        let (mut tree, mut moved, mut place) = (Tree::default(), Vec::new(), None);
        while let Some(Part { key, tag, body }) = parts.next(host)? {
            let (left, made, kind) = (below(&key, FAILED), below(&key, FILES), tag.kind.of_copy());
            match (tag.kind, &left, made) {
                (Kind::Left(owner), Some(path), _) => {
                    place = Some(tree.take_in_folder_of(FAILED, &owner, path))
                }
                (Kind::Made(owner), _, Some(path)) if self.contested.contains(&key) => {
                    let new = tree.take_in_folder_of(BY_RECORD, &owner, &path);
                    moved.push((place.insert(new).clone(), owner, path));
                }
                (Kind::Bytes, Some(_), _) | (Kind::Bytes, _, Some(_)) | (Kind::Executable, ..) => {}
                _ => place = None,
            }
            if let Some(key) = place.clone() {
                let sorter = if left.is_some() { &mut self.failed } else { &mut self.by_record };
                sorter.add_part(Part { key, tag: Tag { position: 0, kind }, body })?;
            }
        }
        moved.sort();
        self.entries.extend(moved.into_iter().map(|(path, key, made)| Entry::File {
            path,
            key,
            made: Some(made),
        }));
        Ok(())
    }
}

fn contested(fragments: &[Blob], host: &mut dyn Host) -> Result<BTreeSet<Key>, TaskError> {
    let (mut parts, _) = MergedParts::<Tag>::open(host, fragments)?;
    let (mut claims, mut contested) = (Claims::default(), BTreeSet::new());
    while let Some(Part { key, tag, .. }) = parts.next(host)? {
        if matches!(tag.kind, Kind::Opens(_) | Kind::Made(_))
            && let Some((rival, ())) = claims.claim(&key, &())
        {
            contested.extend([rival, key]);
        }
    }
    Ok(contested)
}
