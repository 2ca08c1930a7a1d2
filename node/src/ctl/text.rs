//! What `meshctl` prints for people: messages, tables, counts and progress bars.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use crate::text::printable;

/// One line on standard error.
pub fn tell(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

pub fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> =
        [heading.map(String::from)].into_iter().chain(rows).map(|row| row.map(printable)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let mut out = io::stdout().lock();
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Such as "1 node" or "10,000 images". A user's counter, which is named GROUP.NAME, is left as it is.
pub fn counted(count: u64, plural: &str) -> String {
    format!(
        "{} {}",
        HumanCount(count),
        plural.strip_suffix('s').filter(|_| count == 1 && !plural.contains('.')).unwrap_or(plural)
    )
}

pub fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

pub fn byte_bar(verb: &'static str, total: u64) -> ProgressBar {
    bar(verb, total, "{prefix} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")
}

pub fn record_bar(verb: &'static str) -> ProgressBar {
    bar(verb, 0, "{prefix} {wide_bar} {human_pos}/{human_len}, {per_sec:0}, {eta} left {msg}")
}

/// For a bar of 100.
pub fn step_style() -> ProgressStyle {
    style("{prefix} {wide_bar} {pos}%, {elapsed}: {msg}")
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed")
}

/// It is drawn only on a terminal.
fn bar(verb: &'static str, total: u64, template: &str) -> ProgressBar {
    ProgressBar::new(total)
        .with_style(style(template))
        .with_prefix(verb)
        .with_finish(ProgressFinish::AndClear)
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}
