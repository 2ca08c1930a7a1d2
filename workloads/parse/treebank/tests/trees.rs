//! Reading trees, and scoring them.

use mesh_treebank::evalb::{Summary, score};
use mesh_treebank::{Tree, read_trees};

const CLEAN: &str = "(ROOT (S (NP (PRP It)) (VP (VBZ runs) (NP (-LRB- -LRB-) (NN x))) (. .)))";

fn read(text: &str) -> Vec<(usize, Result<Option<Tree<'_>>, String>)> {
    let mut trees = Vec::new();
    read_trees(text, |line, tree| trees.push((line, tree.map(Tree::normalised))));
    trees
}

fn summary(gold: &str, test: &str) -> Summary {
    score(("gold", gold), ("test", test), |_, _| {}).unwrap().all.summary()
}

#[test]
fn a_raw_tree_is_the_clean_one() {
    let raw = "*x* A heading (of sorts) *x*\r\n( (S-TPC=2 (NP-SBJ-1 (PRP It) )\r\n\t(VP (VBZ runs)\r\n (NP (-NONE- *T*-1))
        (NP (NP (-LRB- -LRB-)(NN x)) (SBAR (-NONE- 0) (S (-NONE- *)))))\n(. .)) )";
    assert_eq!(read(raw), [(2, read(CLEAN)[0].1.clone())]);
    for top in [CLEAN.replace("ROOT", "TOP"), CLEAN[6..CLEAN.len() - 1].into(), format!("({CLEAN})")] {
        assert_eq!(read(&top), read(CLEAN));
    }
}

#[test]
fn a_bad_tree_costs_only_itself() {
    let deep = format!("{}x{}", "(A ".repeat(100_000), ")".repeat(100_000));
    for (bad, said) in
        [("(S (NP (NN x)", "lacks a closing"), ("(S (NN x)))", "follows the tree's end"), (&deep, "nested")]
    {
        let text = format!("{CLEAN}\n{bad}\n{CLEAN}");
        let [first, (2, Err(cause)), (3, last)] = &read(&text)[..] else { panic!("{said}") };
        assert!(cause.contains(said) && first.1 == *last && last.is_ok(), "{cause}");
    }
}

#[test]
fn brackets_are_scored_without_punctuation_traces_or_the_top() {
    let gold = "( (S (NP-SBJ (DT a) (NN b)) (VP (VB c) (PRT (RP d)) (NP (-NONE- *)) (NP (NN e))) (. .)))";
    let test = "(ROOT (S (DT a) (NP (NN b) (NN c)) (ADVP (RP d)) (NP (NN e) (. .))))";
    let found = summary(gold, test);
    assert_eq!([found.recall, found.precision, found.tagging_accuracy], [60.0, 75.0, 80.0]);
    assert_eq!([found.average_crossing, found.complete_match, summary(gold, gold).f1], [1.0, 0.0, 100.0]);
}

#[test]
fn sentences_without_a_parse_or_with_other_words_are_counted_apart() {
    let found = summary(&[CLEAN; 3].join("\n"), &[CLEAN, "(())", &CLEAN.replace("runs", "ran")].join("\n"));
    assert_eq!((found.valid, found.skipped, found.errors, found.f1), (1, 1, 1, 100.0));
    let uneven = score(("gold", CLEAN), ("test", &CLEAN.repeat(2)), |_, _| {});
    assert!(uneven.unwrap_err().starts_with("gold has 1 trees, but test has 2"));
}
