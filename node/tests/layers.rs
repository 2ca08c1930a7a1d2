//! Dependencies point one way.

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
