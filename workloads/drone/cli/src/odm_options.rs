//! The options of ODM 3.6 that may be passed to it. Those that name a path or an address are not among them.

use std::sync::LazyLock;

use serde_json::Value;

/// ODM's own split-merge hands its options to a shell, between double quotes.
pub const SHELL_MARKS: [char; 3] = ['$', '`', '\\'];
/// The job reads these itself, or they mean nothing here.
const NOT_PASSED: [&str; 4] = ["max-concurrency", "rerun-from", "split", "split-overlap"];

/// In NodeODM's terms.
#[derive(Clone, Copy)]
pub struct OdmOption {
    pub name: &'static str,
    pub kind: &'static str,
    pub default: &'static str,
    /// For an `enum`, its choices between bars.
    pub domain: &'static str,
    pub help: &'static str,
}

pub static ALL: LazyLock<Vec<OdmOption>> = LazyLock::new(|| {
    let option = |line: &'static str| {
        let [name, kind, default, domain, help] =
            Vec::from_iter(line.split('\t')).try_into().expect("five columns");
        OdmOption { name, kind, default, domain, help }
    };
    include_str!("odm_options.tsv").lines().map(option).collect()
});

pub fn find(name: &str) -> Option<&'static OdmOption> {
    ALL.iter().find(|option| option.name == name)
}

/// Reads `NAME` or `NAME=VALUE`.
pub fn parse(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').unwrap_or((text, "true"));
    let name = name.trim_start_matches('-').to_lowercase().replace('_', "-");
    let option = find(&name).filter(|option| option.is_passed());
    let option = option.ok_or_else(|| format!("{name:?} is no option that can be passed to ODM"))?;
    let value = option.read(value).map_err(|fault| format!("{name} {fault}"))?;
    Ok((name, spelled(&value)))
}

/// As ODM's command line has it.
pub fn spelled(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

impl OdmOption {
    pub fn is_passed(&self) -> bool {
        !NOT_PASSED.contains(&self.name)
    }

    /// The error completes a sentence about the option.
    pub fn read(&self, text: &str) -> Result<Value, String> {
        let (text, number) =
            (text.trim(), text.trim().parse().ok().filter(|number: &f64| number.abs() < 1e15));
        let number = number.filter(|&number| match self.domain {
            "float" => true,
            "float > 0.0" => number > 0.0,
            "integer: 1 <= x <= 14" => (1.0..=14.0).contains(&number),
            _ => number >= 0.0,
        });
        let is_plain = !text.contains(SHELL_MARKS) && !text.contains('\0');
        let (value, wanted) = match (self.kind, self.domain) {
            ("bool", _) => {
                (text.to_lowercase().parse::<bool>().ok().map(Value::from), "true or false".into())
            }
            ("int", domain) => (
                number.filter(|number| number.fract() == 0.0).map(|number| (number as i64).into()),
                format!("in the range: {domain}"),
            ),
            ("float", domain) => (number.map(Value::from), format!("in the range: {domain}")),
            // A client may know the stages from another node, and all mean the same here.
            ("enum", _) if self.name == "rerun-from" => (is_plain.then(|| text.into()), "a stage".into()),
            ("enum", choices) => {
                let choice = choices.split('|').find(|choice| choice.eq_ignore_ascii_case(text));
                (choice.map(Value::from), format!("one of {}", choices.replace('|', ", ")))
            }
            // ODM would take anything else for the path of a file to read.
            (_, "json") => {
                let is_json = text.starts_with(['{', '[']) && serde_json::from_str::<Value>(text).is_ok();
                let is_sound = is_plain && (is_json || text.is_empty());
                (is_sound.then(|| text.into()), "a JSON object with no $, ` or backslash".into())
            }
            _ => (is_plain.then(|| text.into()), "text with no $, ` or backslash".into()),
        };
        value.ok_or_else(|| format!("must be {wanted}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_valid_value() {
        assert!(ALL.len() > 70 && ALL.iter().all(|option| option.read(option.default).is_ok()));
    }

    #[test]
    fn values_are_given_odms_spelling_or_refused() {
        let read = |text| parse(text).map(|(name, value)| format!("{name}={value}"));
        for (text, clean) in [
            ("--DSM", "dsm=true"),
            ("pc_quality=High", "pc-quality=high"),
            ("mesh-size=3e5", "mesh-size=300000"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(clean));
        }
        for text in [
            "copy-to=/tmp",
            "copy=/tmp",
            "sm-cluster=x",
            "cameras=/etc/passwd",
            "primary-band=$(id)",
            "crop=-1",
            "crop=nan",
            "mesh-size=1.5",
            "split=3",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
