//! The `parse` job beside a naive loop, and pruned beside exact.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use mesh_cky::Parser;
use mesh_grammar::{Grammar, Options, Source, UnaryMode, compile};
use mesh_isa::Isa;
use mesh_testnet::{Folder, Node, process, run_unlimited};
use mesh_treebank::evalb;

use crate::naive_cky::NaiveParser;
use crate::table::Row;
use crate::{MIB, ONE_SLOT, clock, median};

const ROUNDS: usize = 3;
/// The naive loop's time goes by the number of splits alone, so it runs on this many sentences and is scaled.
const NAIVE_SENTENCES: usize = 10;
/// A whole job takes this many copies of the sentences, as its start costs as much as parsing some tens.
const COPIES: usize = 10;
const TOLERANCE: f64 = 0.01;

struct Bench<'a> {
    prefix: PathBuf,
    naive: NaiveParser<'a>,
    exact: Grammar,
    isa: Isa,
}

/// The CPU time of each sentence, in milliseconds, and what a parser wrote.
struct Timed {
    each_ms: f64,
    trees: String,
    scores: Vec<f64>,
}

/// `folder` has the CRAFT sentences and the grammar `latent/craft-sm5`.
pub fn beside_naive_loop(folder: &Path) -> anyhow::Result<Vec<Row>> {
    let read =
        |name| std::fs::read_to_string(folder.join(name)).with_context(|| format!("cannot read {name}"));
    let (test, mixed, gold) =
        (read("craft.test.txt")?, read("craft.bench200.txt")?, read("craft.bench200.mrg")?);
    let of_length = |words| Vec::from_iter(test.lines().filter(|line| line.split(' ').count() == words));
    let prefix = folder.join("latent/craft-sm5");
    let set = Source::open(&prefix)?.read()?;
    let [exact, pruned] =
        [false, true].map(|prunes| compile(&set, Options { unary: UnaryMode::One, prunes }));
    let bench = Bench {
        prefix,
        naive: NaiveParser::new(&set)?,
        exact: exact?,
        isa: Isa::wanted().map_err(|cause| anyhow!(cause))?,
    };
    let mut rows = Vec::new();
    bench.compare("of 22 words", &of_length(22), &mut rows)?;
    let mixed = Vec::from_iter(mixed.lines());
    let (exact, exact_job_ms) = bench.compare("of mixed lengths", &mixed, &mut rows)?;
    let (pruned, (pruned_job_ms, _)) =
        (bench.time(&pruned?, &mixed)?, bench.time_job(&mixed, COPIES, &["--prune"])?);
    let f1 = |timed: &Timed| {
        evalb::score(("gold", &gold), ("test", &timed.trees), |_, _| {}).map(|scores| scores.all.summary().f1)
    };
    let (exact_f1, pruned_f1) =
        f1(&exact).and_then(|exact| Ok((exact, f1(&pruned)?))).map_err(|cause| anyhow!(cause))?;
    let best = exact.scores.iter().zip(&pruned.scores).filter(|(exact, pruned)| exact == pruned).count();
    println!(
        "    pruned: {:.2} ms, {:.1} times the exact speed",
        pruned.each_ms,
        exact.each_ms / pruned.each_ms
    );
    rows.push(Row::of_times(
        "`parse --prune`, mixed lengths",
        "CPU-ms",
        pruned_job_ms,
        ("Exact", exact_job_ms),
    ));
    println!(
        "    F1 {pruned_f1:.2} pruned and {exact_f1:.2} exact; {best} of {} parses are the best",
        mixed.len()
    );
    let (_, peak) = bench.time_job(&of_length(50), 2, &[])?;
    println!("sentences of 50 words: a worker's peak is {:.0} MiB", peak as f64 / MIB);
    Ok(rows)
}

