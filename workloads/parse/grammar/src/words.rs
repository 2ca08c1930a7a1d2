//! From a token to an entry of the lexicon. Unknown words get the Berkeley Parser's signatures.

use std::borrow::Cow;

use crate::Grammar;

/// How every signature begins.
pub const UNKNOWN: &str = "UNK";
const SUFFIXES: [&str; 9] = ["ed", "ing", "ion", "er", "est", "ly", "ity", "y", "al"];

/// With round brackets as a treebank writes them.
pub fn escape(token: &str) -> Cow<'_, str> {
    if token.contains(['(', ')']) {
        token.replace('(', "-LRB-").replace(')', "-RRB-").into()
    } else {
        token.into()
    }
}

pub fn signature(word: &str, is_first: bool, is_known: impl Fn(&str) -> bool) -> String {
    let capitals = word.chars().filter(|letter| letter.is_alphabetic() && !letter.is_lowercase()).count();
    let (has_digit, has_dash) = (word.chars().any(is_digit), word.contains('-'));
    let (initial, lowered) = (word.chars().next().unwrap_or(' '), word.to_lowercase());
    // A title-case letter is not upper case, but has a lower-case form.
    let starts_capital = initial.is_uppercase() || initial.to_lowercase().ne([initial]);
    let case = match starts_capital {
        true if is_first && capitals == 1 && is_known(&lowered) => "-INITC-KNOWNLC",
        true if is_first && capitals == 1 => "-INITC",
        true => "-CAPS",
        false if !initial.is_alphabetic() && capitals > 0 => "-CAPS",
        false if word.chars().any(char::is_lowercase) => "-LC",
        false => "",
    };
    let length = word.chars().count();
    let suffix = match lowered.strip_suffix('s') {
        Some(stem) if length >= 3 => (!stem.ends_with(['s', 'i', 'u'])).then_some("s"),
        _ if length < 5 || has_dash || (has_digit && capitals > 0) => None,
        _ => SUFFIXES.into_iter().find(|suffix| lowered.ends_with(suffix)),
    };
    let parts = [has_digit.then_some("NUM"), has_dash.then_some("DASH"), suffix];
    parts.into_iter().flatten().fold(format!("{UNKNOWN}{case}"), |whole, part| whole + "-" + part)
}

/// Decimal digits, without the superscripts, subscripts and fractions that are numeric too.
fn is_digit(letter: char) -> bool {
    letter.is_numeric() && !matches!(letter, '\u{b2}'..='\u{be}' | '\u{2070}'..='\u{32bf}')
}

/// The signature, and then each that is left as its last parts are dropped.
pub fn and_shorter(signature: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(signature), |longer| Some(longer.rsplit_once('-')?.0))
}

impl Grammar {
    pub fn find_word(&self, word: &str) -> Option<u32> {
        let (mut low, mut high) = (0, self.words.count());
        while low < high {
            let middle = low.midpoint(high);
            match self.words.list(middle).cmp(word.as_bytes()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle as u32),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }

    /// The entry for a token as it is, or escaped, or else for its longest signature that has one.
    pub fn look_up(&self, token: &str, is_first: bool) -> Option<u32> {
        let escaped = escape(token);
        self.find_word(token).or_else(|| self.find_word(&escaped)).or_else(|| {
            let signature = signature(&escaped, is_first, |word| self.find_word(word).is_some());
            and_shorter(&signature).find_map(|signature| self.find_word(signature))
        })
    }
}
