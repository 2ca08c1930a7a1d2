//! Real grammars, against the scores of other parsers.

use std::path::PathBuf;

use mesh_cky::{Parse, Parser, check, shim_stream};
use mesh_grammar::{Grammar, Options, RuleSet, Source, UnaryMode, compile};
use mesh_isa::Isa;
use serde_json::Value;

use crate::support::Judge;

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").unwrap()).join("parse").join(name)
}

fn cases(name: &str) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(data(name)).unwrap()).unwrap()
}

fn tokens(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

fn look_up(grammar: &Grammar, case: &Value) -> Vec<u32> {
    (0..).zip(tokens(&case["words"])).map(|(at, token)| grammar.look_up(token, at == 0).unwrap()).collect()
}

fn parse_and_check(
    set: &RuleSet,
    unary: UnaryMode,
    cases: &[Value],
    expected: impl Fn(&Value) -> &Value,
) -> (Grammar, Vec<Parse>) {
    let grammar = compile(set, Options { unary, prunes: false }).unwrap();
    let grammar = Grammar::from_bytes(grammar.to_bytes().into()).unwrap();
    let (inputs, judge) =
        (Vec::from_iter(cases.iter().map(|case| look_up(&grammar, case))), Judge::new(set, &grammar));
    let parses = Parser::new(&grammar, Isa::best(), None).unwrap().parse(&inputs).unwrap();
    let parses = Vec::from_iter(parses.into_iter().map(Option::unwrap));
    for ((case, words), parse) in cases.iter().zip(&inputs).zip(&parses) {
        assert!(
            (parse.nats() - expected(case).as_f64().unwrap()).abs() < 0.01,
            "{} for {case}",
            parse.nats()
        );
        judge.check(&grammar, words, parse);
    }
    (grammar, parses)
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn nltk_gives_the_same_signatures_scores_and_trees() {
    let (set, cases) = (
        Source::open(&data("craft-nary.pcfg")).unwrap().read().unwrap(),
        cases("craft-nary.nltk-viterbi.json"),
    );
    let (grammar, parses) = parse_and_check(&set, UnaryMode::Chain, &cases, |case| &case["ln_prob"]);
    let mut same_trees = 0;
    for (case, parse) in cases.iter().zip(parses) {
        let (tokens, mut tree) = (tokens(&case["tokens"]), Vec::new());
        assert!(
            tokens.iter().map(|token| grammar.find_word(token).unwrap()).eq(look_up(&grammar, case)),
            "{case}"
        );
        parse.write_brackets(&grammar, &tokens, &mut tree);
        same_trees += usize::from(case["tree"] == str::from_utf8(&tree).unwrap());
    }
    assert!(cases.len() == 40 && same_trees >= 36, "{same_trees}, though only a tie may differ");
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn latent_grammars_give_the_scores_of_an_exhaustive_search() {
    let cases = cases("viterbi-22-words.json");
    assert_eq!(cases.len(), 16);
    for (name, prefix) in
        [("craft-sm4", "latent/craft-sm4"), ("craft-sm5", "latent/craft-sm5"), ("wsj_1", "wsj/wsj_1.gr")]
    {
        let source = Source::open(&data(prefix)).unwrap();
        assert_eq!(source.format.usual_unary_mode(), UnaryMode::One);
        let set = source.read().unwrap();
        for (unary, field) in [(UnaryMode::One, "one_unary"), (UnaryMode::Chain, "any_chain")] {
            parse_and_check(&set, unary, &cases, |case| &case[name][field]);
        }
    }
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn the_kernels_match_the_cpu_on_a_real_grammar() {
    let set = Source::open(&data("latent/craft-sm2")).unwrap().read().unwrap();
    let grammar = compile(&set, Options { unary: UnaryMode::One, prunes: false }).unwrap();
    let inputs = Vec::from_iter(
        cases("craft-nary.nltk-viterbi.json").iter().take(8).map(|case| look_up(&grammar, case)),
    );
    let mut parser = Parser::new(&grammar, Isa::Portable, Some(&shim_stream())).unwrap();
    assert_eq!(check::compare_with_portable(&mut parser, &grammar, &inputs), Ok(8));
}
