//! Lists the dashboard's files, with the libraries that it uses, for the program to include.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const PAGES: &str = "dashboard/pages";
/// Each with its place in Debian's packages, and in npm's.
const LIBRARIES: [(&str, &str, &str); 3] = [
    ("lib/leaflet.js", "leaflet/leaflet.min.js", "leaflet/dist/leaflet.js"),
    ("lib/leaflet.css", "leaflet/leaflet.css", "leaflet/dist/leaflet.css"),
    ("lib/chart.js", "chart.js/chart.min.js", "chart.js/dist/chart.min.js"),
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PAGES}");
    let mut files = Vec::new();
    for entry in fs::read_dir(PAGES)? {
        let entry = entry?;
        files.push((entry.file_name().to_string_lossy().into_owned(), entry.path().canonicalize()?));
    }
    for (name, of_debian, of_npm) in LIBRARIES {
        let places = [
            Path::new("/usr/share/javascript").join(of_debian),
            Path::new("dashboard/node_modules").join(of_npm),
        ];
        let found = places.iter().find_map(|place| place.canonicalize().ok());
        println!("cargo::rerun-if-changed={}", found.as_ref().unwrap_or(&places[0]).display());
        match found {
            Some(path) => files.push((name.into(), path)),
            None => println!(
                "cargo::warning=the dashboard will lack {name}: install libjs-leaflet and libjs-chart.js"
            ),
        }
    }
    files.sort();
    let rows: String =
        files.iter().map(|(name, path)| format!("({name:?}, include_bytes!({path:?})),")).collect();
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("dashboard.rs"),
        format!("&[{rows}]"),
    )
}
