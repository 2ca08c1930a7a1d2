//! Penn brackets, on one line or several.

use mesh_grammar::text::{numbered_lines, quoted};

/// Trees are walked by recursion.
const MAX_DEPTH: usize = 1000;
pub(crate) const EMPTY_ELEMENT: &str = "-NONE-";
pub(crate) const ROOT: &str = "ROOT";
/// What treebanks call the top node.
pub(crate) const TOP_LABELS: [&str; 4] = ["", ROOT, "TOP", "S1"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree<'a> {
    /// Empty for a word that has no tag.
    pub label: &'a str,
    pub body: Body<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Word(&'a str),
    Children(Vec<Tree<'a>>),
}

/// Gives `visit` each tree, or what is wrong with it, and the line on which it starts. Lines between trees are skipped.
pub fn read_trees<'a>(text: &'a str, mut visit: impl FnMut(usize, Result<Tree<'a>, String>)) {
    // If the brackets do not balance, only the margin can tell where the next tree starts.
    let count = |bracket| text.bytes().filter(|&byte| byte == bracket).count();
    let (trusts_brackets, mut reader, mut first_line) = (count(b'(') == count(b')'), Reader::default(), 0);
    let unclosed = || Err("the tree lacks a closing bracket".into());
    for (number, line) in numbered_lines(text) {
        if reader.depth > 0 && !trusts_brackets && line.starts_with('(') {
            visit(first_line, unclosed());
            reader = Reader::default();
        }
        if reader.depth == 0 && !line.trim_ascii_start().starts_with('(') {
            continue;
        }
        let mut ended = None;
        for token in tokens(line) {
            if reader.depth == 0 {
                if token != "(" {
                    let fault =
                        || Err(format!("{} follows the tree's end: check its brackets", quoted(token)));
                    ended = ended.map(|_| fault());
                    break;
                }
                ended.take().into_iter().for_each(|tree| visit(first_line, tree));
                first_line = number;
            }
            ended = reader.take(token);
        }
        ended.into_iter().for_each(|tree| visit(first_line, tree));
    }
    if reader.depth > 0 {
        visit(first_line, unclosed());
    }
}

fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let runs = line.split_ascii_whitespace().flat_map(|run| run.split_inclusive(['(', ')']));
    let parts = runs.flat_map(|run| {
        let (word, bracket) = run.split_at(run.trim_end_matches(['(', ')']).len());
        [word, bracket]
    });
    parts.filter(|token| !token.is_empty())
}

#[derive(Default)]
struct Reader<'a> {
    depth: usize,
    /// Without the nodes beyond the limit.
    open: Vec<(&'a str, Vec<Tree<'a>>)>,
    is_too_deep: bool,
    awaits_label: bool,
}

impl<'a> Reader<'a> {
    /// Returns the tree, if the token ends it.
    fn take(&mut self, token: &'a str) -> Option<Result<Tree<'a>, String>> {
        let is_label = std::mem::replace(&mut self.awaits_label, token == "(");
        self.depth = self.depth + usize::from(token == "(") - usize::from(token == ")");
        self.is_too_deep |= self.depth > MAX_DEPTH;
        match token {
            _ if self.is_too_deep && self.depth == 0 => {
                *self = Self::default();
                return Some(Err(format!("the tree is nested more deeply than the limit of {MAX_DEPTH}")));
            }
            _ if self.is_too_deep => {}
            "(" => self.open.push(("", Vec::new())),
            ")" => {
                let (label, children) = self.open.pop()?;
                let tree = match children[..] {
                    [Tree { label: "", body: Body::Word(word) }] => Tree { label, body: Body::Word(word) },
                    _ => Tree { label, body: Body::Children(children) },
                };
                let Some((_, siblings)) = self.open.last_mut() else { return Some(Ok(tree)) };
                siblings.push(tree);
            }
            _ if is_label => self.open.last_mut()?.0 = token,
            _ => self.open.last_mut()?.1.push(Tree { label: "", body: Body::Word(token) }),
        }
        None
    }
}

/// Without function tags and indexes: `NP-SBJ-1` is `NP`, but `-LRB-` stays.
pub(crate) fn category(label: &str) -> &str {
    label.split(['-', '=', '|']).next().filter(|bare| !bare.is_empty()).unwrap_or(label)
}

impl Tree<'_> {
    /// Without empty elements, function tags and any node over a lone one of its own label, and under a `ROOT`. It is
    /// `None` if no word is left.
    pub fn normalised(mut self) -> Option<Self> {
        while let Body::Children(children) = &mut self.body
            && TOP_LABELS.contains(&self.label)
        {
            match children[..] {
                [Tree { label, body: Body::Children(_) }] if TOP_LABELS.contains(&label) => {
                    self = children.pop()?
                }
                _ => return Self { label: ROOT, ..self }.stripped(),
            }
        }
        Self { label: ROOT, body: Body::Children(vec![self]) }.stripped()
    }

    fn stripped(self) -> Option<Self> {
        let Body::Children(children) = self.body else {
            return (self.label != EMPTY_ELEMENT).then_some(self);
        };
        let (label, mut children) =
            (category(self.label), Vec::from_iter(children.into_iter().filter_map(Self::stripped)));
        match &children[..] {
            [] => None,
            [Tree { label: below, body: Body::Children(_) }] if *below == label => children.pop(),
            _ => Some(Self { label, body: Body::Children(children) }),
        }
    }
}
