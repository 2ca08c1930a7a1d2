//! Finds a grammar's files and reads them.

mod latent;
mod nltk;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::text::{self, MAX_TEXT_BYTES, quoted};
use crate::{GrammarError, RuleSet, UnaryMode};

const LEXICON: &str = "lexicon";
/// The files of a set that are not needed, but that a user may name.
const SIDE_FILES: [&str; 4] = ["splits", "words", "numstates", "states"];
/// A probability that was rounded may be this far above one.
const ROUNDING: f64 = 1e-4;
const JAVA_OBJECT: &str = "if it is the Berkeley Parser's own file, export it with WriteGrammarToTextFile";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Berkeley,
    Puck,
    /// What `train-grammar` writes: Berkeley's syntax, with no chain folded in.
    Trained,
    Nltk,
}

impl Format {
    const SETS: [Self; 3] = [Self::Berkeley, Self::Puck, Self::Trained];

    fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Berkeley => &["grammar", LEXICON],
            Self::Puck => &["binary", "unary", LEXICON],
            Self::Trained => &["rules", LEXICON],
            Self::Nltk => &[],
        }
    }

    pub fn usual_unary_mode(self) -> UnaryMode {
        match self {
            Self::Berkeley | Self::Puck => UnaryMode::One,
            Self::Trained | Self::Nltk => UnaryMode::Chain,
        }
    }
}

/// A grammar's files as they are stored, each with the name that messages give it. A lexicon comes last.
pub struct Source {
    pub format: Format,
    pub files: Vec<(String, Vec<u8>)>,
}

impl Source {
    /// Takes an NLTK file, or a set's prefix, or any one of its files, or a folder that has one set.
    pub fn open(path: &Path) -> Result<Self, GrammarError> {
        let prefixes = [Some(path.to_owned()), prefix_of(path), only_set_in(path)?];
        let mut lacking = None;
        for (prefix, format) in
            prefixes.iter().flatten().flat_map(|prefix| Format::SETS.map(|set| (prefix, set)))
        {
            let found = Vec::from_iter(format.suffixes().iter().map(|suffix| member(prefix, suffix)));
            match found.iter().position(Option::is_none) {
                None => return Self::load(format, found.into_iter().flatten()),
                Some(0) => {}
                Some(at) => {
                    lacking = lacking.or(Some(format!("{}.{}", prefix.display(), format.suffixes()[at])))
                }
            }
        }
        let nltk =
            (path.exists() && !path.is_dir()).then(|| Self::load(Format::Nltk, [path.into()])).transpose()?;
        match (nltk, lacking) {
            // An NLTK file may have any name.
            (Some(source), lacking) if lacking.is_none() || source.read().is_ok() => Ok(source),
            (_, Some(lacking)) => {
                Err(GrammarError(format!("the grammar lacks {lacking}: put it beside the others")))
            }
            _ => Err(GrammarError(format!(
                "there is no grammar at {}: name an NLTK file, or the prefix of .grammar and .lexicon, of .rules and \
                 .lexicon, or of .binary, .unary and .lexicon",
                path.display()
            ))),
        }
    }

    fn load(format: Format, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self, GrammarError> {
        let load = |path: PathBuf| {
            let (name, mut bytes) = (path.display().to_string(), Vec::new());
            let outcome = std::fs::File::open(&path)
                .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
            outcome.map_err(|error| GrammarError(format!("cannot read {name}: {error}")))?;
            Ok((name, bytes))
        };
        Ok(Self { format, files: paths.into_iter().map(load).collect::<Result<_, _>>()? })
    }

    pub fn read(&self) -> Result<RuleSet, GrammarError> {
        let mut rules = RuleSet::default();
        for (position, (name, bytes)) in self.files.iter().enumerate() {
            let hint = if name.ends_with(".gr") { format!("; {JAVA_OBJECT}") } else { String::new() };
            let text = text::decode(bytes).map_err(|cause| GrammarError(format!("{name} {cause}{hint}")))?;
            let outcome = match self.format {
                Format::Nltk => nltk::read(&text, &mut rules),
                _ if position + 1 == self.files.len() => latent::read_lexicon(&text, &mut rules),
                format => latent::read_rules(&text, format != Format::Puck, &mut rules),
            };
            outcome.map_err(|(line, cause)| GrammarError(format!("{name}, line {line}: {cause}")))?;
        }
        let name = |file: Option<&(String, Vec<u8>)>| file.map(|(name, _)| name.clone()).unwrap_or_default();
        if rules.lexicon.is_empty() {
            return Err(GrammarError(format!(
                "{} has no words, so nothing could be parsed",
                name(self.files.last())
            )));
        }
        if self.format != Format::Nltk {
            let lacking = || {
                GrammarError(format!("{} has no rule for the start symbol, ROOT_0", name(self.files.first())))
            };
            rules.start = latent::find_start(&rules).ok_or_else(lacking)?;
        }
        Ok(rules)
    }
}

/// A line's number, and what is wrong with it.
type LineError = (usize, String);

fn member(prefix: &Path, suffix: &str) -> Option<PathBuf> {
    let plain = prefix.with_added_extension(suffix);
    [plain.clone(), plain.with_added_extension("gz")].into_iter().find(|path| path.is_file())
}

fn only_set_in(folder: &Path) -> Result<Option<PathBuf>, GrammarError> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let prefixes = BTreeSet::from_iter(files.filter_map(|file| prefix_of(&file.path())));
    let sets = Vec::from_iter(prefixes.into_iter().filter(|prefix| member(prefix, LEXICON).is_some()));
    if let [one, other, ..] = &sets[..] {
        let (folder, one, other) = (folder.display(), one.display(), other.display());
        return Err(GrammarError(format!(
            "{folder} has several grammars: name one, such as {one} or {other}"
        )));
    }
    Ok(sets.into_iter().next())
}

fn prefix_of(path: &Path) -> Option<PathBuf> {
    let plain = if path.extension()? == "gz" { path.with_extension("") } else { path.to_owned() };
    let mut known = Format::SETS.iter().flat_map(|set| set.suffixes()).chain(&SIDE_FILES);
    let suffix = plain.extension()?;
    known.any(|known| suffix == *known || suffix.is_empty()).then(|| plain.with_extension(""))
}

/// `None` for zero.
fn probability(text: &str) -> Result<Option<f64>, String> {
    match text.trim_ascii().parse::<f64>() {
        Ok(value) if (0.0..=1.0 + ROUNDING).contains(&value) => Ok((value > 0.0).then_some(value)),
        Ok(value) if value < 0.0 => {
            Err(format!("{} is negative: give probabilities, not logarithms", quoted(text)))
        }
        _ => Err(format!("{} is not a probability: give a number from 0 to 1, such as 0.25", quoted(text))),
    }
}
