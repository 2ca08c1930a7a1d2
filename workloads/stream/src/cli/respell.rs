//! Turns Hadoop's single-dash flags into `meshctl`'s.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::splits::is_hidden;

/// A hidden flag, which carries an error to the step that can report it.
pub const REFUSAL: &str = "refusal";
const MAX_ALTERNATIVES: usize = 100_000;

enum Meaning {
    Switch(&'static str),
    Value(&'static str),
    /// Paths up to the next flag, each perhaps a list with commas. Without a flag, they are the input.
    Paths(Option<&'static str>),
    /// With this many values.
    Ignored(usize),
    Refused(&'static str),
}

fn meaning(flag: &str) -> Option<Meaning> {
    Some(match flag {
        "-input" => Meaning::Paths(None),
        "-file" | "-files" | "-cacheFile" => Meaning::Paths(Some("--file")),
        "-archives" | "-cacheArchive" => Meaning::Paths(Some("--archive")),
        "-output" => Meaning::Value("--out"),
        "-mapper" => Meaning::Value("--mapper"),
        "-combiner" => Meaning::Value("--combiner"),
        "-reducer" => Meaning::Value("--reducer"),
        "-numReduceTasks" => Meaning::Value("--reducers"),
        "-partitioner" => Meaning::Value("--partitioner"),
        "-inputformat" => Meaning::Value("--input-format"),
        "-outputformat" => Meaning::Value("--output-format"),
        "-cmdenv" => Meaning::Value("--env"),
        "-jobconf" => Meaning::Value("--set"),
        "-lazyOutput" => Meaning::Switch("--lazy-output"),
        "-background" => Meaning::Switch("--detach"),
        "-help" | "-info" => Meaning::Switch("--help"),
        "-verbose" | "-debug" => Meaning::Ignored(0),
        "-fs" | "-dfs" | "-jt" => Meaning::Ignored(1),
        "-libjars" | "-inputreader" => Meaning::Refused("Java classes do not run"),
        "-conf" | "-additionalconfspec" => Meaning::Refused("give each setting with -D"),
        "-mapdebug" | "-reducedebug" => Meaning::Refused("`meshctl logs` shows what a failed program said"),
        "-io" => Meaning::Refused("programs read and write lines of text"),
        _ => return None,
    })
}

/// Takes and returns the words that follow `stream`.
pub fn respell(words: Vec<OsString>) -> Vec<OsString> {
    translate(words).unwrap_or_else(|cause| vec![format!("--{REFUSAL}={cause}").into()])
}

fn translate(words: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let (mut words, mut respelled) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let flag = word.to_str().unwrap_or_default();
        let lacks_value = || format!("{flag} needs a value");
        match meaning(flag) {
            None => respelled.push(word),
            Some(Meaning::Switch(ours)) => respelled.push(ours.into()),
            Some(Meaning::Value(ours)) => {
                respelled.push(joined(ours, &words.next().ok_or_else(lacks_value)?))
            }
            Some(Meaning::Paths(ours)) => {
                let before = respelled.len();
                while let Some(list) = words.next_if(|word| !word.as_bytes().starts_with(b"-")) {
                    for path in expand(&list, ours.is_none())? {
                        let is_renamed = ours == Some("--file") && path.as_bytes().contains(&b'#');
                        let ours = if is_renamed { Some("--file-as") } else { ours };
                        respelled.push(ours.map(|ours| joined(ours, &path)).unwrap_or(path));
                    }
                }
                if respelled.len() == before {
                    return Err(lacks_value());
                }
            }
            Some(Meaning::Ignored(values)) => words.by_ref().take(values).for_each(drop),
            Some(Meaning::Refused(_)) if flag == "-io" && words.next_if_eq("text").is_some() => {}
            Some(Meaning::Refused(advice)) => {
                let value = words.next().unwrap_or_default();
                return Err(format!("{flag} {} is not supported: {advice}", value.display()));
            }
        }
    }
    Ok(respelled)
}

fn joined(flag: &str, value: &OsStr) -> OsString {
    [flag.as_ref(), value].join("=".as_ref())
}

/// Hadoop expands lists and wildcards itself. What matches nothing is kept, for its reader to report.
fn expand(list: &OsStr, skips_hidden: bool) -> Result<Vec<OsString>, String> {
    let Some(list) = list.to_str().filter(|list| !Path::new(list).exists()) else {
        return Ok(vec![list.into()]);
    };
    let mut paths = Vec::new();
    for item in items(list).into_iter().filter(|item| !item.is_empty()) {
        let pattern = item.strip_prefix("file://").unwrap_or(item);
        if pattern.contains("://") {
            return Err(format!("{pattern} is not on this machine: copy it here first"));
        }
        let mut matches = Vec::new();
        for pattern in alternatives(pattern)? {
            let name_is_hidden =
                |path: &Path| path.file_name().is_some_and(|name| is_hidden(name.as_bytes()));
            for found in glob::glob(&pattern).into_iter().flatten() {
                let found = found.map_err(|error| error.to_string())?;
                if !skips_hidden || !name_is_hidden(&found) || name_is_hidden(pattern.as_ref()) {
                    matches.push(found.into());
                }
            }
        }
        paths.extend(if matches.is_empty() { vec![pattern.into()] } else { matches });
    }
    Ok(paths)
}

/// Cuts at the commas that are outside braces.
fn items(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_cut = |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth <= 0
    };
    list.split(is_cut).collect()
}

/// Spells out each `{a,b}`.
fn alternatives(pattern: &str) -> Result<Vec<String>, String> {
    let (mut open, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(next) = open.pop() {
        let innermost = next.split_once('}').and_then(|(head, tail)| Some((head.rsplit_once('{')?, tail)));
        match innermost {
            Some(((head, choices), tail)) => {
                open.extend(choices.rsplit(',').map(|choice| [head, choice, tail].concat()))
            }
            None => done.push(next),
        }
        if open.len() + done.len() > MAX_ALTERNATIVES {
            return Err(format!("{pattern} stands for over {MAX_ALTERNATIVES} patterns: use wildcards"));
        }
    }
    done.sort();
    done.dedup();
    Ok(done)
}
