//! The Berkeley Parser's text export, and Puck's, which lacks the arrows.

use std::collections::HashMap;

use super::{LineError, probability};
use crate::text::{numbered_lines, quoted};
use crate::{RuleSet, SymbolName};

const START_LABELS: [&str; 2] = ["ROOT", "TOP"];

fn name(label: &str, substate: u32) -> SymbolName {
    SymbolName { label: label.into(), is_hidden: label.len() > 1 && label.starts_with('@'), substate }
}

fn for_lines<'a>(
    text: &'a str,
    mut read: impl FnMut(&'a str) -> Result<(), String>,
) -> Result<(), LineError> {
    let mut filled = numbered_lines(text).filter(|(_, line)| !line.trim_ascii().is_empty());
    filled.try_for_each(|(number, line)| read(line.trim_ascii()).map_err(|cause| (number, cause)))
}

pub fn read_rules(text: &str, has_arrows: bool, rules: &mut RuleSet) -> Result<(), LineError> {
    let (mut known, mut fields) = (HashMap::new(), Vec::new());
    for_lines(text, |line| {
        fields.clear();
        fields.extend(line.split_ascii_whitespace().take(6));
        let has_arrow = fields.get(1) == Some(&"->");
        if has_arrow {
            fields.remove(1);
        }
        let (3..=4, true, Some(last)) = (fields.len(), has_arrow || !has_arrows, fields.pop()) else {
            let arrow = if has_arrows { " ->" } else { "" };
            return Err(format!("{} is no rule: write one as `S_0{arrow} NP_1 VP_0 0.25`", quoted(line)));
        };
        let mut symbols = [0; 3];
        for (symbol, &field) in symbols.iter_mut().zip(&fields) {
            *symbol = match known.get(field) {
                Some(&number) => number,
                None => *known.entry(field).or_insert(rules.number(symbol_name(field)?)?),
            };
        }
        match (probability(last)?, fields.len()) {
            (None, _) => {}
            (Some(chance), 2) => rules.unary.push(([symbols[0], symbols[1]], chance)),
            (Some(chance), _) => rules.binary.push((symbols, chance)),
        }
        Ok(())
    })
}

fn symbol_name(field: &str) -> Result<SymbolName, String> {
    let parts = field.rsplit_once('_').filter(|(label, _)| !label.is_empty());
    let found = parts.and_then(|(label, substate)| Some(name(label, substate.parse().ok()?)));
    found.ok_or_else(|| format!("{} lacks its substate: write a symbol as NP_0", quoted(field)))
}

pub fn read_lexicon(text: &str, rules: &mut RuleSet) -> Result<(), LineError> {
    for_lines(text, |line| {
        let parts = line.strip_suffix(']').and_then(|line| line.rsplit_once('['));
        let parts =
            parts.map(|(head, chances)| (Vec::from_iter(head.split_ascii_whitespace().take(3)), chances));
        let Some(([tag, word], chances)) = parts.as_ref().map(|(head, chances)| (&head[..], chances)) else {
            return Err(format!("{} is no entry: write one as `NN word [0.01, 0.002]`", quoted(line)));
        };
        for (substate, chance) in (0..).zip(chances.split(',')) {
            if let Some(chance) = probability(chance)? {
                let symbol = rules.number(name(tag, substate))?;
                rules.lexicon.push(((*word).into(), symbol, chance));
            }
        }
        Ok(())
    })
}

pub fn find_start(rules: &RuleSet) -> Option<u32> {
    START_LABELS.into_iter().find_map(|label| rules.find(&name(label, 0)))
}
