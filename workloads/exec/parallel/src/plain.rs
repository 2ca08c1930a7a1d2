//! Tells when a script needs no shell.

use crate::shell::{Lexer, Quote, Step, text};

/// Bash's keywords and builtins, less those that `is_like_its_program` weighs.
const SHELLS_OWN: &str = "! . : [ [[ ]] alias bg bind break builtin caller case cd command compgen complete compopt \
    continue coproc declare dirs disown do done elif else enable esac eval exec exit export fc fg fi for function \
    getopts hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly \
    return select set shift shopt source suspend test then time times trap type typeset ulimit umask unalias unset \
    until wait while";

/// The script's words, if running them without a shell surely does the same.
pub fn plain_words(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let lexer = Lexer::read(script);
    if lexer.has_syntax || lexer.scope.quote != Quote::None || script.contains(&0) {
        return None;
    }
    let steps = lexer.finish();
    let [Step::Command(words)] = &steps[..] else { return None };
    let mut letters = words.iter().flat_map(|word| &word.letters);
    if letters.any(|letter| letter.is_bare && b"*?[{}~".contains(&letter.byte)) {
        return None;
    }
    let words = Vec::from_iter(words.iter().map(|word| text(&word.letters)));
    let (program, arguments) = words.split_first()?;
    is_like_its_program(program, arguments).then_some(words)
}

fn is_like_its_program(name: &[u8], arguments: &[Vec<u8>]) -> bool {
    match name {
        // The programs have --help and --version, and some read escapes.
        b"echo" | b"true" | b"false" => {
            !arguments.first().is_some_and(|first| first.starts_with(b"-"))
                && !arguments.iter().any(|word| word.contains(&b'\\'))
        }
        [] | [b'%', ..] => false,
        _ => !name.contains(&b'=') && !SHELLS_OWN.split(' ').any(|own| own.as_bytes() == name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_simple_command_skips_the_shell() {
        for (script, words) in [
            ("true 1", "true|1"),
            (r#" gzip  -k 'a b'"'"c '' \* x=1"#, "gzip|-k|a b'c||*|x=1"),
            ("echo a#b '$x'", "echo|a#b|$x"),
        ] {
            assert_eq!(plain_words(script.as_bytes()).unwrap().join(&b'|'), words.as_bytes());
        }
        for script in [
            "",
            "a;",
            "a|b",
            "a >b",
            "a $x",
            "a \"$x\"",
            "a `b`",
            "a *",
            "a ~",
            "a {b,c}",
            "A=1 a",
            "cd a",
            "time a",
            "exit 1",
            "echo --help",
            "a 'b",
            "a #b",
            "a\nb",
            "(a)",
            "a \\",
            "a $PWD/b",
            "''",
            "! a",
        ] {
            assert_eq!(plain_words(script.as_bytes()), None, "{script}");
        }
    }
}
