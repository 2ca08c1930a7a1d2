//! Puts a record's name in the place of `{}` and its kin, so that it never becomes code.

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

pub struct Filled {
    pub words: Vec<OsString>,
    /// The values that a shell's script refers to.
    pub env: Vec<(OsString, OsString)>,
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
    pub fn fill(&self, name: &Name<'_>) -> Result<Filled, String> {
        let mut filled = Filled { words: Vec::new(), env: Vec::new() };
        for pieces in &self.0 {
            let mut word = Vec::new();
            for piece in pieces {
                let (slot, place) = match *piece {
                    Piece::Byte(byte) => {
                        word.push(byte);
                        continue;
                    }
                    Piece::Slot(slot, place) => (slot, place),
                };
                let value = name.value(slot);
                let variable = || format!("MESH_ARG{}", slot as u8);
                match place {
                    _ if place == Place::Argument || is_inert(&value) => {
                        word.extend(value);
                        continue;
                    }
                    // This form is one word both bare and within double quotes.
                    Place::Script => word.extend(format!("${{{0}+\"${0}\"}}", variable()).bytes()),
                    Place::SingleQuotes => word.extend(format!("'\"${}\"'", variable()).bytes()),
                    _ => {
                        return Err(
                            "its name could be taken for code: give {} as an argument after the code".into(),
                        );
                    }
                }
                filled.env.push((variable().into(), OsString::from_vec(value)));
            }
            filled.words.push(OsString::from_vec(word));
        }
        Ok(filled)
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.0
            .iter()
            .flatten()
            .filter_map(|piece| if let Piece::Slot(slot, _) = piece { Some(*slot) } else { None })
    }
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
    let (mut reader, mut takes_code) = (None, false);
    let place = |word: &Key| {
        let word = String::from_utf8_lossy(word.as_bytes());
        if let Some(option) = word.strip_prefix('-').filter(|option| !option.contains(char::is_whitespace)) {
            takes_code |= match reader {
                Some(Place::Script) => !option.starts_with('-') && option.contains('c'),
                Some(_) => {
                    option == "-eval" || (!option.starts_with('-') && option.ends_with(['c', 'e', 'E', 'r']))
                }
                None => false,
            };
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
    let (mut pieces, mut quotes, mut at) = (Vec::new(), Quotes::default(), 0);
    while let Some(&byte) = word.get(at) {
        // `${#}` is the shell's own, and a backslash is its way to say that braces are meant.
        let is_shells = place == Place::Script && (quotes.is_escaped || word[..at].ends_with(b"$"));
        match slots.iter().find(|(text, _)| word[at..].starts_with(text)).filter(|_| !is_shells) {
            Some((text, slot)) => {
                let is_quoted = place == Place::Script && quotes.open.last() == Some(&b'\'');
                pieces.push(Piece::Slot(*slot, if is_quoted { Place::SingleQuotes } else { place }));
                at += text.len();
            }
            None => {
                quotes.take(byte, word[..at].last().copied());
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
}

impl Quotes {
    fn take(&mut self, byte: u8, before: Option<u8>) {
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

    fn fill(words: &[&str], text: &str) -> Result<Filled, String> {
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
            assert_eq!(fill(&["echo", "{}|{.}|{/}|{/.}|{//}|{#}"], name).unwrap().words[1], expected);
        }
    }

    #[test]
    fn a_name_is_kept_out_of_other_code() {
        assert!(fill(&["/usr/bin/python3.11", "-uc", "open('{}')"], "a'b").is_err());
        assert_eq!(fill(&["perl", "-ne", "{}"], "a.txt").unwrap().words[2], "a.txt");
        assert_eq!(fill(&["python3", "-c", "pass", "{}"], "a'b").unwrap().words[3], "a'b");
        assert_eq!(fill(&["sh", "run.sh", "-c", "{}"], "a'b").unwrap().words[3], "a'b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_shell_sees_any_name_as_one_word(name in "[a$`'\"\\\\ \n*;(){}#~&|]{1,12}") {
            let script = "# it's\nprintf '[%s]' {} \"{}\" '{}' x{}x \"it's {}\" \"$(printf '%s.' '{}')\" ${#}";
            for shell in [&["sh", "-c"][..], &["env", "bash", "-euo", "pipefail", "-c"]] {
                let Filled { words, env } = fill(&[shell, &[script]].concat(), &name).unwrap();
                let output = std::process::Command::new(&words[0]).args(&words[1..]).envs(env).output().unwrap();
                let expected = format!("[{name}][{name}][{name}][x{name}x][it's {name}][{name}.][0]");
                prop_assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
            }
        }
    }
}
