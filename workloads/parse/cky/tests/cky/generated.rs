//! Small random grammars, in which many derivations tie.

use mesh_cky::check::{SeededRng, Shape, compare_with_portable, self_test, sentences};
use mesh_cky::{Parser, shim_stream};
use mesh_grammar::{Grammar, Options, RuleSet, UnaryMode, compile};
use mesh_isa::Isa;
use rand::{RngExt, SeedableRng};

use crate::support::Judge;

const DENSE: Shape = Shape { phrases: 4, tags: 3, substates: 3, binary_rules: 30, unary_rules: 5, words: 8 };

fn any_shape(rng: &mut SeededRng) -> Shape {
    let [phrases, tags, substates, binary_rules, words] =
        [3, 3, 2, 14, 4].map(|bound| rng.random_range(1..=bound));
    Shape { phrases, tags, substates, binary_rules, unary_rules: rng.random_range(0..7), words }
}

/// Each symbol's best score over the words, by trying every derivation, with no chart.
fn brute_force(set: &RuleSet, unary: UnaryMode, words: &[&str]) -> Vec<f64> {
    let mut best = vec![f64::NEG_INFINITY; set.symbols.len()];
    let raise =
        |best: &mut [f64], symbol: u32, nats: f64| best[symbol as usize] = nats.max(best[symbol as usize]);
    for (_, tag, chance) in set.lexicon.iter().filter(|(word, ..)| words == [word]) {
        raise(&mut best, *tag, chance.ln());
    }
    for split in 1..words.len() {
        let [lefts, rights] = [&words[..split], &words[split..]].map(|part| brute_force(set, unary, part));
        for &([parent, left, right], chance) in &set.binary {
            raise(&mut best, parent, chance.ln() + lefts[left as usize] + rights[right as usize]);
        }
    }
    for _ in 0..if unary == UnaryMode::One { 1 } else { set.symbols.len() } {
        let below = best.clone();
        for &([parent, child], chance) in &set.unary {
            raise(&mut best, parent, chance.ln() + below[child as usize]);
        }
    }
    best
}

#[test]
fn the_best_derivation_is_found_and_has_its_score() {
    let (mut parsed, mut refused) = (0, 0);
    for seed in 0..400 {
        let (mut rng, unary) =
            (SeededRng::seed_from_u64(seed), [UnaryMode::One, UnaryMode::Chain][seed as usize % 2]);
        let set = any_shape(&mut rng).generate(&mut rng);
        let grammar = compile(&set, Options { unary, prunes: false }).unwrap();
        let (inputs, judge) = (sentences(&grammar, [3, 1, 5, 2, 4], &mut rng), Judge::new(&set, &grammar));
        let parses = Parser::new(&grammar, Isa::best(), None).unwrap().parse(&inputs).unwrap();
        for (words, parse) in inputs.iter().zip(parses) {
            let texts = words.iter().map(|&word| str::from_utf8(grammar.words.list(word as usize)).unwrap());
            let expected = brute_force(&set, unary, &Vec::from_iter(texts))[set.start as usize];
            let Some(parse) = parse else {
                assert_eq!(expected, f64::NEG_INFINITY, "seed {seed}");
                refused += 1;
                continue;
            };
            assert!((parse.nats() - expected).abs() < 1e-3, "seed {seed}: {} for {expected}", parse.nats());
            judge.check(&grammar, words, &parse);
            parsed += 1;
        }
    }
    assert!(parsed > 500 && refused > 100, "{parsed} and {refused}");
}

mesh_isa::test_each_isa!(a_cpu_gives_the_same_trees);
fn a_cpu_gives_the_same_trees(isa: Isa) {
    assert_same_trees(isa, None);
}

#[test]
fn the_kernel_gives_the_same_trees() {
    let stream = shim_stream();
    assert_same_trees(Isa::Portable, Some(&stream));
    assert!(self_test(Isa::Portable, Some(&stream)).unwrap() >= 10);
}

/// A path that the processor lacks must give way to one that it has.
#[test]
fn the_widest_path_may_be_asked_for_on_any_processor() {
    assert_same_trees(Isa::Avx512, None);
}

