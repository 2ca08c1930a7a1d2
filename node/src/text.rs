//! Users' text, on its way to a terminal or a log.

use std::fmt::Display;

/// File names and labels could otherwise steer the terminal, or fake a line.
pub fn printable(text: impl Display) -> String {
    let escape = |character: char| {
        if character.is_control() { character.escape_default().collect() } else { vec![character] }
    };
    text.to_string().chars().flat_map(escape).collect()
}
