//! Dependencies point one way.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Each top folder, and those whose crates it may depend on.
const LAYERS: [(&str, &[&str]); 6] = [
    ("protocols", &[]),
    ("actors", &["protocols"]),
    ("workloads", &["protocols", "workloads"]),
    ("node", &["protocols", "actors", "workloads"]),
    ("sim", &["protocols", "workloads"]),
    ("testnet", &["protocols", "workloads"]),
];
/// The machines and the workloads do no input or output of the mesh's. Only the client of S3 needs a runtime.
const RUNTIME: [&str; 4] = ["tokio", "libp2p", "ractor", "redb"];

#[test]
fn each_crate_depends_only_on_the_layers_below_it() {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version", "1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let workspace: Value = serde_json::from_slice(&output.stdout).unwrap();
    let layer_of = |path: &Value| {
        let inner = Path::new(path.as_str()?).strip_prefix(workspace["workspace_root"].as_str()?).ok()?;
        Some(inner.iter().next()?.to_str()?.to_owned())
    };
    for package in workspace["packages"].as_array().unwrap() {
        let layer = layer_of(&package["manifest_path"]).unwrap();
        let (_, allowed) = LAYERS.iter().find(|(name, _)| *name == layer).expect("its folder is a layer");
        let is_pure =
            ["protocols", "workloads", "sim"].contains(&&layer[..]) && package["name"] != "mesh-in-place";
        for used in package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"] != "dev") {
            let is_allowed = match layer_of(&used["path"]) {
                Some(other) => allowed.contains(&&other[..]),
                None => !is_pure || RUNTIME.iter().all(|name| used["name"] != *name),
            };
            assert!(is_allowed, "{} must not depend on {}", package["name"], used["name"]);
        }
    }
}

/// Each module of `protocols`, and each name that its root passes on, with its paragraph in `lib.rs`.
fn ranks(root: &str) -> BTreeMap<&str, usize> {
    let mut ranks = BTreeMap::new();
    for (rank, paragraph) in root.split("\n\n").enumerate() {
        let modules =
            paragraph.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
        ranks.extend(modules.map(|name| (name.trim_end_matches(';'), rank)));
    }
    for statement in root.split("pub use ").skip(1) {
        let mut names = words(statement);
        let rank = ranks[names.next().unwrap()];
        ranks.extend(names.map(|name| (name, rank)));
    }
    ranks
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// What the code names at the crate's root, by `crate::` or by enough of `super::`.
fn names_at_root(code: &str, depth: usize) -> Vec<&str> {
    let up = "super::".repeat(depth);
    let paths = code.split("crate::").skip(1).chain(code.split(&up).skip(1));
    let items = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![path],
    });
    items.filter_map(|item| words(item).next()).collect()
}

#[test]
fn each_module_of_protocols_uses_only_those_above_it() {
    let source = Path::new("../protocols/src");
    let root = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let (ranks, mut checked) = (ranks(&root), 0);
    let files = walkdir::WalkDir::new(source).into_iter().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|file| file.is_file() && !file.ends_with("lib.rs")) {
        let (inner, text) = (file.strip_prefix(source).unwrap(), std::fs::read_to_string(&file).unwrap());
        let own = ranks[words(inner.to_str().unwrap()).next().unwrap()];
        let depth = inner.iter().count() - usize::from(inner.ends_with("mod.rs"));
        let code =
            text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        for name in names_at_root(&String::from_iter(code), depth) {
            assert!(ranks[name] <= own, "{} must not use {name}", inner.display());
            checked += 1;
        }
    }
    assert!(checked > 500 && ranks["Node"] > ranks["scheduler"] && ranks["scheduler"] > ranks["job"]);
}
