//! Refuses input that is plainly not tokenised sentences, before any of it is parsed.

use mesh_grammar::Grammar;
use mesh_protocols::pack::Key;
use mesh_workload::TaskError;

use crate::tokens::{self, Form, Sign};

/// A file with fewer lines says too little alone, so all such files are judged together.
const MIN_LINES: u64 = 20;
/// Input is refused if one line in this many has a sign. Raw text has one in most lines.
const LINES_PER_SIGN: u64 = 4;
const MAX_SAMPLES: usize = 64;
const MAX_SAMPLE_BYTES: usize = 16 << 10;

/// What has been seen of some lines that are not blank.
#[derive(Default)]
pub struct Survey {
    lines: u64,
    one_word_lines: u64,
    signs: u64,
    /// The first lines that have a sign, each with its file and number.
    samples: Vec<(Key, u64, String)>,
    first: Option<(Key, u64, String)>,
}

impl Survey {
    pub fn add(&mut self, key: &Key, number: u64, line: &[u8]) {
        let line = String::from_utf8_lossy(&line[..line.len().min(MAX_SAMPLE_BYTES)]);
        let words = tokens::split(&line, tokens::is_space).take(2).count();
        if words == 0 {
            return;
        }
        let sample = || (key.clone(), number, line.trim().to_owned());
        (self.lines, self.one_word_lines) = (self.lines + 1, self.one_word_lines + u64::from(words == 1));
        self.first.get_or_insert_with(sample);
        if Sign::find(&line, |_| false).is_some() {
            self.signs += 1;
            self.samples.extend((self.samples.len() < MAX_SAMPLES).then(sample));
        }
    }

    pub fn is_short(&self) -> bool {
        self.lines < MIN_LINES
    }

    pub fn absorb(&mut self, other: Self) {
        self.lines += other.lines;
        self.one_word_lines += other.one_word_lines;
        self.signs += other.signs;
        self.samples.extend(other.samples.into_iter().take(MAX_SAMPLES - self.samples.len()));
        self.first = self.first.take().or(other.first);
    }

    /// The grammar is loaded only if its words could change the outcome.
    pub fn judge(self, grammar: impl FnOnce() -> Result<Grammar, TaskError>) -> Result<(), TaskError> {
        let refusal = |key: &Key, number, sign: Sign| {
            Err(TaskError::Job(format!("{key:?}, at line {number}, {}", sign.complaint())))
        };
        if self.signs > 0 && self.signs * LINES_PER_SIGN >= self.lines {
            let grammar = grammar()?;
            let mut confirmed = Vec::from_iter(self.samples.iter().filter_map(|(key, number, line)| {
                Some((key, number, Sign::find(line, |token| grammar.find_word(token).is_some())?))
            }));
            if self.signs * confirmed.len() as u64 * LINES_PER_SIGN >= self.lines * self.samples.len() as u64
            {
                let count = |form| confirmed.iter().filter(|(.., sign)| sign.form == form).count();
                let commonest =
                    (0..confirmed.len()).rev().max_by_key(|&index| count(confirmed[index].2.form));
                let (key, number, sign) = confirmed.swap_remove(commonest.unwrap_or(0));
                return refusal(key, *number, sign);
            }
        }
        match self.first {
            Some((key, number, token)) if self.lines >= MIN_LINES && self.one_word_lines == self.lines => {
                refusal(&key, number, Sign { form: Form::Words, token })
            }
            _ => Ok(()),
        }
    }
}
