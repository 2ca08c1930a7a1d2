//! The half of `parse` that runs in `mesh-worker`.

use std::fs::File;

use bytes::Bytes;
use mesh_cky::{Parser, check};
use mesh_command::Shipped;
use mesh_cuda::{GpuError, Stream};
use mesh_grammar::Grammar;
use mesh_isa::{Isa, Verified};
use mesh_protocols::job::{Output, Table};
use mesh_protocols::worker::Capability;
use mesh_workload::{
    Computation, Device, Host, Mapper, TaskError, Workload, node_fault, read_params, records,
};

use crate::flags::{GRAMMAR_FILE, MAX_WORDS, Params};
use crate::mapper::ParseMapper;
use crate::{CLI, plan};

pub fn workload() -> Box<dyn Workload> {
    workload_on(mesh_cky::gpu_stream)
}

/// Lets tests supply the shim's streams.
pub fn workload_on(open_stream: fn(u16) -> Result<Stream, GpuError>) -> Box<dyn Workload> {
    Box::new(Parse { open_stream, isa: Verified::default() })
}

struct Parse {
    open_stream: fn(u16) -> Result<Stream, GpuError>,
    isa: Verified,
}

impl Workload for Parse {
    fn capability(&self) -> Capability {
        CLI.capability(String::new())
    }

    fn test_gpu(&self, ordinal: u16) -> Option<Result<(), String>> {
        let test = || check::self_test(Isa::Portable, Some(&(self.open_stream)(ordinal)?));
        Some(test().map(drop).map_err(|error| error.to_string()))
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        if state.is_empty() {
            return Ok(Output::Next(Box::new(plan::cut(job, read_params(job)?, host)?)));
        }
        records::plan_after_maps(state, outputs, host)
    }

    fn mapper(
        &self,
        job: &Computation,
        device: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        let (params, grammar): (Params, _) = (read_params(job)?, map_grammar(job, host)?);
        let isa = self
            .isa
            .get(|isa| check::self_test(isa, None).is_ok(), |note| host.note(note))
            .map_err(TaskError::Node)?;
        let parser = match device {
            Device::Cpu => Parser::new(&grammar, isa, None),
            Device::Gpu(ordinal) => {
                (self.open_stream)(ordinal).and_then(|stream| Parser::new(&grammar, isa, Some(&stream)))
            }
        };
        let max_words = Parser::longest_sentence(&grammar, params.max_words.min(MAX_WORDS).into());
        let parser = parser.map_err(TaskError::gpu)?;
        Ok(Box::new(ParseMapper { grammar, parser, max_words, params }))
    }
}

/// A node's workers share one file, and so its pages.
pub(crate) fn map_grammar(job: &Computation, host: &mut dyn Host) -> Result<Grammar, TaskError> {
    let pack = job.files.ok_or_else(|| TaskError::Job("the job came without its grammar".into()))?;
    let file = Shipped::with(pack, host, |folder| File::open(folder.join(GRAMMAR_FILE)))?;
    // SAFETY: a shipped file is read-only, and is only ever unlinked, which a mapping outlives.
    let mapping =
        file.and_then(|file| unsafe { memmap2::Mmap::map(&file) }).map_err(node_fault("map the grammar"))?;
    Grammar::from_bytes(Bytes::from_owner(mapping)).map_err(|error| TaskError::Job(error.to_string()))
}
