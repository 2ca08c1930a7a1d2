//! The uploads that clients have open through this node. A barrier waits for them to end.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::Refusal;
use crate::machine::Context;
use crate::testing::{Rare, TableSize};
use crate::{Time, UploadId};

const MAX_OPEN: usize = 4096;
/// An upload lapses once unused for this many grace periods, which gives an interrupted `put` time to resume.
const IDLE_GRACES: u32 = 3;
/// Longer than any one request takes.
const MIN_IDLE_TIME: Duration = Duration::from_secs(25);

#[derive(Default)]
pub(crate) struct Uploads {
    lapse_at: BTreeMap<UploadId, Time>,
    opened: u64,
}

impl Uploads {
    /// The oldest that may be open, and the next to be. Ids only grow, across starts too.
    pub fn span(&self, cx: &Context) -> (UploadId, UploadId) {
        let mut next = UploadId::default();
        next.0[..4].copy_from_slice(&cx.boot.to_be_bytes());
        next.0[4..].copy_from_slice(&self.opened.to_be_bytes());
        debug_assert!(self.lapse_at.keys().all(|&open| open < next));
        (self.lapse_at.keys().next().copied().unwrap_or(next), next)
    }

    pub(super) fn size(&self) -> TableSize {
        ("uploads", self.lapse_at.len())
    }

    pub(super) fn open(&mut self, cx: &Context) -> Result<UploadId, Refusal> {
        if self.lapse_at.len() >= MAX_OPEN {
            return Err(Refusal::Unavailable(format!(
                "the node has {MAX_OPEN} uploads open: use another, or try later"
            )));
        }
        let (_, upload) = self.span(cx);
        self.opened += 1;
        self.lapse_at.insert(upload, cx.now);
        self.renew(cx, upload).map(|()| upload)
    }

    pub(super) fn renew(&mut self, cx: &Context, upload: UploadId) -> Result<(), Refusal> {
        let lapsed = || {
            Refusal::Unavailable(
                "the upload has lapsed, as it stood still or its node restarted: run the command again"
                    .into(),
            )
        };
        *self.lapse_at.get_mut(&upload).ok_or_else(lapsed)? =
            cx.now + MIN_IDLE_TIME.max(IDLE_GRACES * cx.pace.grace);
        Ok(())
    }

    pub(super) fn close(&mut self, upload: UploadId) {
        self.lapse_at.remove(&upload);
    }

    pub(super) fn tick(&mut self, cx: &mut Context) {
        let now = cx.now;
        self.lapse_at
            .extract_if(.., |_, lapse_at| now >= *lapse_at)
            .for_each(|_| cx.reach(Rare::UploadLapsed));
    }
}
