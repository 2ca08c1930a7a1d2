//! Each line of the result belongs to the same line of the input.

use mesh_workload::Device;
use tempfile::NamedTempFile;

use crate::support::*;

const GRAMMAR: &str = "S -> NP VP [0.5] | VP [0.25] | NP 'and' NP VP [0.25]
NP -> N [0.5] | NP NP [0.5]
VP -> V [0.5] | V NP [0.5]
N -> 'dogs' [0.5] | 'UNK-LC' [0.25] | '(' [0.25]
V -> 'bark' [1.0]";
const DOGS_BARK: &str = "(S (NP (N dogs)) (VP (V bark)))";

pub fn grammar(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_line_that_gives_no_tree_keeps_its_place() {
    let text = b"dogs bark\n\n \t\ndogs\nbark dogs dogs dogs dogs\nbark \xff\nf(x) and ( bark\nbark\rbark\ndogs bark";
    let outcome = parse(grammar(GRAMMAR).path(), &["--max-words", "4"], text);
    let escaped = "(S (NP (N f-LRB-x-RRB-)) and (NP (N -LRB-)) (VP (V bark)))";
    assert_eq!(
        outcome.lines("trees.mrg"),
        [DOGS_BARK, "", "", "(())", "(())", "(())", escaped, "(())", DOGS_BARK]
    );
    let scores = ["-2.7726", "-inf", "-inf", "-inf", "-inf", "-inf", "-6.2383", "-inf", "-2.7726"];
    assert_eq!(outcome.lines("scores.txt"), scores);
    let causes = [
        "in:4 the grammar has no parse",
        "in:5 it has 5 words",
        "in:6 the line is not UTF-8",
        "in:8 the line has a carriage",
    ];
    assert!(
        outcome.errors().iter().zip(causes).all(|(error, cause)| error.starts_with(cause)),
        "{outcome:?}"
    );
    assert_eq!((outcome.finish.failed_records, outcome.finish.tallies["trees"]), (4, 3));
}

#[test]
fn line_ends_a_mark_and_spaces_change_nothing() {
    let (grammar, clean) = (grammar(GRAMMAR), "dogs bark\n\nbark dogs\n");
    for saved in
        [clean.replace('\n', "\r\n"), format!("\u{feff} {}", clean.trim_end()), clean.replace(' ', "  \t")]
    {
        assert_eq!(parse(grammar.path(), &[], saved), parse(grammar.path(), &[], clean));
    }
}

#[test]
fn lines_keep_their_order_across_files_chunks_and_tasks() {
    let line = |number: usize| match number % 5 {
        0 => "\n".into(),
        1 => format!("dogs{number:300}x\n"),
        _ => format!("w{number:0>200} bark\n"),
    };
    let (big, grammar) = (String::from_iter((0..40_000).map(line)), grammar(GRAMMAR));
    let input = [("a", &b"dogs bark"[..]), ("b", b""), ("c", big.as_bytes()), ("d", b"dogs\n")];
    let outcome = parse_on(Device::Cpu, grammar.path(), &[], &input).unwrap();
    let (trees, errors) = (outcome.lines("trees.mrg"), outcome.errors());
    assert_eq!((trees.len(), outcome.lines("scores.txt").len(), errors.len()), (40_002, 40_002, 8001));
    for number in (0..40_000).filter(|number| number % 5 > 1) {
        assert_eq!(trees[1 + number], DOGS_BARK.replace("dogs", &format!("w{number:0>200}")));
    }
    assert!((0..8000).all(|index| errors[index].starts_with(&format!("c:{} ", 5 * index + 2))));
    let counts = [("a", 1), ("b", 0), ("c", 40_000), ("d", 1)]
        .map(|(key, lines)| format!(r#"{{"key":"{key}","lines":{lines}}}"#));
    assert_eq!(outcome.lines("inputs.jsonl"), counts);
}

#[test]
fn a_chain_of_unary_rules_needs_its_mode() {
    let grammar = grammar(GRAMMAR);
    let trees = [&[][..], &["--unary", "ONE"]]
        .map(|flags| parse(grammar.path(), flags, "bark").files["trees.mrg"].clone());
    assert_eq!(trees, ["(S (VP (V bark)))\n", "(())\n"]);
}

#[test]
fn a_grammar_without_signatures_names_the_word_that_it_lacks() {
    let errors = parse(grammar("S -> 'a' [1.0]").path(), &[], "b").errors();
    assert_eq!(errors, ["in:1 the grammar has neither the word \"b\" nor a signature for it"]);
}

#[test]
fn a_file_that_is_no_text_is_named() {
    for (bytes, said) in [(&b"\x1f\x8b\x08"[..], "is gzipped"), (b"\xff\xfea\0", "is UTF-16")] {
        let error = parse_on(Device::Cpu, grammar(GRAMMAR).path(), &[], &[("in", bytes)]).unwrap_err();
        assert!(error.starts_with("\"in\"") && error.contains(said), "{error}");
    }
}

#[test]
fn a_gpu_gives_the_same_bytes_where_trees_tie() {
    let (grammar, text) =
        (grammar(GRAMMAR), format!("bark{}\n\ndogs\ndogs dogs dogs bark", " dogs".repeat(40)));
    let on_gpu = parse_on(Device::Gpu(0), grammar.path(), &[], &[("in", text.as_bytes())]).unwrap();
    assert_eq!(on_gpu, parse(grammar.path(), &[], text));
    let shortest_left = "(S (NP (NP (N dogs)) (NP (NP (N dogs)) (NP (N dogs)))) (VP (V bark)))";
    assert_eq!(on_gpu.lines("trees.mrg")[3], shortest_left);
}
