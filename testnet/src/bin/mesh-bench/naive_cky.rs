//! CKY as a textbook has it: every rule at every split of every span. It finds only the score.

use std::collections::HashMap;

use mesh_grammar::RuleSet;

pub struct NaiveParser<'a> {
    set: &'a RuleSet,
    binary: Vec<([u16; 3], f32)>,
    unary: Vec<([u16; 2], f32)>,
    lexicon: HashMap<&'a str, Vec<(u32, f32)>>,
}

impl<'a> NaiveParser<'a> {
    pub fn new(set: &'a RuleSet) -> anyhow::Result<Self> {
        fn narrowed<const N: usize>(rules: &[([u32; N], f64)]) -> Vec<([u16; N], f32)> {
            rules
                .iter()
                .map(|(rule, chance)| (rule.map(|symbol| symbol as u16), chance.ln() as f32))
                .collect()
        }
        u16::try_from(set.symbols.len())?;
        let mut lexicon = HashMap::<_, Vec<_>>::new();
        for (word, tag, chance) in &set.lexicon {
            lexicon.entry(word.as_str()).or_default().push((*tag, chance.ln() as f32));
        }
        Ok(Self { set, binary: narrowed(&set.binary), unary: narrowed(&set.unary), lexicon })
    }

    /// With one unary rule to a span.
    pub fn score(&self, words: &[&str]) -> f32 {
        let mut chart = vec![vec![Vec::new(); words.len() + 1]; words.len()];
        for (width, start) in
            (1..=words.len()).flat_map(|width| (0..=words.len() - width).map(move |start| (width, start)))
        {
            let mut bottom = vec![f32::NEG_INFINITY; self.set.symbols.len()];
            for &(tag, score) in self.lexicon.get(words[start]).filter(|_| width == 1).into_iter().flatten() {
                bottom[tag as usize] = score;
            }
            for (lefts, from_split) in chart[start].iter().zip(&chart).take(start + width).skip(start + 1) {
                self.apply_binary(lefts, &from_split[start + width], &mut bottom);
            }
            let mut top = bottom.clone();
            for &([parent, child], score) in &self.unary {
                top[usize::from(parent)] = top[usize::from(parent)].max(bottom[usize::from(child)] + score);
            }
            chart[start][start + width] = top;
        }
        chart[0][words.len()][self.set.start as usize]
    }

    fn apply_binary(&self, lefts: &[f32], rights: &[f32], parents: &mut [f32]) {
        for &(rule, score) in &self.binary {
            let [parent, left, right] = rule.map(usize::from);
            let sum = score + lefts[left] + rights[right];
            if sum > parents[parent] {
                parents[parent] = sum;
            }
        }
    }
}
