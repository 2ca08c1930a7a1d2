//! Times and sizes as people type them, in flags and in the configuration file.

use std::time::Duration;

use bytesize::ByteSize;
pub use mesh_workload::{parse_memory as memory, parse_size as size};
use serde::{Deserialize, Deserializer};

pub const MIN_MEMORY: ByteSize = ByteSize::mib(1);
const SPANS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(100 * 365 * 24 * 3600);

/// Letter case does not matter, so `10M`, which could be minutes or months, is refused.
pub fn time(text: &str) -> Result<Duration, String> {
    let mut units = text.split(|character: char| !character.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return Err(format!("{text:?} could mean minutes or months: write min or months"));
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| format!("{text:?} is no time: write it like 90s, 10min, 12h or 30d"))
}

pub fn check_span(name: &str, span: Option<Duration>) -> anyhow::Result<()> {
    anyhow::ensure!(span.is_none_or(|span| SPANS.contains(&span)), "{name} must be from 1s to 100y");
    Ok(())
}

pub fn optional_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref().map(time).transpose().map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_case_or_refused() {
        for (text, seconds) in
            [("10m", 600), ("10 MIN", 600), ("7D", 604_800), ("2 Hours", 7200), ("1h 30m", 5400)]
        {
            assert_eq!(time(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["10M", "1h 10 M", "30", "", "soon", "-1s"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_with_no_unit_is_refused() {
        assert_eq!(memory("512 mb"), Ok(ByteSize::mb(512)));
        assert!(memory("512").unwrap_err().contains("unit"));
        assert!(memory("lots").unwrap_err().contains("like 512MB"));
    }
}
