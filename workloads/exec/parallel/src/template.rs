//! The command as it was typed, ready to be filled with arguments.

use crate::Error;
use crate::placeholder::{Part, Placeholder, Placeholders, name_at_start};
use crate::quote::{Place, escape, quoted, settings};
use crate::shell::{Lexer, Quote};

/// With `-q`, this parts the words until each is quoted. No argument holds it.
const WORD_BREAK: u8 = 0;
const WORD_ENDS: &[u8] = b" \t\n\0;|&()";
const WORD_ENDS_AND_QUOTES: &[u8] = b" \t\n\0;|&()'\"`\\${}#<>";

enum Piece {
    Byte(u8),
    Slot(Placeholder, Place),
}

/// A run of pieces, which `-X` and `-N` may repeat for each argument.
struct Span {
    end: usize,
    repeats: bool,
}

pub struct Template {
    pieces: Vec<Piece>,
    spans: Vec<Span>,
    quotes_words: bool,
}

#[derive(Default)]
struct Filling {
    script: Vec<u8>,
    variables: Vec<Vec<u8>>,
}

impl Template {
    pub fn new(
        words: &[&[u8]],
        placeholders: &Placeholders<'_>,
        quotes_words: bool,
        repeats: bool,
    ) -> Result<Self, Error> {
        let between = if quotes_words { WORD_BREAK } else { b' ' };
        let text = words.join(&between);
        let (mut template, mut at) = (Self { pieces: Vec::new(), spans: Vec::new(), quotes_words }, 0);
        while let Some(&byte) = text.get(at) {
            let (rest, is_variable) = (&text[at..], text[..at].ends_with(b"$"));
            if let Some((placeholder, length)) =
                placeholders.at_start(rest).filter(|_| !(is_variable && placeholders.is_inexact(rest)))
            {
                template.push_slot(placeholder);
                at += length;
                continue;
            }
            if let Some(name) = name_at_start(rest).filter(|_| !is_variable) {
                template.check_unknown(name, placeholders.columns)?;
            }
            template.pieces.push(Piece::Byte(byte));
            at += 1;
        }
        if template.slot_count() == 0 {
            template.pieces.extend((!text.is_empty()).then_some(Piece::Byte(between)));
            template.push_slot(Placeholder::All(Part::Whole));
        }
        let end = template.pieces.len();
        template.spans = if repeats { template.cut(0, end, WORD_ENDS) } else { vec![Span { end, repeats }] };
        Ok(template)
    }

    pub fn slot_count(&self) -> usize {
        self.pieces.iter().filter(|piece| matches!(piece, Piece::Slot(..))).count()
    }

    fn push_slot(&mut self, placeholder: Placeholder) {
        let mut place = Place::after(&self.sample(self.pieces.len()));
        if self.quotes_words && !place.quotes.is_empty() {
            place.quotes.remove(0);
        }
        self.pieces.push(Piece::Slot(placeholder, place));
    }

    /// The script up to a piece, with a plain name for each placeholder.
    fn sample(&self, end: usize) -> Vec<u8> {
        let byte = |piece: &Piece| if let Piece::Byte(byte) = piece { *byte } else { b'x' };
        let text = Vec::from_iter(self.pieces[..end].iter().map(byte));
        if !self.quotes_words {
            return text;
        }
        let words = text
            .split(|&byte| byte == WORD_BREAK)
            .map(|word| [b"'", &escape(word, Quote::Single)[..]].concat());
        Vec::from_iter(words).join(&b"' "[..])
    }

    /// Within quotes, `{name}` may be awk's. Outside them, it can only be a column that is missing.
    fn check_unknown(&self, name: &[u8], columns: &[Vec<u8>]) -> Result<(), Error> {
        if columns.is_empty() || Lexer::read(&self.sample(self.pieces.len())).scope.quote != Quote::None {
            return Ok(());
        }
        let (name, columns) = (
            String::from_utf8_lossy(name),
            Vec::from_iter(columns.iter().map(|column| String::from_utf8_lossy(column))),
        );
        Err(Error::Input(format!(
            "the header has no column {name:?}, only {columns:?}: correct the name, or check --colsep"
        )))
    }

