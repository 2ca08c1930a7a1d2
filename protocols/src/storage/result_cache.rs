//! The result cache. An entry lies on the nodes that its task's key ranks first, and may be lost at no cost
//! but time.
//!
//! An entry is stored under the last job that wrote or reused it, so that one erasure drops all of a removed job's.
//! The row of its key says which job that is.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::codec::Format;
use crate::job::{Computation, JobSpec, MapParams, Task};
use crate::machine::Call;
use crate::machine::{Caller, Context};
use crate::membership::Members;
use crate::message::{Answer, Cached, Message, Nack, Question};
use crate::testing::TableSize;
use crate::worker::Capability;
use crate::{Digest, Effect, JobId, RowOp, RowTable, codec};

const COPIES: usize = 2;
/// One more than hold it are asked, so that entries survive a node's joining.
const ASKED: usize = COPIES + 1;
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_LOADS: usize = 1024;

/// Its version tells it from an entry that lies in the row of its key, as those of format 1 do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheOwner(pub JobId);

impl Format for CacheOwner {
    const NAME: &'static str = "the job of a cached result";
    const VERSION: u8 = 2;
}

#[derive(Default)]
pub(crate) struct ResultCache {
    /// With the key, and the generation that is being looked in.
    loading: BTreeMap<u64, (Caller, Digest, u32)>,
    loads: u64,
}

impl ResultCache {
    /// A label says that the nodes differ in some way that matters to the job.
    pub fn key(capability: &Capability, spec: &JobSpec, task: &Task, is_map: bool) -> Digest {
        let Computation { workload, version, params, files, earlier, .. } = &spec.computation;
        let code = (workload, version, &capability.libraries);
        let rest = (files, &spec.needs.labels, task.identity);
        // A retry cuts its tasks in another way.
        match spec.extensions.get().filter(|_| is_map && earlier.is_none()) {
            Some(MapParams(params)) => Digest::of_value("map task", &(code, params, rest)),
            None => Digest::of_value("task", &(code, params, rest)),
        }
    }

    pub fn look_up(members: &Members, key: Digest) -> Call {
        let mut candidates = members.best_present(key, ASKED);
        candidates.retain(|&node| members.is_prompt(node) || node == members.me().id);
        let question = Question::Cached(key);
        Call {
            question,
            candidates,
            wanted: 1,
            enough: 0,
            spare: ASKED,
            patience: PATIENCE,
            time_limit: PATIENCE,
        }
    }

    pub fn remember(cx: &mut Context, members: &Members, job: JobId, key: Digest, cached: &Cached) {
        for node in members.best_present(key, COPIES) {
            cx.send(node, Message::Remember { job, key, cached: cached.clone() });
        }
    }

    pub fn handle_remember(cx: &mut Context, catalog: &Catalog, job: JobId, key: Digest, cached: &Cached) {
        if !catalog.is_removed(job) {
            let generation = cx.retention.generation();
            cx.save(RowTable::Results, row_key(generation, &[&job.0, &key.0]), cached);
            cx.save(RowTable::Results, row_key(generation, &[&key.0]), &CacheOwner(job));
        }
    }

    pub fn handle_job_changed(cx: &mut Context, catalog: &Catalog, job: JobId) {
        if catalog.is_removed(job) {
            for generation in [cx.retention.generation() - 1, cx.retention.generation()] {
                let prefix = row_key(generation, &[&job.0]);
                cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Results, prefix }));
            }
        }
    }

    pub fn size(&self) -> TableSize {
        ("cache look-ups", self.loading.len())
    }

    pub fn handle_question(&mut self, cx: &mut Context, caller: Caller, key: Digest) {
        if self.loading.len() >= MAX_LOADS {
            return cx.answer(caller, Answer::Busy);
        }
        self.load(cx, caller, key, cx.retention.generation(), &[]);
    }

    pub fn handle_loaded(&mut self, cx: &mut Context, token: u64, value: Option<Vec<u8>>) {
        let Some((caller, key, generation)) = self.loading.remove(&token) else { return };
        let value = value.unwrap_or_default();
        match (codec::decode(&value), codec::decode(&value)) {
            (Ok(cached), _) => cx.answer(caller, Answer::Cached(cached)),
            (_, Ok(CacheOwner(job))) => self.load(cx, caller, key, generation, &job.0),
            _ if cx.retention.keeps(generation - 1) => self.load(cx, caller, key, generation - 1, &[]),
            _ => cx.answer(caller, Answer::No(Nack::Lacks)),
        }
    }

    /// `owner` is a job's id, or nothing.
    fn load(&mut self, cx: &mut Context, caller: Caller, key: Digest, generation: u32, owner: &[u8]) {
        self.loads += 1;
        self.loading.insert(self.loads, (caller, key, generation));
        cx.emit(Effect::Rows(RowOp::Load {
            table: RowTable::Results,
            key: row_key(generation, &[owner, &key.0]),
            token: self.loads,
        }));
    }
}

fn row_key(generation: u32, parts: &[&[u8]]) -> Vec<u8> {
    [&generation.to_be_bytes()[..], &parts.concat()].concat()
}
