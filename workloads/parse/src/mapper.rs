//! Parses one task's lines.

use mesh_cky::{Parse, Parser};
use mesh_grammar::Grammar;
use mesh_grammar::text::quoted;
use mesh_protocols::job::Task;
use mesh_protocols::{Blob, DataError, codec};
use mesh_workload::records::Fragment;
use mesh_workload::{Host, Mapper, TaskError};
use serde_json::json;

use crate::flags::Params;
use crate::plan::{Piece, Pieces, UNREADABLE};
use crate::tokens::{self, Sign};

const TREES_FILE: &str = "trees.mrg";
const SCORES_FILE: &str = "scores.txt";
const INPUTS_FILE: &str = "inputs.jsonl";
/// As the Berkeley Parser writes it, and evalb skips it.
const NO_TREE: &[u8] = b"(())";

pub struct ParseMapper {
    pub grammar: Grammar,
    pub parser: Parser,
    pub max_words: usize,
    pub params: Params,
}

struct Line<'a> {
    piece: &'a Piece,
    number: u64,
    tokens: Result<Vec<&'a str>, String>,
}

impl Mapper for ParseMapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let Pieces(pieces) = codec::decode(&task.payload)?;
        let (unreadable, pieces): (Vec<_>, Vec<_>) =
            pieces.into_iter().partition(|piece| piece.first_line == UNREADABLE);
        let texts = pieces.iter().map(|piece| piece.record.read(host)).collect::<Result<Vec<_>, _>>()?;
        let (mut fragment, mut lines, mut sentences) = (Fragment::default(), Vec::new(), Vec::new());
        [TREES_FILE, SCORES_FILE, INPUTS_FILE].into_iter().for_each(|file| fragment.append(file.into(), &[]));
        for (piece, text) in pieces.iter().zip(&texts) {
            let text = text.get(piece.bytes.start as usize..piece.bytes.end as usize).unwrap_or_default();
            let mut number = piece.first_line.saturating_sub(1);
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                let (tokens, words) = match self.read(line) {
                    Ok((tokens, words)) => (Ok(tokens), words),
                    Err(cause) => (Err(cause), Vec::new()),
                };
                number = number.saturating_add(1);
                lines.push(Line { piece, number, tokens });
                sentences.push(words);
            }
            if piece.ends_file {
                fragment.append_line(INPUTS_FILE, &json!({"key": piece.record.key, "lines": number}));
            }
        }
        let parses = self.parser.parse(&sentences).map_err(TaskError::gpu)?;
        lines.iter().zip(parses).for_each(|(line, parse)| self.write(line, parse, &mut fragment));
        for Piece { record, .. } in unreadable {
            match record.read(host) {
                Err(DataError::Invalid(cause)) => fragment.fail(&record.key, &cause),
                Err(error) => return Err(error.into()),
                Ok(_) => {
                    fragment.fail(&record.key, "it could not be read when the job began: submit it again")
                }
            }
        }
        Ok(fragment.store(host)?)
    }
}

impl ParseMapper {
    /// The tokens, and their entries in the lexicon.
    fn read<'a>(&self, line: &'a [u8]) -> Result<(Vec<&'a str>, Vec<u32>), String> {
        let text = str::from_utf8(line).map_err(|_| "the line is not UTF-8 text: save the file as that")?;
        let text = mesh_bom::strip_all(text).trim_ascii();
        if text.contains('\r') {
            return Err(
                "the line has a carriage return within it: save the file with LF or CRLF line ends".into()
            );
        }
        let split = || tokens::split(text, self.params.is_space());
        let count = split().count();
        if count > self.max_words {
            return Err(format!(
                "it has {count} words, and --max-words is {}: raise that, or split it",
                self.max_words
            ));
        }
        let is_word = |token: &str| self.grammar.find_word(token).is_some();
        if let Some(sign) = self.params.checks_tokens.then(|| Sign::find(text, is_word)).flatten() {
            return Err(format!("the line {}", sign.complaint()));
        }
        let tokens = Vec::from_iter(split());
        let look_up = |(position, token): (usize, &&str)| {
            let lacking =
                || format!("the grammar has neither the word {} nor a signature for it", quoted(token));
            self.grammar.look_up(token, position == 0).ok_or_else(lacking)
        };
        let words = tokens.iter().enumerate().map(look_up).collect::<Result<_, _>>()?;
        Ok((tokens, words))
    }

    fn write(&self, line: &Line<'_>, parse: Option<Parse>, fragment: &mut Fragment) {
        let (mut tree, score) = (Vec::new(), parse.as_ref().map_or(f64::NEG_INFINITY, Parse::nats));
        match (&line.tokens, parse) {
            (Ok(tokens), _) if tokens.is_empty() => {}
            (Ok(tokens), Some(parse)) => {
                parse.write_brackets(&self.grammar, tokens, &mut tree);
                fragment.tally("trees", 1);
                fragment.tally("words", tokens.len() as u64);
            }
            (tokens, _) => {
                let cause = tokens.as_ref().err().map_or("the grammar has no parse for it", String::as_str);
                fragment.fail(&line.piece.record.key.wrapped("", &format!(":{}", line.number)), cause);
                tree.extend(NO_TREE);
            }
        }
        tree.push(b'\n');
        fragment.append(TREES_FILE.into(), &tree);
        fragment.append(SCORES_FILE.into(), format!("{score:.4}\n").as_bytes());
    }
}
