//! A grammar as its files state it, with at most two children to a rule.

use std::collections::HashMap;

use crate::stored::MAX_SYMBOLS;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymbolName {
    pub label: String,
    /// Trees leave it out.
    pub is_hidden: bool,
    pub substate: u32,
}

/// Symbols are numbered as they are met. Each rule ends in its probability, which is above zero.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    pub symbols: Vec<SymbolName>,
    pub start: u32,
    /// The parent, and then its children.
    pub binary: Vec<([u32; 3], f64)>,
    pub unary: Vec<([u32; 2], f64)>,
    pub lexicon: Vec<(String, u32, f64)>,
    /// What is odd but usable, for the user.
    pub remarks: Vec<String>,
    numbers: HashMap<SymbolName, u32>,
}

impl RuleSet {
    pub fn number(&mut self, name: SymbolName) -> Result<u32, String> {
        if let Some(number) = self.find(&name) {
            return Ok(number);
        } else if self.symbols.len() == MAX_SYMBOLS {
            return Err(format!("the grammar has more than the limit of {MAX_SYMBOLS} symbols"));
        }
        let number = self.symbols.len() as u32;
        self.numbers.insert(name.clone(), number);
        self.symbols.push(name);
        Ok(number)
    }

    pub fn find(&self, name: &SymbolName) -> Option<u32> {
        self.numbers.get(name).copied()
    }
}
