//! Puts a record's name in the place of `{}` and its kin, so that it never becomes code.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use mesh_protocols::pack::Key;

const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// These take code after an option, and have no one way to refer to a variable.
const INTERPRETERS: [&str; 10] =
    ["csh", "fish", "julia", "lua", "node", "perl", "php", "python", "ruby", "Rscript"];

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Whole,
    NoExtension,
    Name,
    Stem,
    Parent,
    Number,
}

const SLOTS: [(&str, Slot); 6] = [
    ("{}", Slot::Whole),
    ("{.}", Slot::NoExtension),
    ("{/}", Slot::Name),
    ("{/.}", Slot::Stem),
    ("{//}", Slot::Parent),
    ("{#}", Slot::Number),
];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Argument,
    Script,
    SingleQuotes,
    Code,
}

enum Piece {
    Byte(u8),
    Slot(Slot, Place),
}

pub struct Template(Vec<Vec<Piece>>);

pub struct Name<'a> {
    pub text: &'a [u8],
    pub is_file: bool,
    /// Its place in the job, from 1.
    pub number: u64,
}

impl Template {
    pub fn new(words: &[Key], replace: Option<&Key>) -> Self {
        let slots: Vec<_> = match replace.map(Key::as_bytes).filter(|text| !text.is_empty()) {
            Some(text) => vec![(text, Slot::Whole)],
            None => SLOTS.iter().map(|(text, slot)| (text.as_bytes(), *slot)).collect(),
        };
        Self(
            words
                .iter()
                .zip(places(words))
                .map(|(word, place)| parse(word.as_bytes(), place, &slots))
                .collect(),
        )
    }

    pub fn names_record(&self) -> bool {
        self.slots().any(|slot| slot != Slot::Number)
    }

    pub fn names_number(&self) -> bool {
        self.slots().any(|slot| slot == Slot::Number)
    }

    /// An error is the record's failure.
    pub fn fill(&self, name: &Name<'_>) -> Result<Vec<OsString>, String> {
        self.0.iter().map(|pieces| fill_word(pieces, name).map(OsString::from_vec)).collect()
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.0
            .iter()
            .flatten()
            .filter_map(|piece| if let Piece::Slot(slot, _) = piece { Some(*slot) } else { None })
    }
}

/// The first whole word, of the command or a script in it, that GNU parallel would replace and this would not.
pub fn foreign_placeholder(words: &[Key]) -> Option<String> {
    const SUFFIXES: [&str; 5] = ["", ".", "/", "/.", "//"];
    const NAMED: [&str; 13] =
        ["%", "##", "0#", "0%", "..", "...", "/..", "/...", "+/", "+.", "+..", "+...", "uniq"];
    let is_foreign = |word: &&str| {
        // Perl code has spaces in it, so its start is a word.
        let is_perl = word.strip_prefix('{').is_some_and(|rest| without_position(rest).starts_with('='));
        let inner = word.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let is_positional =
            |inner: &str| without_position(inner) != inner && SUFFIXES.contains(&without_position(inner));
        is_perl || inner.is_some_and(|inner| NAMED.contains(&inner) || is_positional(inner))
    };
    words.iter().zip(places(words)).find_map(|(word, place)| {
        let parts_words =
            |letter: char| place == Place::Script && (letter.is_whitespace() || ";|&<>".contains(letter));
        let is_quote = |letter: char| place == Place::Script && letter == '"';
        word.to_string()
            .split(parts_words)
            .map(|word| word.trim_matches(is_quote))
            .find(is_foreign)
            .map(Into::into)
    })
}

/// What follows the number of an input source, such as the `2` of `{2.}` or the `-1` of `{-1}`.
fn without_position(text: &str) -> &str {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let rest = unsigned.trim_start_matches(|letter: char| letter.is_ascii_digit());
    if rest == unsigned { text } else { rest }
}

/// A script gets a value through a variable that is set at its start, where the quoting is certain.
fn fill_word(pieces: &[Piece], name: &Name<'_>) -> Result<Vec<u8>, String> {
    let (mut variables, mut word) = (BTreeMap::new(), Vec::new());
    for piece in pieces {
        let (slot, place) = match *piece {
            Piece::Byte(byte) => {
                word.push(byte);
                continue;
            }
            Piece::Slot(slot, place) => (slot, place),
        };
        let value = name.value(slot);
        if place == Place::Argument || is_inert(&value) {
            word.extend(value);
            continue;
        }
        let variable = format!("mesh_arg{}", slot as u8);
        word.extend(
            match place {
                // This form is one word both bare and within double quotes.
                Place::Script => format!("${{{variable}+\"${variable}\"}}"),
                Place::SingleQuotes => format!("'\"${variable}\"'"),
                _ => {
                    return Err(
                        "its name could be taken for code: give {} as an argument after the code".into()
                    );
                }
            }
            .bytes(),
        );
        variables
            .insert(variable, value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]));
    }
    let settings =
        variables.iter().flat_map(|(variable, value)| [variable.as_bytes(), b"='", value, b"'; "].concat());
    Ok(settings.chain(word).collect())
}

