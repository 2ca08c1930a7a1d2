//! Keeps the last few compiled grammars, by the content of their sources. A cache that cannot be used only costs time.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use mesh_grammar::{Grammar, GrammarError, Options, Source};
use mesh_protocols::Digest;
use mesh_workload::Cli;

const KEPT: usize = 8;
/// Smaller sources compile at once.
const MIN_SOURCE_BYTES: usize = 256 << 10;

pub struct Compiled {
    pub grammar: Grammar,
    pub bytes: Bytes,
    pub remarks: Vec<String>,
}

pub fn folder() -> Option<PathBuf> {
    Some(Cli::cache_folder()?.join("grammars"))
}

pub fn compile(source: &Source, options: Options, folder: Option<&Path>) -> Result<Compiled, GrammarError> {
    let contents = Vec::from_iter(source.files.iter().map(|(_, bytes)| Digest::of(bytes)));
    let key = Digest::of_value(
        "grammar",
        &(Grammar::VERSION, format!("{:?} {options:?}", source.format), contents),
    );
    let is_big = source.files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() >= MIN_SOURCE_BYTES;
    let path = folder.filter(|_| is_big).map(|folder| folder.join(key.to_string()));
    if let Some(found) = path.as_deref().and_then(load) {
        return Ok(found);
    }
    let rules = source.read()?;
    let grammar = mesh_grammar::compile(&rules, options)?;
    let bytes = Bytes::from(grammar.to_bytes());
    // Remarks are to be made each time.
    if let Some(path) = path.filter(|_| rules.remarks.is_empty()) {
        let _ = store(&path, &bytes);
    }
    Ok(Compiled { grammar, bytes, remarks: rules.remarks })
}

/// A file ends in the hash of what comes before.
fn load(path: &Path) -> Option<Compiled> {
    let file = Bytes::from(fs::read(path).ok()?);
    let (body, _) = file.split_last_chunk().filter(|(body, hash)| Digest::of(body).0 == **hash)?;
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    let bytes = file.slice_ref(body);
    Some(Compiled { grammar: Grammar::from_bytes(bytes.clone()).ok()?, bytes, remarks: Vec::new() })
}

fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut older = Vec::from_iter(fs::read_dir(folder)?.flatten());
    older.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|metadata| metadata.modified()).ok()));
    older.iter().skip(KEPT - 1).try_for_each(|entry| fs::remove_file(entry.path()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.write_all(&Digest::of(bytes).0)?;
    Ok(file.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use mesh_grammar::{Format, UnaryMode};

    use super::*;

    #[test]
    fn a_grammar_is_kept_by_content_and_a_damaged_copy_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let compiled = |name: &str, word: usize| {
            let text = format!("S -> 'w{word}' [1.0]{}", "\n".repeat(MIN_SOURCE_BYTES));
            let source = Source { format: Format::Nltk, files: vec![(name.into(), text.into())] };
            compile(&source, Options { unary: UnaryMode::One, prunes: false }, Some(folder.path()))
                .unwrap()
                .bytes
        };
        let kept = || Vec::from_iter(fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()));
        let first = compiled("a", 0);
        assert_eq!((compiled("b", 0), kept().len()), (first.clone(), 1));
        let mut damaged = fs::read(&kept()[0]).unwrap();
        damaged[20] ^= 1;
        fs::write(&kept()[0], damaged).unwrap();
        assert!(load(&kept()[0]).is_none() && compiled("a", 0) == first && load(&kept()[0]).is_some());
        assert!((1..12).all(|word| compiled("a", word) != first) && kept().len() == KEPT);
    }
}
