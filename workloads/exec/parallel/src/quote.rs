//! Writes an argument into a script so that it stays one piece of text, whatever quotes are open there.

use crate::Error;
use crate::error::excerpt;
use crate::shell::{CodeFinder, Lexer, Quote, Reader, Role, text};

/// How many shells deep a script is followed.
pub const MAX_NESTING: usize = 4;

/// A point in a script.
#[derive(Clone, PartialEq)]
pub struct Place {
    /// What is open for each shell that reads it, outermost first.
    pub quotes: Vec<Quote>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// The start of a script, where the argument is meant as the command.
    Command,
    /// The innermost quoting is a guess. A variable may be garbled there, but is not run.
    Variable(Quote),
    /// Another language's code, which only an argument without its punctuation may enter.
    Code,
    /// Only an argument that needs no quoting is safe.
    Unquotable,
}

impl Place {
    /// Just after `script`.
    pub fn after(script: &[u8]) -> Self {
        let (mut quotes, mut script) = (Vec::new(), script.to_vec());
        let kind = loop {
            if script.trim_ascii().is_empty() {
                break Kind::Command;
            }
            let lexer = Lexer::read(&script);
            let (reader, code) = reader_of_last(&lexer);
            let is_code = reader.is_some() || lexer.is_in_arithmetic();
            if lexer.is_pending || quotes.len() > MAX_NESTING || (is_code && !lexer.is_sure()) {
                break Kind::Unquotable;
            }
            if !lexer.is_sure() {
                break Kind::Variable(lexer.scope.quote);
            }
            quotes.push(lexer.scope.quote);
            match reader {
                _ if lexer.is_in_arithmetic() => break Kind::Code,
                Some(Reader::Other) if !code.is_empty() => break Kind::Code,
                Some(_) => script = code,
                None => break Kind::Text,
            }
        };
        Self { quotes, kind }
    }

    pub fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// `variables` gains the values that the script must set first, with [`settings`].
    pub fn write(&self, value: &[u8], out: &mut Vec<u8>, variables: &mut Vec<Vec<u8>>) -> Result<(), Error> {
        if is_plain(value) {
            out.extend(value);
            return Ok(());
        }
        let is_mild = |byte: &u8| is_plain(&[*byte]) || !byte.is_ascii() || b" ,:=%".contains(byte);
        let innermost = match self.kind {
            Kind::Text | Kind::Command => value.to_vec(),
            Kind::Code if value.iter().all(is_mild) => value.to_vec(),
            Kind::Variable(quote) => {
                variables.push(value.to_vec());
                let name = format!("mesh_arg{}", variables.len());
                // The second form is one word both bare and within double quotes.
                if quote == Quote::Single {
                    format!("'\"${name}\"'")
                } else {
                    format!("${{{name}+\"${name}\"}}")
                }
                .into()
            }
            Kind::Code | Kind::Unquotable => {
                return Err(Error::Input(format!(
                    "the argument {} could be taken for code where its placeholder is: give it as a word of its own, after the code",
                    excerpt(value)
                )));
            }
        };
        out.extend(self.quotes.iter().rev().fold(innermost, |value, &quote| escape(&value, quote)));
        Ok(())
    }
}

/// What runs the word that the script ends in, and the code so far.
fn reader_of_last(lexer: &Lexer) -> (Option<Reader>, Vec<u8>) {
    let arguments = lexer.scope.words.iter().filter(|word| word.role == Role::Argument);
    let words = Vec::from_iter(arguments.map(|word| text(&word.letters)));
    let mut last = lexer.scope.word.as_ref().map(|word| text(&word.letters)).unwrap_or_default();
    if lexer.scope.word.as_ref().is_some_and(|word| word.unknown_at.is_some()) && last.trim_ascii().is_empty()
    {
        // A variable's value comes first, so this is not the start of the code.
        last.insert(0, b'x');
    }
    let is_keyword =
        |word: &&Vec<u8>| matches!(&word[..], b"if" | b"then" | b"else" | b"do" | b"time" | b"{" | b"!");
    let command = &words[words.iter().take_while(is_keyword).count()..];
    if let Some((_, code)) = command.split_first().filter(|(program, _)| *program == b"eval") {
        return (Some(Reader::Shell), [code, &[last]].concat().join(&b' '));
    }
    let mut finder = CodeFinder::default();
    for word in &words {
        finder.take(word);
    }
    (finder.take(&last), last)
}

pub fn settings(variables: &[Vec<u8>]) -> Vec<u8> {
    let setting = |(value, number): (&Vec<u8>, usize)| {
        [format!("export mesh_arg{number}=").as_bytes(), &quoted(value), b"; "].concat()
    };
    variables.iter().zip(1..).flat_map(setting).collect()
}

fn is_plain(value: &[u8]) -> bool {
    !value.is_empty() && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-+./".contains(byte))
}

/// As one word, spelt as GNU parallel spells it.
pub fn quoted(value: &[u8]) -> Vec<u8> {
    if is_plain(value) {
        return value.to_vec();
    }
    let word = [b"'", &escape(value, Quote::Single)[..], b"'"].concat();
    let (start, end) =
        (if value.starts_with(b"'") { 2 } else { 0 }, if value.ends_with(b"'") { 2 } else { 0 });
    word[start..word.len() - end].to_vec()
}

pub fn escape(value: &[u8], open: Quote) -> Vec<u8> {
    let mut out = Vec::with_capacity(value.len() + 2);
    for &byte in value {
        match open {
            Quote::None => break,
            Quote::Single if byte == b'\'' => out.extend(br#"'"'"'"#),
            Quote::Double if b"$`\"\\".contains(&byte) => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    if open == Quote::None { quoted(value) } else { out }
}
