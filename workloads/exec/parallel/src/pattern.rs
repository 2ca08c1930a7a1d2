//! Expands a word's braces and globs, as bash does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::shell::{Letter, text};

/// How many expansions one word's braces are given.
const MAX_EXPANSIONS: usize = 10_000;

pub fn has_bare(letters: &[Letter], bytes: &[u8]) -> bool {
    letters.iter().any(|letter| letter.is_bare && bytes.contains(&letter.byte))
}

/// Calls `take` with each word, in no set order.
pub fn expand_braces(word: &[Letter], mut take: impl FnMut(&[Letter])) {
    if !has_bare(word, b"{") {
        return take(word);
    }
    let (mut waiting, mut count) = (vec![word.to_vec()], 0);
    while let Some(word) = waiting.pop() {
        let Some((start, end, choices)) = (0..word.len()).find_map(|start| braces_at(&word, start)) else {
            take(&word);
            continue;
        };
        for choice in choices.iter().take(MAX_EXPANSIONS - count) {
            waiting.push([&word[..start], choice, &word[end + 1..]].concat());
            count += 1;
        }
    }
}

/// The places of the two braces, and the choices between them.
fn braces_at(word: &[Letter], start: usize) -> Option<(usize, usize, Vec<Vec<Letter>>)> {
    if !has_bare(&word[start..=start], b"{") {
        return None;
    }
    let (mut depth, mut from, mut choices) = (0, start + 1, Vec::new());
    for (at, letter) in word.iter().enumerate().skip(from).filter(|(_, letter)| letter.is_bare) {
        match (letter.byte, depth) {
            (b'{', _) => depth += 1,
            (b'}', 0) if choices.is_empty() => return Some((start, at, sequence(&text(&word[from..at]))?)),
            (b',' | b'}', 0) => {
                choices.push(word[std::mem::replace(&mut from, at + 1)..at].to_vec());
                if letter.byte == b'}' {
                    return Some((start, at, choices));
                }
            }
            (b'}', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Of `1..3`, `01..10..2` or `a..c`.
fn sequence(inner: &[u8]) -> Option<Vec<Vec<Letter>>> {
    let mut fields = str::from_utf8(inner).ok()?.splitn(3, "..");
    let (first, last) = (fields.next()?, fields.next()?);
    let step = fields.next().map_or(Some(1), |step| step.parse::<i32>().ok())?.unsigned_abs().max(1);
    let (from, to, is_letters) = match (first.as_bytes(), last.as_bytes()) {
        ([from], [to]) if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
            ((*from).into(), (*to).into(), true)
        }
        _ => (first.parse::<i32>().ok()?, last.parse::<i32>().ok()?, false),
    };
    let is_padded = [first, last].iter().any(|end| end.len() > 1 && end.starts_with('0'));
    let width = if is_padded { first.len().max(last.len()).min(255) } else { 0 };
    let item = |offset: u32| {
        let value =
            if from <= to { from.wrapping_add_unsigned(offset) } else { from.wrapping_sub_unsigned(offset) };
        let bytes = if is_letters { vec![value as u8] } else { format!("{value:0width$}").into() };
        bytes.into_iter().map(|byte| Letter { byte, is_bare: false }).collect()
    };
    Some((0..=from.abs_diff(to)).step_by(step as usize).take(MAX_EXPANSIONS).map(item).collect())
}

/// The paths, relative to `folder`, that may match. Parts without wildcards are not looked up.
pub fn expand_glob(word: &[Letter], folder: &Path) -> Vec<PathBuf> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let mut paths = vec![PathBuf::new()];
    for part in word.split(|letter| letter.byte == b'/') {
        let Some(pattern) = pattern(part) else {
            // An empty part adds a slash, after which only a folder is found.
            paths.iter_mut().for_each(|path| path.push(OsStr::from_bytes(&text(part))));
            continue;
        };
        let matches = |path: &PathBuf| {
            let names =
                folder.join(path).read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            Vec::from_iter(
                names
                    .filter(|name| pattern.matches_with(&name.to_string_lossy(), options))
                    .map(|name| path.join(name)),
            )
        };
        paths = paths.iter().flat_map(matches).collect();
    }
    paths
}

fn pattern(part: &[Letter]) -> Option<Pattern> {
    let mut spelt = Vec::new();
    for letter in part {
        match (letter.byte, letter.is_bare, spelt.last()) {
            (b'*', true, Some(b'*')) => {}
            (b'^', true, Some(b'[')) => spelt.push(b'!'),
            (b'*' | b'?' | b'[' | b']', false, _) => spelt.extend([b'[', letter.byte, b']']),
            (byte, ..) => spelt.push(byte),
        }
    }
    has_bare(part, b"*?[").then(|| Pattern::new(&String::from_utf8_lossy(&spelt)).ok())?
}
