//! `parse` and the policies on real daemons.

use mesh_testnet::{Node, mesh};

use crate::support::*;

/// Every way to bracket a sentence ties. The hundred tags make it cost enough for many tasks.
fn grammar_and_sentences() -> Folder {
    let (folder, tags) = (Folder::new(), 0..100);
    let rules = tags.flat_map(|one| (0..20).map(move |other| format!("T{one} -> T{other} T{one} [0.025]\n")));
    let words = (0..100).map(|tag| format!("T{tag} -> 'w{tag}' [0.5]\n"));
    folder.add("grammar.pcfg", String::from_iter(rules.chain(words)).as_bytes());
    let line = |number: usize| {
        String::from_iter((0..number % 60).map(|at| format!("w{} ", (number + at) % 20))) + "w0\n"
    };
    folder.add("in.txt", String::from_iter((0..1200).map(line).chain(["unheard\n".into()])).as_bytes());
    folder
}

#[test]
fn one_node_and_three_give_one_result_under_every_policy() -> Result {
    let (folder, out) = (grammar_and_sentences(), Folder::new());
    let submit = [
        "submit",
        "parse",
        &folder.join("in.txt"),
        "--grammar",
        &folder.join("grammar.pcfg"),
        "--no-cache",
        "--json",
    ];
    let status = |node: &Node, flags: &[&str]| {
        let output = node.ctl(submit.iter().chain(flags))?;
        assert_eq!(output.code, Some(3), "{output:?}");
        anyhow::Ok(serde_json::from_slice::<serde_json::Value>(&output.stdout)?)
    };
    let alone = status(&Node::start(ONE_SLOT)?, &["--out", out.path()])?;
    assert_eq!(
        (&alone["tallies"]["trees"], &alone["devices"]["cpu"]["records"]),
        (&1200.into(), &1201.into())
    );
    assert!(
        alone["tasks"]["total"].as_u64() > Some(3) && alone["devices"]["cpu"]["busy_ms"].as_u64() > Some(0),
        "{alone}"
    );
    assert_eq!(out.lines("errors.jsonl")[0]["key"], "in.txt:1201");
    let nodes = mesh(3, ONE_SLOT)?;
    for policy in ["steal", "static", "interleave", "threshold"] {
        let together = status(&nodes[0], &["--policy", policy])?;
        assert_eq!((&together["result"], &together["policy"]), (&alone["result"], &policy.into()));
    }
    Ok(())
}

#[test]
fn a_bad_grammar_or_setting_is_refused_before_any_job() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, grammar_and_sentences());
    folder.add("bad.pcfg", b"S -> 'a' [1.0]\nS -> 'b'\n");
    for (grammar, flags, code, said) in [
        ("bad.pcfg", &[][..], 1, "bad.pcfg, line 2"),
        ("grammar.pcfg", &["--threshold", "2"], 2, "needs --policy threshold"),
        ("grammar.pcfg", &["--policy", "static", "--gpu-gain", "nan"], 2, "from 0.01 to 10000"),
    ] {
        let output = node.ctl(
            ["submit", "parse", &folder.join("in.txt"), "--grammar", &folder.join(grammar)]
                .iter()
                .chain(flags),
        )?;
        assert!(output.code == Some(code) && output.stderr.contains(said), "{output:?}");
    }
    assert_eq!(node.ctl(["jobs", "--json"])?.json()?, serde_json::json!([]));
    Ok(())
}
