//! What the titles and comments above the points say of their units.
//!
//! A line is obeyed only if every word of it is understood. One that names a unit in any other way is in doubt.

use crate::heading::{Unit, unit_of};

/// Words that say which axes a unit is for.
const SUBJECTS: [(&str, [bool; 3]); 4] = [
    ("x easting eastings", [true, false, false]),
    ("y northing northings", [false, true, false]),
    ("xy horizontal coordinate coordinates coords", [true, true, false]),
    ("z altitude altitudes elev elevation elevations height heights vertical", [false, false, true]),
];
const FILLERS: &str = "all and are data decimal given in international intl is linear measure measurement \
    measurements of s survey the u unit units us values";
/// These also stand in dates and initials.
const AMBIGUOUS: &str = "m mm dd dm";
const UNSUPPORTED: &str = "chains fathom fathoms inch inches kilometers kilometres centimeters centimetres \
    millimeters millimetres yard fuß fuss pieds pies piedi mètres metros metri";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn subject(word: &str) -> Option<[bool; 3]> {
    SUBJECTS.iter().find(|(list, _)| is_in(list, word)).map(|&(_, axes)| axes)
}

fn lower_case(line: &[u8]) -> String {
    String::from_utf8_lossy(line).to_lowercase()
}

/// Each unit that the line states, with the axes that it names for it, if the whole line is understood.
fn statements(line: &str) -> Option<Vec<([bool; 3], Unit)>> {
    let (mut found, mut axes) = (Vec::new(), [false; 3]);
    for clause in line.split([',', ';', '|']) {
        let mut own = None;
        for word in words(clause) {
            if let Some(named) = subject(word) {
                // In `feet vertical metres horizontal`, each could belong to either.
                own.is_none().then_some(())?;
                axes = [0, 1, 2].map(|axis| axes[axis] || named[axis]);
            } else if let Some(unit) = unit_of(word) {
                let unit = unit.of_survey(words(clause).any(|word| word == "us" || word == "survey"));
                (*own.get_or_insert(unit) == unit).then_some(())?;
            } else if !is_in(FILLERS, word) {
                return None;
            }
        }
        found.extend(own.map(|unit| (std::mem::take(&mut axes), unit)));
    }
    (!found.is_empty() && axes == [false; 3]).then_some(found)
}

pub(crate) fn states_units(line: &[u8]) -> bool {
    statements(&lower_case(line)).is_some()
}

fn mentions_a_unit(line: &str) -> bool {
    let is_of_axes =
        words(line).any(|word| subject(word).is_some() || word == "unit") || line.contains(['(', '[']);
    let is_unit = |(before, whole): (&str, &str)| {
        let word = whole.trim_start_matches(|letter: char| letter.is_ascii_digit());
        if is_in(AMBIGUOUS, word) {
            let is_amount = word != whole || before.parse::<u64>().is_ok();
            let is_date = words(line).any(|word| word == "yy" || word == "yyyy");
            return (is_of_axes || before == "in") && !is_amount && !is_date;
        }
        unit_of(word).is_some() || is_in(UNSUPPORTED, word) || word == "units"
    };
    line.contains("unit:") || [""].into_iter().chain(words(line)).zip(words(line)).any(is_unit)
}

/// Fills in the units of x, y and z that the `lines` state, or returns a line that leaves them in doubt. If the units
/// so far `are_given` by the user, they overrule the lines.
pub(crate) fn take_units<'a>(
    units: &mut [Option<Unit>; 3],
    are_given: bool,
    lines: &[&'a [u8]],
) -> Result<(), &'a [u8]> {
    // One unit serves both x and y.
    let is_settled = [0, 1, 2].map(|axis| units[axis].or(units[[1, 0, 2][axis]]).is_some());
    let (mut all, mut doubt) = (Vec::new(), None);
    for &line in lines {
        let text = lower_case(line);
        match statements(&text) {
            Some(found) => all.extend(found.into_iter().map(|(axes, unit)| (axes, unit, line))),
            None => doubt = doubt.or(mentions_a_unit(&text).then_some(line)),
        }
    }
    let is_in_degrees =
        units[0].or(units[1]) == Some(Unit::Degree) || all.iter().any(|one| one.1 == Unit::Degree);
    for axis in (0..3).filter(|&axis| !(are_given && is_settled[axis])) {
        // `Units: feet` is for the axes that nothing else names, and that can have such a unit.
        let is_named = all.iter().any(|(axes, ..)| axes[axis]);
        let fits = |unit: Unit| (unit == Unit::Degree) == (is_in_degrees && axis < 2);
        for &(axes, unit, line) in &all {
            let applies = axes[axis] || axes == [false; 3] && !is_named && fits(unit);
            if applies && !units[axis].get_or_insert(unit).is_like(unit) {
                return Err(line);
            }
        }
    }
    doubt.filter(|_| is_settled != [true; 3]).map_or(Ok(()), Err)
}
