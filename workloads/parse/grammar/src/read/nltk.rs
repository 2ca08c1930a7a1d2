//! NLTK's text form of a PCFG. Long rules become binary ones through hidden symbols, which rules with the same first
//! children share.

use std::collections::{BTreeMap, HashMap};

use super::{LineError, probability};
use crate::text::{numbered_lines, quoted};
use crate::{RuleSet, SymbolName};

/// How far from one NLTK lets the probabilities of a left side add up to.
const SUM_TOLERANCE: f64 = 0.01;
const EXAMPLE: &str = "`NP -> Det N [0.6] | 'it' [0.4]`";

enum Child<'a> {
    Symbol(&'a str),
    Word(&'a str),
}

struct Reader<'a> {
    rules: &'a mut RuleSet,
    start: Option<(usize, u32)>,
    prefixes: HashMap<[u32; 2], u32>,
    /// The sum of each left side's probabilities.
    sums: BTreeMap<u32, f64>,
}

pub fn read(text: &str, rules: &mut RuleSet) -> Result<(), LineError> {
    let mut reader = Reader { rules, start: None, prefixes: HashMap::new(), sums: BTreeMap::new() };
    let (mut statement, mut first_line) = (String::new(), 0);
    for (number, line) in numbered_lines(text).chain([(0, "")]) {
        let line = line.trim();
        if statement.is_empty() && (line.is_empty() || line.starts_with('#')) {
            continue;
        } else if statement.is_empty() {
            first_line = number;
        }
        statement += line.trim_end_matches('\\');
        statement += " ";
        if !line.ends_with('\\') {
            reader.read(first_line, statement.trim()).map_err(|cause| (first_line, cause))?;
            statement.clear();
        }
    }
    reader.finish()
}

impl Reader<'_> {
    fn read(&mut self, line: usize, statement: &str) -> Result<(), String> {
        if let Some(start) = statement.strip_prefix('%').and_then(|rest| rest.trim().strip_prefix("start")) {
            self.start = Some((line, self.symbol(start.trim())?));
            return Ok(());
        }
        if statement.starts_with('|') {
            return Err("a rule goes on from the line before: end that line with `\\`".into());
        }
        let sides = statement.split_once("->").filter(|(left, _)| left.split_whitespace().count() == 1);
        let (left, mut rest) =
            sides.ok_or_else(|| format!("{} is no rule: write one as {EXAMPLE}", quoted(statement)))?;
        let parent = self.symbol(left.trim())?;
        self.start.get_or_insert((line, parent));
        loop {
            let (children, chance) = take_alternative(&mut rest)?;
            *self.sums.entry(parent).or_default() += chance.unwrap_or(0.0);
            chance.map(|chance| self.add(parent, &children, chance)).transpose()?;
            rest = match rest.trim_start() {
                end if end.is_empty() || end.starts_with('#') => return Ok(()),
                more => more
                    .strip_prefix('|')
                    .ok_or_else(|| format!("a `|` is missing before {}", quoted(more)))?,
            };
        }
    }

    fn add(&mut self, parent: u32, children: &[Child<'_>], chance: f64) -> Result<(), String> {
        if let [Child::Word(word)] = children {
            self.rules.lexicon.push(((*word).into(), parent, chance));
            return Ok(());
        }
        let symbols = children.iter().map(|child| match child {
            Child::Symbol(label) => self.symbol(label),
            Child::Word(word) => self.tag_for(word),
        });
        match symbols.collect::<Result<Vec<_>, _>>()?[..] {
            [] => return Err("a rule has no children: rewrite the grammar without empty rules".into()),
            [child] => self.rules.unary.push(([parent, child], chance)),
            [first, ref middle @ .., last] => {
                let prefix = middle.iter().try_fold(first, |prefix, &next| self.joined([prefix, next]))?;
                self.rules.binary.push(([parent, prefix, last], chance));
            }
        }
        Ok(())
    }

    fn symbol(&mut self, label: &str) -> Result<u32, String> {
        self.rules.number(SymbolName { label: label.into(), is_hidden: false, substate: 0 })
    }

    fn tag_for(&mut self, word: &str) -> Result<u32, String> {
        let (known, label) = (self.rules.symbols.len(), format!("'{word}"));
        let tag = self.rules.number(SymbolName { label, is_hidden: true, substate: 0 })?;
        self.rules.lexicon.extend((tag as usize == known).then(|| (word.into(), tag, 1.0)));
        Ok(tag)
    }

    fn joined(&mut self, children: [u32; 2]) -> Result<u32, String> {
        if let Some(&known) = self.prefixes.get(&children) {
            return Ok(known);
        }
        let label = format!("@{}", self.prefixes.len());
        let joined = self.rules.number(SymbolName { label, is_hidden: true, substate: 0 })?;
        self.prefixes.insert(children, joined);
        self.rules.binary.push(([joined, children[0], children[1]], 1.0));
        Ok(joined)
    }

    fn finish(self) -> Result<(), LineError> {
        let (line, start) = self.start.ok_or((1, format!("there are no rules: write one as {EXAMPLE}")))?;
        let label = |symbol: u32| quoted(&self.rules.symbols[symbol as usize].label);
        if !self.sums.contains_key(&start) {
            return Err((line, format!("the start symbol {} has no rule: add one", label(start))));
        }
        let mut shown = (0..).zip(&self.rules.symbols).filter(|(_, name)| !name.is_hidden);
        let undefined = shown.find(|(symbol, _)| !self.sums.contains_key(symbol)).map(|(symbol, _)| {
            format!("the grammar has no rule for {}; if that is a word, put it in quotes", label(symbol))
        });
        let uneven =
            self.sums.iter().find(|(_, sum)| (*sum - 1.0).abs() > SUM_TOLERANCE).map(|(&symbol, sum)| {
                format!(
                    "the rules for {} add up to {sum:.3}, not 1; they are used as they are",
                    label(symbol)
                )
            });
        self.rules.remarks.extend(undefined.into_iter().chain(uneven));
        self.rules.start = start;
        Ok(())
    }
}

/// Takes children up to and including their probability.
fn take_alternative<'a>(rest: &mut &'a str) -> Result<(Vec<Child<'a>>, Option<f64>), String> {
    let mut children = Vec::new();
    loop {
        let text = rest.trim_start();
        let mut enclosed = |end: char| {
            let parts = text[1..]
                .split_once(end)
                .ok_or_else(|| format!("{} lacks its closing {end}", quoted(text)))?;
            *rest = parts.1;
            Ok::<_, String>(parts.0)
        };
        match text.chars().next() {
            None | Some('|') => return Err(format!("a rule lacks its probability: write it as {EXAMPLE}")),
            Some('[') => return Ok((children, probability(enclosed(']')?)?)),
            Some(quote @ ('\'' | '"')) => children.push(Child::Word(enclosed(quote)?)),
            Some(_) => {
                let end = text.find(|next: char| next.is_whitespace() || "[|".contains(next));
                let (label, after) = text.split_at(end.unwrap_or(text.len()));
                children.push(Child::Symbol(label));
                *rest = after;
            }
        }
    }
}
