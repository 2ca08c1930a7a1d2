//! A workload may skip the hidden files that it finds, but not those that the user names.

use std::collections::BTreeSet;

use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};

use crate::Prepared;

/// The keys of the files and folders that the user named, of those that would otherwise be skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Named(BTreeSet<Key>);

impl Named {
    /// Sets the parameter `named`, if [`Prepared::is_read_if_named`] holds for any of the keys.
    pub fn add_to(prepared: &mut Prepared, keys: impl Iterator<Item = Key>) {
        let Some(is_read) = prepared.is_read_if_named else { return };
        let named = Self(keys.filter(|key| is_read(key.as_bytes())).collect());
        if let Some(params) = prepared.params.as_object_mut().filter(|_| !named.is_empty()) {
            params.insert("named".into(), serde_json::json!(named));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The part of a key that the user did not name. It is empty for a named file.
    pub fn rest_of<'k>(&self, key: &'k Key) -> &'k [u8] {
        let path = key.as_bytes();
        if self.is_empty() {
            return path;
        }
        let mut ends = (1..=path.len()).rev().filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
        let end = ends.find(|&end| self.0.contains(&Key::new(path[..end].to_vec())));
        end.map_or(path, |end| path.get(end + 1..).unwrap_or_default())
    }
}
