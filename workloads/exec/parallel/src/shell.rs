//! Splits a script into commands and words as bash would, without running or expanding anything.
//!
//! It takes any bytes. A script that is cut short tells what quoting is open at its end.

const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// These take code after an option.
const INTERPRETERS: [&str; 10] =
    ["csh", "fish", "julia", "lua", "node", "perl", "php", "python", "ruby", "Rscript"];

#[derive(Clone, Copy, PartialEq)]
pub struct Letter {
    pub byte: u8,
    /// Outside quotes, where it may be part of a glob.
    pub is_bare: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Argument,
    /// A redirection's file, whose contents count.
    Opened,
    Truncated,
    Appended,
    /// A here-string, or the mark that ends a here-document.
    Text,
}

#[derive(Clone, Default)]
pub struct Word {
    pub letters: Vec<Letter>,
    /// Where the first variable or substitution is. Its value is not known here.
    pub unknown_at: Option<usize>,
    pub role: Role,
}

pub enum Step {
    Command(Vec<Word>),
    /// A subshell starts.
    Enter,
    Leave,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Quote {
    #[default]
    None,
    Single,
    Double,
}

/// The whole script, or what is within parentheses or backticks.
#[derive(Default)]
pub struct Scope {
    pub words: Vec<Word>,
    pub word: Option<Word>,
    pub quote: Quote,
    /// Of the next word.
    role: Role,
    closer: Option<u8>,
    is_arithmetic: bool,
}

#[derive(Default)]
pub struct Lexer {
    steps: Vec<Step>,
    outer: Vec<Scope>,
    pub scope: Scope,
    /// Whether there has been anything but words and quotes.
    pub has_syntax: bool,
    /// Whether there has been syntax, such as a here-document, past which the quoting is a guess.
    is_lost: bool,
    /// Whether the last byte is a `\` or a `$` that would act on the next.
    pub is_pending: bool,
}

/// What runs a word as code.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Shell,
    Other,
}

pub fn text(letters: &[Letter]) -> Vec<u8> {
    letters.iter().map(|letter| letter.byte).collect()
}

impl Lexer {
    pub fn read(script: &[u8]) -> Self {
        let (mut lexer, mut at) = (Self::default(), 0);
        while at < script.len() {
            at += lexer.take(&script[at..]);
        }
        lexer
    }

    pub fn depth(&self) -> usize {
        self.outer.len()
    }

    /// Whether `scope.quote` is surely all that acts on what comes next.
    pub fn is_sure(&self) -> bool {
        !self.is_lost && self.scopes().all(|scope| scope.closer != Some(b'`'))
    }

    pub fn is_in_arithmetic(&self) -> bool {
        self.scopes().any(|scope| scope.is_arithmetic)
    }

    pub fn finish(mut self) -> Vec<Step> {
        while !self.outer.is_empty() {
            self.leave();
        }
        self.end_command();
        self.steps
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.outer.iter().chain([&self.scope])
    }

    /// Each of these says how many bytes it took.
    fn take(&mut self, rest: &[u8]) -> usize {
        match (self.scope.quote, rest) {
            (Quote::Single, [b'\'', ..]) | (Quote::Double, [b'"', ..]) => self.scope.quote = Quote::None,
            (Quote::Single, _) => self.push(rest[0], false),
            (_, [b'\\' | b'$']) => (self.is_pending, self.has_syntax) = (true, true),
            (_, [b'\\', b'\n', ..]) => return 2,
            (quote, [b'\\', byte, ..]) if quote == Quote::None || b"$`\"\\".contains(byte) => {
                self.push(*byte, false);
                return 2;
            }
            (_, [b'$', ..]) => return self.take_expansion(rest),
            (Quote::None, [b'`', ..]) if self.scope.closer == Some(b'`') => self.leave(),
            (_, [b'`', ..]) => {
                self.mark_unknown();
                self.enter(b'`', false);
            }
            (Quote::Double, _) => self.push(rest[0], false),
            (Quote::None, _) => return self.take_bare(rest),
        }
        1
    }

    fn take_bare(&mut self, rest: &[u8]) -> usize {
        match rest {
            [quote @ (b'\'' | b'"'), ..] => {
                self.scope.word.get_or_insert_default();
                self.scope.quote = if *quote == b'"' { Quote::Double } else { Quote::Single };
            }
            [b' ' | b'\t', ..] => self.end_word(),
            [b'#', ..] if self.scope.word.is_none() => {
                let end = rest.iter().position(|&byte| byte == b'\n');
                (self.has_syntax, self.is_lost) = (true, self.is_lost || end.is_none());
                return end.unwrap_or(rest.len());
            }
            [b'<' | b'>', b'(', ..] => {
                self.mark_unknown();
                self.enter(b')', false);
                return 2;
            }
            [b'<', b'<', b'<', ..] => return self.redirect(Role::Text, 3),
            [b'<', b'<', ..] => {
                self.is_lost = true;
                return self.redirect(Role::Text, 2);
            }
            [b'&', b'>', b'>', ..] => return self.redirect(Role::Appended, 3),
            [b'>', b'>', ..] => return self.redirect(Role::Appended, 2),
            [b'<', b'>', ..] => return self.redirect(Role::Opened, 2),
            [b'>', b'|' | b'&', ..] | [b'&', b'>', ..] => return self.redirect(Role::Truncated, 2),
            [b'>', ..] => return self.redirect(Role::Truncated, 1),
            [b'<', ..] => return self.redirect(Role::Opened, 1),
            [b'(', ..] => self.enter(b')', rest.starts_with(b"((")),
            [b')', ..] if self.scope.closer == Some(b')') => self.leave(),
            [b';' | b'&' | b'|' | b'\n' | b')', ..] => {
                self.has_syntax = true;
                self.end_command();
            }
            _ => self.push(rest[0], true),
        }
        1
    }

