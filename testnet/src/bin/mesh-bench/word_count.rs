//! Times a word count on two nodes beside the same programs around `sort`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;
use mesh_testnet::{mesh, run_unlimited};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::table::Row;

const TEXT_BYTES: usize = 1_000_000_000;
const VOCABULARY: f64 = 1e6;
const WORDS_PER_LINE: usize = 12;

const MAPPER: &str = r#"awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"#;
const REDUCER: &str = concat!(
    r#"awk -F '\t' '$1 "" != word { if (NR > 1) print word "\t" sum; word = $1; sum = 0 } { sum += $2 } "#,
    r#"END { if (NR > 0) print word "\t" sum }'"#
);

/// The job's time includes storing its input on both nodes, and fetching its result.
pub fn beside_sort() -> anyhow::Result<Vec<Row>> {
    let folder = tempfile::TempDir::with_prefix("mesh-bench-")?;
    let [text, out, counts] = ["text", "out", "counts"].map(|name| folder.path().join(name));
    write_text(&text)?;

    let nodes = mesh(2, &["--slots", "1"])?;
    let mut submit = nodes[0].ctl_command();
    submit
        .args(["submit", "stream", "--mapper", MAPPER, "--reducer", REDUCER])
        .arg(&text)
        .arg("--out")
        .arg(&out);
    let ours = seconds(&mut submit)?;
    drop(nodes);

    let pipeline = format!(r#"{MAPPER} <"$1" | LC_ALL=C sort --parallel=2 | {REDUCER} >"$2""#);
    let theirs = seconds(
        Command::new("bash").args(["-o", "pipefail", "-c", &pipeline, "bash"]).args([&text, &counts]),
    )?;

    let counts = fs::read_to_string(counts)?;
    ensure!(
        fs::read_to_string(out.join("part-00000"))? == counts,
        "the job's counts differ from the pipeline's"
    );
    Ok(vec![Row::of_times(
        "`stream`, a word count of 1 GB in `awk`",
        "s",
        ours,
        ("`sort --parallel=2`", theirs),
    )])
}

fn seconds(command: &mut Command) -> anyhow::Result<f64> {
    let started = Instant::now();
    run_unlimited(command)?.text()?;
    Ok(started.elapsed().as_secs_f64())
}

/// A word's frequency falls as one over its rank, and rarer words are longer.
fn write_text(path: &Path) -> anyhow::Result<()> {
    let (mut file, mut random) = (BufWriter::new(File::create(path)?), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut line, mut written) = (Vec::new(), 0);
    while written < TEXT_BYTES {
        for _ in 0..WORDS_PER_LINE {
            let mut rank = VOCABULARY.powf(random.random()) as usize;
            while rank > 0 {
                line.extend([b"tnshrdlcmwfgypb"[rank % 15], b"eaoi"[rank / 15 % 4]]);
                rank /= 60;
            }
            line.push(b' ');
        }
        line.pop();
        line.push(b'\n');
        file.write_all(&line)?;
        written += line.len();
        line.clear();
    }
    // Otherwise the job's first sync would wait for this file too.
    Ok(file.into_inner()?.sync_all()?)
}
