//! Splits a line into tokens, and notices a line that is no tokenised sentence.

use mesh_grammar::text::quoted;

/// The endings that a treebank writes as tokens of their own.
const CLITICS: [&str; 7] = ["n't", "'s", "'re", "'ve", "'ll", "'d", "'m"];
const CLOSING_MARKS: [char; 9] = [',', ';', ':', '?', '!', '"', '”', '»', '…'];
const OPENING_MARKS: [char; 3] = ['"', '“', '«'];
/// These scripts put no space after them.
const WIDE_MARKS: [char; 5] = ['，', '。', '、', '？', '！'];
/// A shorter word with a full stop may well be an abbreviation.
const MIN_LETTERS_BEFORE_STOP: usize = 3;
const MIN_CONLL_COLUMNS: usize = 6;

/// Unicode's white space, the separators that Python counts with it, and the spaces of no width.
pub fn is_space(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\x1c'..='\x1f' | '\u{180e}' | '\u{200b}' | '\u{feff}')
}

pub fn split(line: &str, is_space: fn(char) -> bool) -> impl Iterator<Item = &str> {
    line.split(is_space).filter(|token| !token.is_empty())
}

/// What a line holds instead of a sentence's tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    RawText,
    Trees,
    Tagged,
    Table,
    Markup,
    Binary,
    Words,
}

/// A line's form, and the token that gives it away.
#[derive(Clone, Debug)]
pub struct Sign {
    pub form: Form,
    pub token: String,
}

impl Sign {
    /// A token that `is_word` accepts gives nothing away, since a grammar may have any words.
    pub fn find(line: &str, is_word: impl Fn(&str) -> bool) -> Option<Self> {
        let (first, last) = (split(line, is_space).next()?, split(line, is_space).last()?);
        let of_line = if line.contains('\0') {
            Some(Form::Binary)
        } else if split(line, is_space).take(2).any(opens_node) && first.starts_with('(') {
            Some(Form::Trees)
        } else if first.starts_with("{\"") || (opens_element(first) && last.ends_with('>')) {
            Some(Form::Markup)
        } else if is_conll_row(line) {
            Some(Form::Table)
        } else {
            (first != last && split(line, is_space).all(|token| has_tag(token) && !is_word(token)))
                .then_some(Form::Tagged)
        };
        if let Some(form) = of_line {
            return Some(Self { form, token: line.trim_matches(is_space).chars().take(80).collect() });
        }
        let mut unsplit =
            split(line, is_space).filter(|token| is_unsplit(token)).chain(has_stop(last).then_some(last));
        unsplit.find(|token| !is_word(token)).map(|token| Self { form: Form::RawText, token: token.into() })
    }

    /// Names the cause and what to do.
    pub fn complaint(&self) -> String {
        let (what, remedy) = match self.form {
            Form::RawText => (
                "is not split into tokens",
                "put spaces around punctuation and before endings such as n't and 's",
            ),
            Form::Trees => (
                "is a treebank's brackets",
                "give the sentences' words alone; trees are for train-grammar and evalb",
            ),
            Form::Tagged => ("has tags on its words", "take the tags off"),
            Form::Table => ("is a table, such as CoNLL", "give each sentence's words on one line"),
            Form::Markup => ("is JSON, XML or HTML", "give the sentences' words alone"),
            Form::Binary => ("is not plain text", "save it as UTF-8 text"),
            Form::Words => {
                ("has one word a line", "give each sentence's words on one line, with spaces between them")
            }
        };
        format!("{what}, as in {}: {remedy}. To parse it as it is, add --tokenised", quoted(&self.token))
    }
}

/// Such as `(NP-SBJ`.
fn opens_node(token: &str) -> bool {
    let label = token.trim_start_matches('(').split('(').next().unwrap_or_default();
    token.starts_with('(')
        && label.starts_with(|letter: char| letter.is_ascii_uppercase())
        && !label.contains(|letter: char| letter.is_lowercase() || letter == ')')
}

fn opens_element(token: &str) -> bool {
    token.strip_prefix('<').is_some_and(|name| {
        name.starts_with(|letter: char| letter.is_ascii_alphabetic() || "/?!".contains(letter))
    })
}

/// A word's number, and then at least one column that is left empty with `_`.
fn is_conll_row(line: &str) -> bool {
    let mut columns = line.split('\t');
    columns.next().is_some_and(|number| number.parse::<u32>().is_ok())
        && columns.clone().count() + 1 >= MIN_CONLL_COLUMNS
        && columns.any(|column| column == "_")
}

/// Such as `dog/NN` or `dog_NN`.
fn has_tag(token: &str) -> bool {
    let is_tag = |tag: &str| {
        !tag.is_empty() && !tag.contains(char::is_lowercase) && !tag.starts_with(char::is_numeric)
    };
    token.rsplit_once(['/', '_']).is_some_and(|(word, tag)| !word.is_empty() && is_tag(tag))
}

/// Whether a mark or an ending is stuck to a word.
fn is_unsplit(token: &str) -> bool {
    if token.chars().all(char::is_alphanumeric) {
        return false;
    }
    let ends_in_word = |stem: &str| stem.trim_end_matches('.').ends_with(char::is_alphabetic);
    // An entity such as `&amp;` is one token.
    let has_closing = token.strip_suffix(CLOSING_MARKS).is_some_and(ends_in_word) && !token.contains('&');
    let has_opening =
        token.strip_prefix(OPENING_MARKS).is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    let plain = token.replace('’', "'").to_lowercase();
    has_closing
        || has_opening
        || (token.contains(WIDE_MARKS) && token.contains(char::is_alphabetic))
        || CLITICS
            .iter()
            .any(|clitic| plain.strip_suffix(clitic).is_some_and(|stem| stem.ends_with(char::is_alphabetic)))
}

/// Whether a sentence's last token holds both a word and the full stop.
fn has_stop(token: &str) -> bool {
    let is_word = |word: &str| word.chars().count() >= MIN_LETTERS_BEFORE_STOP && !word.contains('.');
    token.strip_suffix('.').is_some_and(|word| is_word(word) && word.ends_with(char::is_alphanumeric))
}