impl Bench<'_> {
    /// Returns the parser's figures, and the time of each sentence in a whole job.
    fn compare(&self, what: &str, lines: &[&str], rows: &mut Vec<Row>) -> anyhow::Result<(Timed, f64)> {
        let ours = self.time(&self.exact, lines)?;
        let splits = |line: &&str| (line.split(' ').count().pow(3) - line.split(' ').count()) as f64;
        let before = clock::own_seconds()?;
        for (line, expected) in lines.iter().zip(&ours.scores).take(NAIVE_SENTENCES) {
            let entries = self
                .look_up(line)?
                .into_iter()
                .map(|word| str::from_utf8(self.exact.words.list(word as usize)));
            let found = f64::from(self.naive.score(&entries.collect::<Result<Vec<_>, _>>()?));
            ensure!(
                found == *expected || (found - expected).abs() < TOLERANCE,
                "the scores of {line:?} differ"
            );
        }
        let scale = lines.iter().map(splits).sum::<f64>()
            / lines.iter().take(NAIVE_SENTENCES).map(splits).sum::<f64>();
        let naive_ms = 1e3 * (clock::own_seconds()? - before) * scale / lines.len() as f64;
        let (job_ms, _) = self.time_job(lines, COPIES, &[])?;
        println!(
            "{} sentences {what}, {}: the parser alone takes {:.2} ms for each",
            lines.len(),
            self.isa,
            ours.each_ms
        );
        rows.push(Row::of_times(
            format!("`parse`, a sentence {what}"),
            "CPU-ms",
            job_ms,
            ("A naive loop", naive_ms),
        ));
        Ok((ours, job_ms))
    }

    fn look_up(&self, line: &str) -> anyhow::Result<Vec<u32>> {
        let entries = line.split(' ').enumerate().map(|(at, token)| self.exact.look_up(token, at == 0));
        entries.collect::<Option<_>>().context("the grammar lacks a word")
    }

    /// From text to text.
    fn time(&self, grammar: &Grammar, lines: &[&str]) -> anyhow::Result<Timed> {
        let (mut times, mut trees, mut scores) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            (trees, scores) = Default::default();
            let before = clock::own_seconds()?;
            let sentences =
                lines.iter().map(|line| self.look_up(line)).collect::<anyhow::Result<Vec<_>>>()?;
            for (line, parse) in lines.iter().zip(Parser::new(grammar, self.isa, None)?.parse(&sentences)?) {
                scores.push(parse.as_ref().map_or(f64::NEG_INFINITY, |parse| parse.nats()));
                match parse {
                    Some(parse) => {
                        parse.write_brackets(grammar, &Vec::from_iter(line.split(' ')), &mut trees)
                    }
                    None => trees.extend(b"(())"),
                }
                trees.push(b'\n');
            }
            times.push(1e3 * (clock::own_seconds()? - before) / lines.len() as f64);
        }
        Ok(Timed { each_ms: median(times), trees: String::from_utf8(trees)?, scores })
    }

    /// Counts every process from a new daemon's start to its end, with the grammar already compiled. Returns a worker's
    /// peak memory too.
    fn time_job(&self, lines: &[&str], copies: usize, flags: &[&str]) -> anyhow::Result<(f64, u64)> {
        let folder = Folder::new();
        let run = |text: String| {
            folder.add("in.txt", text.as_bytes());
            let (before, mut node) = (clock::children_seconds()?, Node::start(ONE_SLOT)?);
            let mut submit = node.ctl_command();
            submit.args([
                "submit",
                "parse",
                &folder.join("in.txt"),
                "--device",
                "cpu",
                "--out",
                &folder.join("out"),
            ]);
            let output = run_unlimited(
                submit.arg("--grammar").arg(&self.prefix).args(flags).env("XDG_CACHE_HOME", folder.path()),
            )?;
            ensure!(matches!(output.code, Some(0 | 3)), "{output:?}");
            let peak = node.workers()?.into_iter().filter_map(|id| process::peak_memory_bytes(id).ok()).max();
            node.stop()?;
            Ok((
                1e3 * (clock::children_seconds()? - before) / (copies * lines.len()) as f64,
                peak.unwrap_or(0),
            ))
        };
        run(String::new())?;
        run((lines.join("\n") + "\n").repeat(copies))
    }
}