fn is_inert(value: &[u8]) -> bool {
    !value.is_empty() && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(byte))
}

impl Name<'_> {
    fn value(&self, slot: Slot) -> Vec<u8> {
        let text = self.text;
        let name_at = text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let dot = text[name_at..].iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0);
        let stem_end = dot.map_or(text.len(), |dot| name_at + dot);
        let value = match slot {
            Slot::Whole => text,
            Slot::NoExtension => &text[..stem_end],
            Slot::Name => &text[name_at..],
            Slot::Stem => &text[name_at..stem_end],
            Slot::Parent if name_at == 0 => b".",
            Slot::Parent => &text[..(name_at - 1).max(1)],
            Slot::Number => return self.number.to_string().into(),
        };
        // A file's name must not be taken for an option.
        if self.is_file && value.starts_with(b"-") { [b"./", value].concat() } else { value.to_vec() }
    }
}

/// Finds the scripts among the words, as in `timeout 5 bash -ec SCRIPT`.
fn places(words: &[Key]) -> Vec<Place> {
    let (mut reader, mut takes_code, mut takes_value) = (None, false, false);
    let place = |word: &Key| {
        let word = String::from_utf8_lossy(word.as_bytes());
        if let Some(option) = word.strip_prefix('-').filter(|option| !option.contains(char::is_whitespace)) {
            // These are awk's.
            takes_value = takes_code && reader == Some(Place::Code) && ["v", "F", "f"].contains(&option);
            takes_code &= !(takes_value && option == "f");
            takes_code |= match reader {
                Some(Place::Script) => !option.starts_with('-') && option.contains('c'),
                Some(_) => {
                    option == "-eval" || (!option.starts_with('-') && option.ends_with(['c', 'e', 'E', 'r']))
                }
                None => false,
            };
            return Place::Argument;
        }
        if std::mem::take(&mut takes_value) {
            return Place::Argument;
        }
        if std::mem::take(&mut takes_code) {
            return reader.take().unwrap_or(Place::Argument);
        }
        let program = word
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(|letter: char| !letter.is_alphabetic());
        if SHELLS.contains(&program) {
            reader = Some(Place::Script);
        } else if ["awk", "gawk", "mawk"].contains(&program) {
            (reader, takes_code) = (Some(Place::Code), true);
        } else if INTERPRETERS.contains(&program) {
            reader = Some(Place::Code);
        } else if word.contains(['.', '/']) {
            // A script's file. The options after it are its own.
            reader = None;
        }
        Place::Argument
    };
    words.iter().map(place).collect()
}

fn parse(word: &[u8], place: Place, slots: &[(&[u8], Slot)]) -> Vec<Piece> {
    let (mut pieces, mut quotes, mut at) =
        (Vec::new(), Quotes { word_starts: vec![0], ..Quotes::default() }, 0);
    while let Some(&byte) = word.get(at) {
        // `${#}` is the shell's own, and a backslash is its way to say that braces are meant.
        let is_shells = place == Place::Script && (quotes.is_escaped || word[..at].ends_with(b"$"));
        match slots.iter().find(|(text, _)| word[at..].starts_with(text)).filter(|_| !is_shells) {
            Some((text, slot)) => {
                pieces.push(Piece::Slot(
                    *slot,
                    if place == Place::Script { quotes.place(&word[..at]) } else { place },
                ));
                at += text.len();
            }
            None => {
                quotes.take(byte, &word[..at]);
                pieces.push(Piece::Byte(byte));
                at += 1;
            }
        }
    }
    pieces
}

/// Follows a script's quoting. A mistake here garbles a word, but never runs it: values come by variable.
#[derive(Default)]
struct Quotes {
    /// Quotes, parentheses and a comment's `#`.
    open: Vec<u8>,
    is_escaped: bool,
    /// Where the current command's words start.
    word_starts: Vec<usize>,
}

impl Quotes {
    /// Of a placeholder that follows `script`. The script may hand code to another reader, or have a literal here-document.
    fn place(&self, script: &[u8]) -> Place {
        let bounds: Vec<_> = self.word_starts.iter().copied().chain([script.len()]).collect();
        let words: Vec<_> =
            bounds.windows(2).map(|word| Key::new(script[word[0]..word[1]].trim_ascii().to_vec())).collect();
        let is_literal = |at: usize| {
            matches!(script[at + 2..].iter().find(|byte| !b" -".contains(byte)), Some(b'\'' | b'"' | b'\\'))
        };
        let has_document = (0..script.len())
            .any(|at| script[at..].starts_with(b"<<") && !script[..at].ends_with(b"<") && is_literal(at));
        match self.open.last() {
            _ if places(&words).last() != Some(&Place::Argument)
                || (has_document && script.contains(&b'\n')) =>
            {
                Place::Code
            }
            Some(b'\'') => Place::SingleQuotes,
            _ => Place::Script,
        }
    }