    fn take_expansion(&mut self, rest: &[u8]) -> usize {
        self.has_syntax = true;
        if let Some(here) =
            ["$PWD/", "${PWD}/", "$(pwd)/"].iter().find(|here| rest.starts_with(here.as_bytes()))
        {
            self.push(b'.', false);
            return here.len() - 1;
        }
        self.mark_unknown();
        match rest {
            [_, b'(', ..] => {
                self.enter(b')', rest.starts_with(b"$(("));
                return 2;
            }
            [_, b'{', inner @ ..] => {
                self.is_lost |= inner.iter().find(|byte| b"}'\"`$\\( #".contains(byte)) != Some(&b'}');
            }
            [_, b'[', ..] => self.scope.is_arithmetic = true,
            [_, b'\'', ..] if self.scope.quote == Quote::None => self.is_lost = true,
            [_, b'$', ..] => return 2,
            _ => {}
        }
        1
    }

    fn push(&mut self, byte: u8, is_bare: bool) {
        self.scope.word.get_or_insert_default().letters.push(Letter { byte, is_bare });
    }

    fn mark_unknown(&mut self) {
        let word = self.scope.word.get_or_insert_default();
        word.unknown_at.get_or_insert(word.letters.len());
    }

    fn redirect(&mut self, role: Role, length: usize) -> usize {
        // The 2 of `2>` is no word.
        self.scope
            .word
            .take_if(|word| matches!(word.letters[..], [Letter { byte: b'0'..=b'9', is_bare: true }]));
        self.end_word();
        (self.scope.role, self.has_syntax) = (role, true);
        length
    }

    fn end_word(&mut self) {
        if let Some(word) = self.scope.word.take() {
            // Its patterns end with parentheses that close nothing.
            self.is_lost |= !self.outer.is_empty() && text(&word.letters) == b"case";
            self.scope.words.push(Word { role: std::mem::take(&mut self.scope.role), ..word });
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        if !self.scope.words.is_empty() {
            self.steps.push(Step::Command(std::mem::take(&mut self.scope.words)));
        }
    }

    fn enter(&mut self, closer: u8, is_arithmetic: bool) {
        let inner = Scope { closer: Some(closer), is_arithmetic, ..Scope::default() };
        self.outer.push(std::mem::replace(&mut self.scope, inner));
        self.steps.push(Step::Enter);
        self.has_syntax = true;
    }

    fn leave(&mut self) {
        self.end_command();
        self.scope = self.outer.pop().unwrap_or_default();
        self.steps.push(Step::Leave);
    }
}

/// Finds the code among a command's words, as in `timeout 5 bash -ec SCRIPT`.
#[derive(Default)]
pub struct CodeFinder {
    reader: Option<Reader>,
    takes_code: bool,
    takes_value: bool,
}

impl CodeFinder {
    /// Takes the next word, and says what runs it.
    pub fn take(&mut self, word: &[u8]) -> Option<Reader> {
        if let Some(option) = word.strip_prefix(b"-").filter(|option| !option.contains(&b' ')) {
            // These are awk's.
            self.takes_value =
                self.takes_code && self.reader == Some(Reader::Other) && matches!(option, b"v" | b"F" | b"f");
            self.takes_code &= !(self.takes_value && option == b"f");
            self.takes_code |= match self.reader {
                Some(_) if option.starts_with(b"-") => option == b"-eval",
                Some(Reader::Shell) => option.contains(&b'c'),
                Some(Reader::Other) => option.last().is_some_and(|last| b"ceEr".contains(last)),
                None => false,
            };
            return None;
        }
        if std::mem::take(&mut self.takes_value) {
            return None;
        }
        if std::mem::take(&mut self.takes_code) {
            return self.reader.take();
        }
        let name = String::from_utf8_lossy(word.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let program = name.trim_end_matches(|letter: char| !letter.is_alphabetic());
        if SHELLS.contains(&program) {
            self.reader = Some(Reader::Shell);
        } else if ["awk", "gawk", "mawk"].contains(&program) {
            (self.reader, self.takes_code) = (Some(Reader::Other), true);
        } else if INTERPRETERS.contains(&program) {
            self.reader = Some(Reader::Other);
        } else if word.iter().any(|byte| b"./".contains(byte)) {
            // A script's file. The options after it are its own.
            self.reader = None;
        }
        None
    }
}
