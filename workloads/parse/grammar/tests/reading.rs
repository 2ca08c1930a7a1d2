//! Each format as users have it, and what is said of a bad file.

use std::io::Write;

use mesh_grammar::words::signature;
use mesh_grammar::{Format, Options, Source, UnaryMode, compile};

const RULES: &str = "S_0 -> NP_1 @S_0 0.5\nROOT_0 -> S_0 1.0\n@S_0 -> #_0 ,_0 4.69E-8\nS_0 -> S_0 1.0\n";
const LEXICON: &str = "NP it [0.0, 0.25]\n# # [1.0]\n, [ [0.5]\nNP UNK-LC [0.1, 0.1]\n";
const NLTK: &str =
    "# A comment\nS -> NP 'likes' NP \"it's\" [0.5] | NP [0.5]\nNP -> 'it' [0.5] | \\\n '|' [0.5]\n";

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// An error does not name the folder.
fn compiled(files: &[(&str, &[u8])], named: &str) -> Result<(Format, Vec<u8>), String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let outcome = Source::open(&folder.path().join(named)).and_then(|source| {
        let grammar = compile(&source.read()?, Options { unary: UnaryMode::One, prunes: false })?;
        Ok((source.format, grammar.to_bytes()))
    });
    outcome.map_err(|error| error.0.replace(&format!("{}/", folder.path().display()), ""))
}

fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let texts = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}\n{}", text.trim_end()),
        text.replace(' ', " \t "),
    ];
    texts.map(String::into_bytes).into_iter().chain([gzipped(text)]).collect()
}

#[test]
fn the_latent_formats_give_one_grammar_however_they_are_saved_or_named() {
    let berkeley = [("g.grammar", RULES.as_bytes()), ("g.lexicon.gz", &gzipped(LEXICON))];
    let (format, clean) = compiled(&berkeley, "g").unwrap();
    assert_eq!(format, Format::Berkeley);
    for named in ["g.grammar", "g.lexicon.gz", "g.", ""] {
        assert_eq!(compiled(&berkeley, named).unwrap().1, clean, "{named}");
    }
    for (rules, lexicon) in as_saved(RULES).iter().zip(&as_saved(LEXICON)) {
        let trained = compiled(&[("grammar.rules", rules), ("grammar.lexicon", lexicon)], "");
        assert_eq!(trained, Ok((Format::Trained, clean.clone())));
    }
    let puck = [
        ("g.gr.binary", &b"S_0 NP_1 @S_0 0.5\n@S_0 #_0 ,_0 4.69E-8\n"[..]),
        ("g.gr.unary", b"ROOT_0 S_0 0.5\nROOT_0 S_0 1.0\n"),
        ("g.gr.lexicon", LEXICON.as_bytes()),
    ];
    assert_eq!(compiled(&puck, "g.gr"), Ok((Format::Puck, clean)));
}

#[test]
fn an_nltk_file_gives_one_grammar_however_it_is_saved() {
    let clean = compiled(&[("toy", NLTK.as_bytes())], "toy").unwrap();
    assert_eq!(clean.0, Format::Nltk);
    for saved in as_saved(NLTK).into_iter().chain([NLTK.replace(' ', "\u{a0}").into()]) {
        assert_eq!(compiled(&[("toy.grammar", &saved)], "toy.grammar").as_ref(), Ok(&clean));
    }
}

