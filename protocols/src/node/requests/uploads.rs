//! The uploads that clients have open through this node. Each pins what is put or kept within it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::catalog::Catalog;
use crate::client::Refusal;
use crate::machine::Context;
use crate::message::Message;
use crate::testing::{Rare, TableSize};
use crate::{Digest, NodeId, Time, UploadId};

const MAX_OPEN: usize = 4096;
/// An upload lapses once unused for this many grace periods, which gives an interrupted `put` time to resume.
const IDLE_GRACES: u32 = 3;
/// Longer than any one request takes.
const MIN_IDLE_TIME: Duration = Duration::from_secs(25);
/// An upload that has written more names and jobs is left to the barriers.
const MAX_ITEMS: usize = 8;

#[derive(Default)]
struct Upload {
    lapse_at: Time,
    /// Those that keep replicas for it.
    nodes: BTreeSet<NodeId>,
    /// Of the names and jobs written within it, up to one more than [`MAX_ITEMS`].
    keys: BTreeSet<Digest>,
}

#[derive(Default)]
pub(crate) struct Uploads {
    open: BTreeMap<UploadId, Upload>,
    opened: u64,
}

impl Uploads {
    pub fn ids(&self) -> BTreeSet<UploadId> {
        self.open.keys().copied().collect()
    }

    pub(super) fn size(&self) -> TableSize {
        ("uploads", self.open.len())
    }

    /// No id is used twice, even across starts.
    pub(super) fn open(&mut self, cx: &Context) -> Result<UploadId, Refusal> {
        if self.open.len() >= MAX_OPEN {
            return Err(Refusal::Unavailable(format!(
                "the node has {MAX_OPEN} uploads open: use another, or try later"
            )));
        }
        let mut id = UploadId::default();
        id.0[..4].copy_from_slice(&cx.boot.to_be_bytes());
        id.0[4..].copy_from_slice(&self.opened.to_be_bytes());
        self.opened += 1;
        self.open.insert(id, Upload::default());
        self.renew(cx, id).map(|()| id)
    }

    pub(super) fn renew(&mut self, cx: &Context, id: UploadId) -> Result<(), Refusal> {
        let lapsed = || {
            Refusal::Unavailable(
                "the upload has lapsed, as it stood still or its node restarted: run the command again"
                    .into(),
            )
        };
        self.open.get_mut(&id).ok_or_else(lapsed)?.lapse_at =
            cx.now + MIN_IDLE_TIME.max(IDLE_GRACES * cx.pace.grace);
        Ok(())
    }

    pub(super) fn note_nodes(&mut self, id: UploadId, nodes: impl Iterator<Item = NodeId>) {
        self.open.entry(id).and_modify(|upload| upload.nodes.extend(nodes));
    }

    pub(super) fn note_item(&mut self, id: UploadId, key: Digest) {
        if let Some(upload) = self.open.get_mut(&id).filter(|upload| upload.keys.len() <= MAX_ITEMS) {
            upload.keys.insert(key);
        }
    }

    /// Its nodes are told at once, so that they need not hear from this one again to collect what it stored.
    pub(super) fn close(&mut self, cx: &mut Context, catalog: &Catalog, id: UploadId) {
        let Some(upload) = self.open.remove(&id).filter(|upload| upload.keys.len() <= MAX_ITEMS) else {
            return;
        };
        // As they are now, since they may have been removed.
        let items = Vec::from_iter(upload.keys.into_iter().filter_map(|key| catalog.get(key).cloned()));
        for node in upload.nodes {
            cx.send(node, Message::UploadClosed { upload: id, items: items.clone() });
        }
    }

    pub(super) fn tick(&mut self, cx: &mut Context) {
        let now = cx.now;
        self.open
            .extract_if(.., |_, upload| now >= upload.lapse_at)
            .for_each(|_| cx.reach(Rare::UploadLapsed));
    }
}