    fn take(&mut self, byte: u8, script: &[u8]) {
        let (before, is_bare) =
            (script.last().copied(), !self.is_escaped && matches!(self.open.last(), None | Some(b'(')));
        if (is_bare && b";|&(\n".contains(&byte))
            || (byte == b'(' && before == Some(b'$') && self.open.last() == Some(&b'"'))
        {
            self.word_starts = vec![script.len() + 1];
        } else if is_bare && byte.is_ascii_whitespace() {
            // Several spaces make no empty word.
            self.word_starts.pop_if(|start| *start == script.len());
            self.word_starts.push(script.len() + 1);
        }
        match (self.open.last().copied(), byte) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (Some(b'\''), b'\'') | (Some(b'"'), b'"') | (Some(b'('), b')') | (Some(b'#'), b'\n') => {
                self.open.truncate(self.open.len() - 1)
            }
            (Some(b'\'' | b'#'), _) => {}
            (_, b'\\') => self.is_escaped = true,
            (Some(b'"'), b'(') if before == Some(b'$') => self.open.push(byte),
            (Some(b'"'), _) => {}
            (_, b'\'' | b'"' | b'(') => self.open.push(byte),
            (_, b'#') if before.is_none_or(|before| before.is_ascii_whitespace()) => self.open.push(byte),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn fill(words: &[&str], text: &str) -> Result<Vec<OsString>, String> {
        let words: Vec<Key> = words.iter().copied().map(Key::from).collect();
        Template::new(&words, None).fill(&Name { text: text.as_bytes(), is_file: true, number: 7 })
    }

    #[test]
    fn placeholders_mean_what_they_do_in_gnu_parallel() {
        for (name, expected) in [
            ("a.b/c d.tar.gz", "a.b/c d.tar.gz|a.b/c d.tar|c d.tar.gz|c d.tar|a.b|7"),
            ("a.b/c", "a.b/c|a.b/c|c|c|a.b|7"),
            (".rc", ".rc|.rc|.rc|.rc|.|7"),
            ("-n.x", "./-n.x|./-n|./-n.x|./-n|.|7"),
            ("{.}", "{.}|{|{.}|{|.|7"),
        ] {
            assert_eq!(fill(&["echo", "{}|{.}|{/}|{/.}|{//}|{#}"], name).unwrap()[1], expected);
        }
    }

    #[test]
    fn gnu_parallels_other_placeholders_are_found_as_whole_words() {
        let found =
            |words: &[&str]| foreign_placeholder(&Vec::from_iter(words.iter().copied().map(Key::from)));
        for word in ["{1}", "{-1}", "{2.}", "{12/.}", "{1//}", "{%}", "{..}", "{+/}", "{=s/a/b/=}", "{1=uq=}"]
        {
            assert_eq!(found(&["echo", word]).as_deref(), Some(word));
            assert_eq!(found(&["sh", "-c", &format!("cat {{}} >{word}; true")]).as_deref(), Some(word));
        }
        assert_eq!(found(&["sh", "-c", "echo \"{1}\""]).as_deref(), Some("{1}"));
        for word in ["{}", "{.}", "{#}", "a{1}", "{1,2}", "{1..3}", "{-}", "{print}", "${1}", "a {1} b"] {
            assert_eq!(found(&["grep", word]), None, "{word}");
        }
    }

    #[test]
    fn a_name_is_kept_out_of_other_code() {
        assert!(fill(&["/usr/bin/python3.11", "-uc", "open('{}')"], "a'b").is_err());
        for script in [
            "python3 -c 'print(\"{}\")'",
            "cd . && bash  -c \"echo {}\"",
            "x=$(perl -e {})",
            "awk -F : '{ print \"{}\" }'",
            "cat <<'E'\n{}\nE",
        ] {
            assert!(fill(&["sh", "-c", script], "a'b").is_err(), "{script}");
        }
        for script in [
            "python3 -c 'print(1)' {}",
            "awk -v name={} '{ print }' {}",
            "awk -f run {}",
            "sh run; wc -c {}",
            "python3 run.py -c {}",
        ] {
            assert!(fill(&["sh", "-c", script], "a'b").is_ok(), "{script}");
        }
        assert_eq!(fill(&["perl", "-ne", "{}"], "a.txt").unwrap()[2], "a.txt");
        assert_eq!(fill(&["python3", "-c", "pass", "{}"], "a'b").unwrap()[3], "a'b");
        assert_eq!(fill(&["sh", "run.sh", "-c", "{}"], "a'b").unwrap()[3], "a'b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_shell_sees_any_name_as_one_word(name in "[a$`'\"\\\\ \n*;(){}#~&|]{1,12}") {
            let script = "# it's\nprintf '[%s]' {} \"{}\" '{}' x{}x \"it's {}\" \"$(printf '%s.' '{}')\" ${#}";
            for shell in [&["sh", "-c"][..], &["env", "-i", "bash", "-euo", "pipefail", "-c"]] {
                let words = fill(&[shell, &[script]].concat(), &name).unwrap();
                let output = std::process::Command::new(&words[0]).args(&words[1..]).output().unwrap();
                let expected = format!("[{name}][{name}][{name}][x{name}x][it's {name}][{name}.][0]");
                prop_assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
            }
        }
    }
}
