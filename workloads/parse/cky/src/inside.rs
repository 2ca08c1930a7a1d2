//! Fills charts for any number of sentences, a batch at a time, on either device.

use std::cmp::Reverse;

use mesh_cuda::{Result, Stream};
use mesh_grammar::Rules;
use mesh_isa::Isa;

use crate::chart::{LANES, Layout, Row, SentenceChart};
use crate::cpu::CpuKernel;
use crate::gpu::GpuKernel;

/// A batch's chart is about this big, unless one sentence needs more.
const BATCH_BYTES: usize = 48 << 20;

pub struct Inside {
    rules: Rules,
    isa: Isa,
    cpu: CpuKernel,
    gpu: Option<GpuKernel>,
}

impl Inside {
    pub fn new(rules: &Rules, isa: Isa, stream: Option<&Stream>) -> Result<Self> {
        let gpu = stream.map(|stream| GpuKernel::new(stream, rules)).transpose()?;
        Ok(Self { rules: rules.clone(), isa, cpu: CpuKernel::default(), gpu })
    }

    /// Gives `visit` the index and the chart of each `chosen` sentence. None of those is empty.
    pub fn run(
        &mut self,
        sentences: &[Vec<u32>],
        mut chosen: Vec<usize>,
        mut visit: impl FnMut(usize, &SentenceChart<'_>),
    ) -> Result<()> {
        chosen.sort_by_key(|&index| Reverse(sentences[index].len()));
        let mut rest = &chosen[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|&&index| {
                bytes += chart_bytes(&self.rules, sentences[index].len());
                bytes <= BATCH_BYTES
            });
            let (indexes, later) = rest.split_at(fitting.count().max(1));
            let batch = Vec::from_iter(indexes.iter().map(|&index| &sentences[index][..]));
            let layout = Layout::new(&self.rules, &batch);
            let on_cpu = if self.gpu.is_some() { 1 } else { layout.layers.len() };
            let mut scores = self.cpu.fill(self.isa, &self.rules, &layout, &batch, on_cpu);
            if let Some(gpu) = &mut self.gpu {
                scores = gpu.fill(&layout, scores)?;
            }
            for (sentence, &index) in indexes.iter().enumerate() {
                visit(index, &SentenceChart::new(scores, &layout, sentence));
            }
            rest = later;
        }
        Ok(())
    }
}

fn chart_bytes(rules: &Rules, words: usize) -> usize {
    size_of::<i32>() * words * (rules.symbol_count() + words * rules.wide as usize / 2)
}

/// What one sentence needs alone: its chart, a part-filled block in each layer, and the copies of a block's children.
pub fn bytes_for(rules: &Rules, words: usize) -> usize {
    let spare_rows = 3 * words * rules.wide as usize + 4 * rules.symbol_count();
    chart_bytes(rules, words) + spare_rows * size_of::<Row>()
}

const _: () = assert!(LANES == mesh_cuda::WARP_THREADS as usize);
