//! Command lines, from the words typed to the commands made.

mod arguments;
mod gnu;
mod quoting;

use std::ffi::OsStr;

use mesh_parallel::{Commands, Options, plain_words};

const SLOTS: u64 = 3;

fn prepare(words: &[impl AsRef<OsStr>]) -> Result<(Options, Commands), String> {
    let command = mesh_parallel::describe(clap::Command::new("run").no_binary_name(true));
    let flags = command.try_get_matches_from(words).map_err(|error| error.to_string())?;
    mesh_parallel::prepare(&flags, || SLOTS).map_err(|error| error.to_string())
}

/// One a line.
fn scripts(words: &[impl AsRef<OsStr>]) -> Result<String, String> {
    let (_, commands) = prepare(words)?;
    let total = commands.total();
    let commands: Vec<_> = commands.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    assert_eq!(total, Some(commands.len() as u64));
    Ok(commands.iter().map(|command| format!("{}\n", String::from_utf8_lossy(&command.script))).collect())
}

/// The words of a command line as it is typed, with `FILE` standing for a file that holds `contents`.
fn typed(line: &str, contents: &[u8]) -> (Vec<String>, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let line = format!("run {}", line.replace("FILE", file.path().to_str().unwrap()));
    let words = plain_words(line.as_bytes()).unwrap_or_else(|| panic!("{line} needs quotes"));
    (words[1..].iter().map(|word| String::from_utf8(word.clone()).unwrap()).collect(), file)
}

fn scripts_of(line: &str, contents: &[u8]) -> Result<String, String> {
    let (words, _file) = typed(line, contents);
    scripts(&words)
}
