//! What is taken for tokenised sentences, and how tokens come out.

use mesh_workload::Device;
use tempfile::NamedTempFile;

use crate::lines::grammar;
use crate::support::*;

/// Any words have a tree.
fn lenient() -> NamedTempFile {
    grammar("S -> W S [0.5] | W [0.5]\nW -> 'UNK' [0.5] | 'Yahoo!' [0.25] | 'etc.' [0.25]")
}

fn refusal(flags: &[&str], input: Files<'_>) -> Option<String> {
    parse_on(Device::Cpu, lenient().path(), flags, input).err()
}

#[test]
fn other_kinds_of_text_are_refused_unless_the_user_insists() {
    let words = "dogs\nbark\n.\n\n".repeat(7);
    for (text, cause) in [
        ("I didn't go", "not split into tokens, as in \"didn't\""),
        ("It’s late", "not split into tokens"),
        ("The dog barks.", "as in \"barks.\""),
        ("A heading\nWell, it\nwraps onto\nthe next line", "at line 2, is not split"),
        ("\"Stop it\" she said", "not split into tokens"),
        ("我来了，他走了。", "not split into tokens"),
        ("(ROOT (S (NP (NNS Dogs)) (VP (VBP bark))))", "treebank"),
        ("( (S\n    (NP-SBJ (NNS Dogs) )\n    (VP (VBP bark) )))", "treebank"),
        ("Dogs/NNS bark/VBP ./.", "has tags"),
        ("# text = Dogs\n1\tDogs\tdog\tNOUN\tNNS\t_\t0\troot\t_\t_", "CoNLL"),
        ("{\"text\": \"Dogs bark .\"}", "JSON"),
        ("<s> Dogs bark . </s>", "XML"),
        ("d\0o\0g\0s\0", "not plain text"),
        (&words, "one word a line"),
    ] {
        let input = [("in", text.as_bytes())];
        let line = refusal(&[], &input).unwrap_or_else(|| panic!("{text}"));
        assert!(line.contains("\"in\"") && line.contains(cause) && line.contains("--tokenised"), "{line}");
        assert_eq!(parse(lenient().path(), &["--tokenised"], text).finish.failed_records, 0, "{text}");
    }
}

#[test]
fn tokens_that_hold_marks_are_taken() {
    for text in [
        "I did n't see Mr. Smith 's 1,000 dogs in the U.S.",
        "`` O'Neil , AT&amp; T and/or rock 'n' roll ! ''",
        "( A ) shows f(x) at 3:30 , as http://a.b/c does",
        "(A) is 5' to 3'",
        "Yahoo! sells cats , dogs , etc.",
        "我 来 了 ， 他 走 了 。",
    ] {
        assert_eq!(parse(lenient().path(), &[], text).finish.tallies["trees"], 1, "{text}");
    }
}

#[test]
fn one_raw_file_is_named_and_one_raw_line_fails_alone() {
    let (sound, raw) = ("Dogs bark .\n".repeat(200), "Dogs don't.\n".repeat(20));
    assert!(
        refusal(&[], &[("a", sound.as_bytes()), ("b", raw.as_bytes())]).unwrap().contains("\"b\", at line 1")
    );
    let short =
        ["a", "b", "c", "d", "e"].map(|key| (key, if key == "c" { &b"We can't"[..] } else { b"We can" }));
    let outcome = parse_on(Device::Cpu, lenient().path(), &[], &short).unwrap();
    assert!(
        matches!(&outcome.errors()[..], [error] if error.starts_with("c:1 the line is not split")),
        "{outcome:?}"
    );
    assert_eq!(outcome.finish.tallies["trees"], 4);
}

#[test]
fn every_space_of_unicode_splits_tokens() {
    let (grammar, others) = (lenient(), ['\x1c', '\x1f', '\u{200b}', '\u{feff}']);
    let spaces =
        ('\0'..=char::MAX).filter(|letter| letter.is_whitespace() && !"\r\n".contains(*letter)).chain(others);
    let text = String::from_iter(spaces.map(|space| format!("{space}a{space}b{space}\n")));
    assert_eq!(parse(grammar.path(), &[], text).lines("trees.mrg"), ["(S (W a) (S (W b)))"; 27]);
}

/// NLTK reads a backslash and a bracket as part of a word.
#[test]
fn a_backslash_never_touches_a_closing_bracket() {
    let outcome = parse(lenient().path(), &[], include_str!("../reported/backslash.txt"));
    assert_eq!(outcome.lines("trees.mrg"), [r"(S (W Open) (S (W C:\ ) (S (W now) (S (W .)))))"]);
    let trained = train(&[], &[("in", outcome.files["trees.mrg"].as_bytes())]);
    assert_eq!(trained.finish.tallies["words"], 4);
}