#[test]
fn a_bad_grammar_is_refused_with_its_file_and_line() {
    let nltk = [
        ("S -> 'a' [1.0]\n\nS NP [0.5]", "g, line 3: \"S NP [0.5]\" is no rule"),
        ("S -> 'a' [0.5]\n | 'b' [0.5]", "g, line 2: a rule goes on from the line before"),
        ("S -> NP VP", "g, line 1: a rule lacks its probability"),
        ("S -> 'a [1.0]", "lacks its closing '"),
        ("S -> 'a' [-2.3]", "not logarithms"),
        ("S -> 'a' [0,5]", "is not a probability"),
        ("S -> 'a' [NaN]", "is not a probability"),
        ("S -> [1.0]", "without empty rules"),
        ("S -> 'a' [0.5] 'b' [0.5]", "a `|` is missing"),
        ("% start T\nS -> 'a' [1.0]", "g, line 1: the start symbol \"T\" has no rule"),
        ("S -> A [1.0]", "g has no words"),
        ("", "there are no rules"),
    ];
    let latent = [
        ("S_0 -> A_0 1.0\nS_0 -> A_0 B_0 C_0 1.0", LEXICON, "g.grammar, line 2: "),
        ("ROOT_0 -> NP 1.0", LEXICON, "\"NP\" lacks its substate"),
        ("S_0 -> NP_1 1.0", LEXICON, "no rule for the start symbol"),
        (RULES, "NP it [0.5]\nNP it 0.5", "g.lexicon, line 2: "),
        (RULES, "NP it [0.5, 1.5]", "g.lexicon, line 1: \" 1.5\" is not a probability"),
    ];
    let cut = gzipped(RULES);
    let others = [
        (compiled(&[("g.grammar", RULES.as_bytes())], "g"), "lacks g.lexicon"),
        (
            compiled(&[("g.grammar", &cut[..cut.len() - 9]), ("g.lexicon", b"")], "g"),
            "g.grammar is a damaged gzip",
        ),
        (compiled(&[("g", b"S -> 'a' [0.5]\nS -> '\xe9' [0.5]")], "g"), "g is not UTF-8 text at line 2"),
        (compiled(&[("eng.gr", b"\xac\xed\0\x05")], "eng.gr"), "WriteGrammarToTextFile"),
        (compiled(&[("a.lexicon", b""), ("b.lexicon.gz", b"")], ""), "name one, such as a or b"),
        (compiled(&[], "g"), "there is no grammar at g"),
    ];
    let nltk = nltk.map(|(text, said)| (compiled(&[("g", text.as_bytes())], "g"), said));
    let latent = latent.map(|(rules, lexicon, said)| {
        (compiled(&[("g.grammar", rules.as_bytes()), ("g.lexicon", lexicon.as_bytes())], "g"), said)
    });
    for (outcome, said) in nltk.into_iter().chain(latent).chain(others) {
        let error = outcome.expect_err(said);
        assert!(error.contains(said), "{error}");
    }
}

#[test]
fn no_edit_of_a_grammar_causes_a_panic() {
    let mut refused = 0;
    for (format, texts) in [(Format::Nltk, &[NLTK][..]), (Format::Berkeley, &[RULES, LEXICON])] {
        for (file, text) in texts.iter().enumerate() {
            for (at, insert) in (0..text.len())
                .flat_map(|at| ["", "é", "[", "'", " ", "\n", "_", "9"].map(|insert| (at, insert)))
            {
                let mut files =
                    Vec::from_iter(texts.iter().map(|text| (String::new(), text.as_bytes().to_vec())));
                files[file].1.splice(at..=at, insert.bytes());
                let options = Options { unary: UnaryMode::Chain, prunes: true };
                refused += usize::from(
                    Source { format, files }.read().and_then(|set| compile(&set, options)).is_err(),
                );
            }
        }
    }
    assert!(refused > 500, "{refused}");
}

#[test]
fn unknown_words_get_the_berkeley_parsers_signatures() {
    for (word, is_first, expected) in [
        ("Cells", true, "UNK-INITC-KNOWNLC-s"),
        ("Running", true, "UNK-INITC-ing"),
        ("Running", false, "UNK-CAPS-ing"),
        ("DNA", true, "UNK-CAPS"),
        ("3T3", false, "UNK-CAPS-NUM"),
        ("p53-related", false, "UNK-LC-NUM-DASH"),
        ("virus", false, "UNK-LC"),
        ("purity", false, "UNK-LC-ity"),
        ("fly", false, "UNK-LC"),
        ("1990s", false, "UNK-LC-NUM-s"),
        ("±", false, "UNK"),
        ("細胞", false, "UNK"),
    ] {
        assert_eq!(signature(word, is_first, |known| known == "cells"), expected);
    }
}

#[test]
fn a_symbol_without_rules_is_remarked_on() {
    let text = "S -> NP Vp [1.0]\nNP -> 'it' [1.0]\nVP -> 'is' [1.0]";
    let set = Source { format: Format::Nltk, files: vec![("g".into(), text.into())] }.read().unwrap();
    assert_eq!(set.remarks, ["the grammar has no rule for \"Vp\"; if that is a word, put it in quotes"]);
}
