//! From a treebank to a grammar, and on to scores.

use std::path::PathBuf;

use mesh_treebank::evalb::{Summary, score};

use crate::support::*;

const TREES: [&str; 3] = [
    "(ROOT (S (NP (DT the) (JJ old) (JJ grey) (NN dog)) (VP (VBZ barks)) (. .)))",
    "(ROOT (S (NP (DT a) (NN cat)) (VP (VBZ sees) (NP (DT the) (NN dog))) (. .)))",
    "(ROOT (S (VP (VB run))))",
];

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").unwrap()).join("parse").join(name)
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(data(name)).unwrap()
}

fn against(gold: &str, outcome: &Outcome) -> Summary {
    let gold = String::from_utf8(read(gold)).unwrap();
    score(("gold", &gold), ("test", &outcome.files["trees.mrg"]), |_, _| {}).unwrap().all.summary()
}

#[test]
fn a_trained_grammar_parses_its_own_sentences_and_ones_with_new_words() {
    let grammar = train(&[], &[("trees", TREES.join("\n").as_bytes())]).save();
    let text = "the old grey dog barks .\na cat sees the dog .\nrun\nthe grey old hound yelps .";
    let new = "(ROOT (S (NP (DT the) (JJ grey) (JJ old) (NN hound)) (VP (VBZ yelps)) (. .)))";
    assert_eq!(
        parse(&grammar.path().join("grammar"), &[], text).lines("trees.mrg"),
        [&TREES[..], &[new]].concat()
    );
}

#[test]
fn markovisation_decides_what_a_state_remembers() {
    let states = |flags| {
        let outcome = train(flags, &[("trees", TREES[0].as_bytes())]);
        let named = outcome
            .lines("grammar.states")
            .into_iter()
            .filter_map(|line| line.strip_prefix("@NP_")?.split_once('\t'));
        Vec::from_iter(named.map(|(_, state)| state.to_owned()))
    };
    assert_eq!(states(&[]), ["@NP^S<DT", "@NP^S<JJ"]);
    assert_eq!(states(&["--vertical", "1", "--horizontal", "0"]), ["@NP"]);
    assert_eq!(states(&["--vertical", "3", "--horizontal", "2"]), ["@NP^S^ROOT<DT", "@NP^S^ROOT<DT<JJ"]);
}

#[test]
fn the_grammar_does_not_depend_on_the_files_and_bad_trees_are_listed() {
    let (names, whole) =
        (Vec::from_iter((0..300).map(|number| format!("{number:03}"))), TREES.join("\n") + "\n");
    let mut files = Vec::from_iter(
        names.iter().zip(TREES.iter().cycle()).map(|(name, tree)| (name.as_str(), tree.as_bytes())),
    );
    files.extend([("readme", &b"No trees here."[..]), ("untagged", b"\n(S (NP the dog))")]);
    let (apart, together) = (train(&[], &files), train(&[], &[("all", whole.repeat(100).as_bytes())]));
    assert!(
        ["grammar.rules", "grammar.lexicon"].iter().all(|&file| apart.files[file] == together.files[file])
    );
    let [readme, untagged] = &apart.errors()[..] else { panic!("{apart:?}") };
    assert!(
        readme.starts_with("readme the file has no trees")
            && untagged == "untagged:2 the word \"the\" has no tag"
    );
    let failure = train(&[], &files[300..]).finish.failure.unwrap();
    assert!(failure.starts_with("there are no trees to train on; readme"), "{failure}");
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn a_raw_treebank_gives_the_grammar_of_the_clean_one() {
    let [raw, clean] =
        ["craft.test.raw.mrg.gz", "craft.test.mrg"].map(|name| train(&[], &[("in", &read(name))]));
    assert!(raw == clean && raw.finish.tallies["trees"] == 2326);
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn a_grammar_trained_on_craft_parses_its_test_set() {
    let grammar = train(&[], &[("in", &read("craft.train.mrg.gz"))]).save();
    let outcome = parse(grammar.path(), &[], read("craft.test.txt"));
    let found = against("craft.test.mrg", &outcome);
    assert!(!outcome.files["errors.jsonl"].contains("--tokenised"), "{:?}", outcome.errors());
    assert!(outcome.finish.tallies["trees"] * 100 >= 99 * 2326 && found.f1 >= 70.0, "{found:?}");
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn pruning_loses_under_half_a_point() {
    let f1 = |flags| {
        against("craft.bench200.mrg", &parse(&data("latent/craft-sm5"), flags, read("craft.bench200.txt"))).f1
    };
    let (exact, pruned) = (f1(&[]), f1(&["--prune"]));
    assert!(exact > 75.0 && pruned > exact - 0.5, "{exact} and {pruned}");
}
