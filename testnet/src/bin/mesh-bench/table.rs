//! The table that `docs/internals/performance.md` shows.

pub struct Row {
    what: String,
    ours: String,
    theirs: String,
    comparison: String,
}

/// Three significant digits, or a whole number.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

impl Row {
    fn new(
        what: impl Into<String>,
        unit: &str,
        ours: f64,
        (peer, theirs): (&str, f64),
        comparison: String,
    ) -> Self {
        let (ours, theirs) = (format!("{} {unit}", figure(ours)), format!("{peer}: {}", figure(theirs)));
        Self { what: what.into(), ours, theirs, comparison }
    }

    pub fn of_times(what: impl Into<String>, unit: &str, ours: f64, peer: (&str, f64)) -> Self {
        Self::new(what, unit, ours, peer, format!("{} times", figure(peer.1 / ours)))
    }

    pub fn of_rates(what: impl Into<String>, ours: f64, peer: (&str, f64)) -> Self {
        Self::new(what, "a second", ours, peer, format!("{} times", figure(ours / peer.1)))
    }

    pub fn of_share(what: impl Into<String>, ours: f64, bare: f64) -> Self {
        let comparison = format!("{:.1}% is the mesh's", 100.0 * (1.0 - bare / ours));
        Self::new(what, "CPU-s", ours, ("A bare worker", bare), comparison)
    }
}

pub fn print(rows: &[Row]) {
    if !rows.is_empty() {
        println!("\n| Comparison | The mesh | Its peer | Gain |\n| --- | ---: | ---: | ---: |");
    }
    for Row { what, ours, theirs, comparison } in rows {
        println!("| {what} | {ours} | {theirs} | {comparison} |");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_figure_has_three_digits() {
        assert_eq!([0.78649, 27.54, 8429.4].map(super::figure), ["0.786", "27.5", "8429"]);
    }
}
