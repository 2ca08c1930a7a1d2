//! The check of the parsing kernels.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use mesh_cky::Parser;
use mesh_cky::check::{SeededRng, Shape, compare_with_portable, self_test, sentences};
use mesh_cuda::Stream;
use mesh_grammar::{Grammar, Options, Source, UnaryMode, compile};
use mesh_isa::Isa;
use rand::SeedableRng;

use crate::haar::Timing;

/// About as many symbols and rules as a Berkeley grammar has.
const GENERATED: Shape =
    Shape { phrases: 36, tags: 44, substates: 11, binary_rules: 850, unary_rules: 110, words: 500 };
const WORDS: usize = 22;
const SENTENCES: usize = 64;

pub struct CkyCheck {
    grammar: Grammar,
    sentences: Vec<Vec<u32>>,
}

impl CkyCheck {
    /// The sentences are random words, as the time depends only on their length.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let set = path
            .map(|path| Source::open(path)?.read())
            .transpose()?
            .unwrap_or_else(|| GENERATED.generate(&mut SeededRng::seed_from_u64(1)));
        let grammar = compile(&set, Options { unary: UnaryMode::One, prunes: false })?;
        Ok(Self {
            sentences: sentences(&grammar, [WORDS; SENTENCES], &mut SeededRng::seed_from_u64(2)),
            grammar,
        })
    }

    pub fn run(
        &self,
        open: &(dyn Fn() -> mesh_cuda::Result<Stream> + Sync),
        timing: Timing,
        out: &mut dyn Write,
    ) -> Result<()> {
        let stream = open()?;
        let compared = self_test(Isa::Portable, Some(&stream)).context("cky self-test")?;
        writeln!(out, "  cky self-test: all {compared} parses match the CPU's")?;
        let mut gpu = Parser::new(&self.grammar, Isa::best(), Some(&stream))?;
        let compared = compare_with_portable(&mut gpu, &self.grammar, &self.sentences)?;
        let (rules, words) = (self.grammar.rules.binary.items.len(), self.sentences[0].len());
        writeln!(
            out,
            "  cky with {rules} binary rules, at {words} words: all {compared} parses match the CPU's"
        )?;
        let whole: Result<f64> = std::thread::scope(|scope| {
            let feed = || self.rate(Some(&open()?), timing);
            let feeders = Vec::from_iter((0..timing.streams).map(|_| scope.spawn(feed)));
            feeders.into_iter().map(|feeder| feeder.join().map_err(|_| anyhow!("a thread panicked"))?).sum()
        });
        writeln!(
            out,
            "    GPU: {:.0} sentences a second on {} streams, trees included",
            whole?, timing.streams
        )?;
        for (kernel, time) in stream.time_kernels(|| gpu.parse(&self.sentences).map(drop))? {
            writeln!(
                out,
                "    {kernel}: {:.3} ms a sentence",
                time.as_secs_f64() * 1e3 / self.sentences.len() as f64
            )?;
        }
        Ok(writeln!(
            out,
            "    CPU, one {} core: {:.1} sentences a second",
            Isa::best(),
            self.rate(None, timing)?
        )?)
    }

    fn rate(&self, stream: Option<&Stream>, timing: Timing) -> Result<f64> {
        let mut parser = Parser::new(&self.grammar, Isa::best(), stream)?;
        parser.parse(&self.sentences)?;
        let (start, mut parsed) = (Instant::now(), 0);
        while parsed == 0 || start.elapsed() < timing.duration {
            parsed += parser.parse(&self.sentences)?.len();
        }
        Ok(parsed as f64 / start.elapsed().as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_whole_check_runs_through_the_shim() {
        let set = Shape { phrases: 3, tags: 2, substates: 2, binary_rules: 30, unary_rules: 3, words: 5 }
            .generate(&mut SeededRng::seed_from_u64(1));
        let grammar = compile(&set, Options { unary: UnaryMode::One, prunes: false }).unwrap();
        let (check, mut report) = (
            CkyCheck { sentences: sentences(&grammar, [5; 3], &mut SeededRng::seed_from_u64(2)), grammar },
            Vec::new(),
        );
        check
            .run(
                &|| Ok(mesh_cky::shim_stream()),
                Timing { streams: 2, duration: Duration::ZERO },
                &mut report,
            )
            .unwrap();
        let report = String::from_utf8(report).unwrap();
        assert_eq!(
            ["parses match", "ms a sentence"].map(|line| report.matches(line).count()),
            [2, 2],
            "{report}"
        );
    }
}