    /// Into words. One that opens or closes a quote is cut further, since repeating it would undo the quoting.
    fn cut(&self, mut start: usize, end: usize, ends: &[u8]) -> Vec<Span> {
        let is_end = |piece: &Piece| matches!(piece, Piece::Byte(byte) if ends.contains(byte));
        let state = |at| {
            let script = [&self.sample(at)[..], b"x"].concat();
            (Lexer::read(&script).depth(), Lexer::read(&self.sample(at)).is_pending, Place::after(&script))
        };
        let mut spans = Vec::new();
        for word in self.pieces[start..end].chunk_by(|one, next| !is_end(one) && !is_end(next)) {
            let end = start + word.len();
            let has_all = word.iter().any(|piece| matches!(piece, Piece::Slot(Placeholder::All(_), _)));
            let repeats = has_all && state(start) == state(end);
            if has_all && !repeats && ends == WORD_ENDS {
                spans.extend(self.cut(start, end, WORD_ENDS_AND_QUOTES));
            } else {
                spans.push(Span { end, repeats });
            }
            start = end;
        }
        spans
    }

    pub fn fill(&self, arguments: &[Vec<u8>], number: u64) -> Result<Vec<u8>, Error> {
        let (mut out, mut start) =
            (Filling { script: Vec::with_capacity(self.pieces.len() + 32), ..Filling::default() }, 0);
        for span in &self.spans {
            let pieces = &self.pieces[std::mem::replace(&mut start, span.end)..span.end];
            if !span.repeats {
                self.fill_pieces(pieces, arguments, arguments, number, &mut out)?;
                continue;
            }
            let place = pieces
                .iter()
                .find_map(|piece| if let Piece::Slot(_, place) = piece { Some(place) } else { None });
            for (index, argument) in arguments.chunks(1).enumerate() {
                out.script.extend(place.filter(|_| index > 0).map(|place| self.between(place)));
                self.fill_pieces(pieces, argument, arguments, number, &mut out)?;
            }
        }
        if self.quotes_words {
            out.script = Vec::from_iter(out.script.split(|&byte| byte == WORD_BREAK).map(quoted)).join(&b' ');
        }
        Ok(if out.variables.is_empty() {
            out.script
        } else {
            [settings(&out.variables), out.script].concat()
        })
    }

    /// `{}` stands for `these`, and `{1}` counts among `all`.
    fn fill_pieces(
        &self,
        pieces: &[Piece],
        these: &[Vec<u8>],
        all: &[Vec<u8>],
        number: u64,
        out: &mut Filling,
    ) -> Result<(), Error> {
        for piece in pieces {
            let (values, part, place) = match piece {
                Piece::Byte(byte) => {
                    out.script.push(*byte);
                    continue;
                }
                Piece::Slot(Placeholder::Number, _) => {
                    out.script.extend(number.to_string().bytes());
                    continue;
                }
                Piece::Slot(Placeholder::All(part), place) => (these, part, place),
                Piece::Slot(Placeholder::One(position, part), place) => {
                    let index = if *position > 0 {
                        Some(position.unsigned_abs() - 1)
                    } else {
                        all.len().checked_add_signed(*position)
                    };
                    (index.and_then(|index| all.get(index..=index)).unwrap_or_default(), part, place)
                }
            };
            for (index, value) in values.iter().enumerate() {
                out.script.extend((index > 0).then(|| self.between(place)));
                place.write(part.of(value), &mut out.script, &mut out.variables)?;
            }
        }
        Ok(())
    }

    fn between(&self, place: &Place) -> u8 {
        if self.quotes_words && place.quotes.is_empty() && place.is_text() { WORD_BREAK } else { b' ' }
    }
}
