//! A best derivation, and its Penn brackets.

use mesh_grammar::words::escape;
use mesh_grammar::{Grammar, score};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub symbol: u32,
    /// With none, it is the tag of the next word.
    pub children: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parse {
    pub score: i64,
    /// Each before its children.
    pub nodes: Vec<Node>,
}

impl Parse {
    /// The natural logarithm of its probability.
    pub fn nats(&self) -> f64 {
        score::nats(self.score)
    }

    /// Appends the tree, without substates or the nodes of binarisation.
    pub fn write_brackets(&self, grammar: &Grammar, tokens: &[&str], out: &mut Vec<u8>) {
        let (began, mut tokens) = (out.len(), tokens.iter());
        let mut write = |parts: &[&[u8]], is_spaced: bool| {
            // NLTK would read a backslash and the bracket after it as part of a word.
            let follows_backslash = parts == [b")"] && out.ends_with(b"\\");
            out.extend(((is_spaced || follows_backslash) && out.len() > began).then_some(b' '));
            parts.iter().for_each(|part| out.extend(*part));
        };
        // For each open node, the children to come and whether it is shown.
        let mut open: Vec<(u8, bool)> = Vec::new();
        for node in &self.nodes {
            let label = grammar.label_of(node.symbol);
            if !label.is_empty() {
                write(&[b"(", label], true);
            }
            if let Some(token) = (node.children == 0).then(|| tokens.next()).flatten() {
                write(&[escape(token).as_bytes()], true);
            }
            open.push((node.children, !label.is_empty()));
            while let Some((_, is_shown)) = open.pop_if(|(to_come, _)| *to_come == 0) {
                write(&[if is_shown { b")" } else { b"" }], false);
                open.last_mut().into_iter().for_each(|(to_come, _)| *to_come -= 1);
            }
        }
    }
}