fn assert_same_trees(isa: Isa, stream: Option<&mesh_cuda::Stream>) {
    let mut compared = 0;
    for seed in 0..6 {
        let (mut rng, unary) =
            (SeededRng::seed_from_u64(seed), [UnaryMode::One, UnaryMode::Chain][seed as usize % 2]);
        let grammar = compile(&DENSE.generate(&mut rng), Options { unary, prunes: seed > 3 }).unwrap();
        let inputs = sentences(&grammar, [5, 0, 1, 35, 2, 9, 9, 3, 1, 14], &mut rng);
        let mut parser = Parser::new(&grammar, isa, stream).unwrap();
        compared += compare_with_portable(&mut parser, &grammar, &inputs).unwrap();
        // Its buffers now hold a larger chart.
        compare_with_portable(&mut parser, &grammar, &inputs[4..]).unwrap();
    }
    assert!(compared > 25, "{compared}");
}

#[test]
fn a_parse_does_not_depend_on_the_sentences_beside_it() {
    for prunes in [false, true] {
        let mut rng = SeededRng::seed_from_u64(7);
        let grammar = compile(&DENSE.generate(&mut rng), Options { unary: UnaryMode::One, prunes }).unwrap();
        let inputs = sentences(&grammar, (0..60).map(|number| 1 + number * 7 % 23), &mut rng);
        let mut parser = Parser::new(&grammar, Isa::best(), None).unwrap();
        let alone = Vec::from_iter(inputs.chunks(1).flat_map(|one| parser.parse(one).unwrap()));
        assert_eq!(parser.parse(&inputs).unwrap(), alone);
    }
}

#[test]
fn pruning_finds_a_true_derivation_whenever_there_is_one() {
    let mut pruned_grammars = 0;
    for seed in 0..40 {
        let (mut rng, unary) =
            (SeededRng::seed_from_u64(seed), [UnaryMode::One, UnaryMode::Chain][seed as usize % 2]);
        let set = Shape { binary_rules: 6 + seed as u32, ..DENSE }.generate(&mut rng);
        let [exact, pruned] = [false, true].map(|prunes| compile(&set, Options { unary, prunes }).unwrap());
        let (inputs, judge) = (sentences(&exact, 1..12, &mut rng), Judge::new(&set, &exact));
        let [best, found] = [&exact, &pruned]
            .map(|grammar| Parser::new(grammar, Isa::best(), None).unwrap().parse(&inputs).unwrap());
        pruned_grammars += u32::from(pruned.pruning.is_some());
        for ((words, best), found) in inputs.iter().zip(best).zip(found) {
            assert_eq!(found.is_some(), best.is_some(), "seed {seed}");
            assert!(found.as_ref().map(|parse| parse.score) <= best.map(|parse| parse.score));
            found.inspect(|parse| judge.check(&pruned, words, parse));
        }
    }
    assert!(pruned_grammars > 30);
}

#[test]
fn a_damaged_compiled_grammar_is_refused_or_harmless() {
    let mut rng = SeededRng::seed_from_u64(3);
    let shape = Shape { binary_rules: 12, ..DENSE };
    let (set, mut refused) = (shape.generate(&mut rng), 0);
    let sound = [false, true]
        .map(|prunes| compile(&set, Options { unary: UnaryMode::Chain, prunes }).unwrap().to_bytes());
    for round in 0..6000 {
        let mut bytes = sound[round % 2].clone();
        let at = rng.random_range(0..bytes.len());
        bytes[at & !3] = bytes[at & !3].wrapping_add(rng.random_range(1..=6));
        bytes[at] ^= u8::from(rng.random_ratio(1, 4)) * rng.random::<u8>();
        bytes.truncate(if round % 50 == 0 { at } else { usize::MAX });
        match Grammar::from_bytes(bytes.into()) {
            Err(_) => refused += 1,
            Ok(grammar) => {
                let inputs = sentences(&grammar, [1, 4, 6], &mut rng);
                for parse in
                    Parser::new(&grammar, Isa::best(), None).unwrap().parse(&inputs).unwrap().iter().flatten()
                {
                    parse.write_brackets(&grammar, &["word"; 6], &mut Vec::new());
                }
            }
        }
    }
    assert!((500..5500).contains(&refused), "{refused}");
}
