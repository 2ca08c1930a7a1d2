//! Cuts a command into arguments as Hadoop does, which is not as a shell does.

/// Spaces part arguments, and either kind of quote groups one. A quote also ends the argument before it, a
/// backslash means nothing, and empty arguments are dropped.
pub fn split_command(command: &str) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), command);
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            ' ' => ("", &rest[1..]),
            '\'' | '"' => rest[1..].split_once(first).unwrap_or((&rest[1..], "")),
            _ => rest.split_at(rest.find([' ', '\'', '"']).unwrap_or(rest.len())),
        };
        words.extend((!word.is_empty()).then(|| word.to_owned()));
        rest = after;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_arguments_and_nothing_else_is_special() {
        assert_eq!(split_command(r#" awk  '{ print "é" }' "#), ["awk", r#"{ print "é" }"#]);
        assert_eq!(split_command(r"cut -d' ' '' a\ b | wc"), ["cut", "-d", " ", r"a\", "b", "|", "wc"]);
        assert_eq!(split_command(r#"echo "it's open"#), ["echo", "it's open"]);
    }
}
