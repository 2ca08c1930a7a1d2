//! Prints the bracket scores of two files of trees.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow};
use mesh_grammar::text::{MAX_TEXT_BYTES, decode};
use mesh_treebank::evalb::{self, SHORT_WORDS, Summary};

use super::arguments::Format;
use super::text::{print_json, print_line, tell};

const MAX_ERRORS_TOLD: usize = 10;

pub fn evalb(gold: &Path, test: &Path, format: Format) -> anyhow::Result<()> {
    let ((gold, gold_text), (test, test_text), mut errors) = (read(gold)?, read(test)?, 0);
    let note = |line, cause| {
        errors += 1;
        if errors <= MAX_ERRORS_TOLD {
            tell(format_args!("{test}, line {line} is not scored: {cause}"));
        }
    };
    let scores =
        evalb::score((&gold, &gold_text), (&test, &test_text), note).map_err(|cause| anyhow!(cause))?;
    let (all, short) = (scores.all.summary(), scores.short.summary());
    if format.json {
        return Ok(print_json(&serde_json::json!({"all": all, "short": short}))?);
    }
    print_line(format_args!("{:16}{:>10}{:>16}", "", "all", format!("up to {SHORT_WORDS} words")))?;
    for ((name, all), (_, short)) in rows(all).into_iter().zip(rows(short)) {
        print_line(format_args!("{name:16}{all:>10}{short:>16}"))?;
    }
    Ok(())
}

/// Its name and its text. A folder is taken for a result of `parse`.
fn read(path: &Path) -> anyhow::Result<(String, String)> {
    let path = &if path.is_dir() { path.join("trees.mrg") } else { path.into() };
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    let outcome = File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    outcome.with_context(|| format!("cannot read {name}"))?;
    let text = decode(&bytes).map_err(|cause| anyhow!("{name} {cause}"))?;
    Ok((name, text))
}

fn rows(summary: Summary) -> [(&'static str, String); 10] {
    let rounded = |figure: f64| format!("{figure:.2}");
    [
        ("sentences", summary.sentences.to_string()),
        ("errors", summary.errors.to_string()),
        ("skipped", summary.skipped.to_string()),
        ("valid", summary.valid.to_string()),
        ("recall", rounded(summary.recall)),
        ("precision", rounded(summary.precision)),
        ("F1", rounded(summary.f1)),
        ("complete match", rounded(summary.complete_match)),
        ("mean crossing", rounded(summary.average_crossing)),
        ("tagging", rounded(summary.tagging_accuracy)),
    ]
}
