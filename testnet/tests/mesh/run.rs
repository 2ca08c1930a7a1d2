//! `meshctl run`, and open jobs through the HTTP API.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use mesh_testnet::{Node, eventually, mesh, until};
use serde_json::{Value, json};

use crate::support::*;

/// Each file's permissions and bytes.
fn tree(folder: &Folder) -> Vec<(PathBuf, u32, String)> {
    let mode =
        |path: &PathBuf| fs::metadata(PathBuf::from(folder.path()).join(path)).unwrap().permissions().mode();
    folder.files().into_iter().map(|(path, hash)| (path.clone(), mode(&path), hash.to_string())).collect()
}

#[test]
#[ignore = "needs GNU parallel"]
fn it_prints_makes_and_exits_as_gnu_parallel_does() -> Result {
    const SET_UP: &str = r#"mkdir -p 's 1' s2 out; echo a >'s 1/r.fq'; echo b >s2/r.fq; seq 300000 >ref; echo old >log
        printf '#!/bin/sh\necho "$@"; echo "to $1" >&2\n' >tool; chmod 750 tool; printf 'n,v\nx,s2/r.fq\n' >sheet"#;
    let nodes = mesh(2, ONE_SLOT)?;
    for line in [
        "-k ./tool {1} {2.} {#} ::: a 'b c' ::: x.y z",
        "-k --tag 'cat {}; wc -l <ref; ./tool {//}' ::: */r.fq",
        "'cd {} && rev r.fq >>r.fq.rev && mkdir -p sub && chmod 600 r.fq' ::: 's 1' s2",
        "'cat {1} {2} >out/{#}.txt; echo same >>log' ::: ref tool :::+ s2/r.fq sheet",
        "-k --colsep , --header : 'cp -p {v} out/{n}; cat s*/*.fq' :::: sheet",
        "-k 'echo {}; echo kept >{}.left; exit {}' ::: 0 1 2 0",
        "'touch -d 1969-12-31 {}; mkdir d{}' ::: old",
        "-k -n2 echo ::: 1 2 3 4 5",
        "-j1 --halt soon,fail=1 'echo {}; exit {}' ::: 0 7 0",
    ] {
        let outcome = |program: &str| -> Result<_> {
            let folder = Folder::new();
            let script = format!(
                "{SET_UP}; {program} {line} 2>$GATE/said || echo exit $?; grep 'to ' $GATE/said || :"
            );
            Ok((bash(&nodes[0], &folder, &script)?, tree(&folder)))
        };
        // With -j1 there, this must have one slot too.
        let ours = if line.starts_with("-j1") { "meshctl run --local" } else { "meshctl run" };
        assert_eq!(outcome(ours)?, outcome("HOME=$GATE parallel")?, "{line}");
    }
    Ok(())
}

#[test]
fn a_line_runs_and_prints_before_the_next_is_written() -> Result {
    let script = "{ echo first; await 'grep first out'; echo second; } | meshctl run echo >out; cat out";
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "first\nsecond");
    Ok(())
}

#[test]
fn a_folder_is_sent_again_if_it_has_changed_while_input_was_awaited() -> Result {
    let script = "mkdir d; touch d/a; { echo d; await 'grep a out'; touch d/b; sleep 1; echo d; } | meshctl run ls >out; xargs <out";
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "a a b");
    Ok(())
}

#[test]
fn a_run_whose_input_breaks_off_is_not_done() -> Result {
    let script = "{ echo fine; head -c 200000 /dev/zero | tr '\\0' x; } | meshctl run echo || echo exit $?
        meshctl jobs | awk 'END { print $2 }'";
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "fine\nexit 1\ncancelled");
    Ok(())
}

#[test]
fn output_that_cannot_land_where_it_was_written_is_no_success() -> Result {
    let script = "for work in 'mkdir -p ../out && echo {} >../out/x' 'echo {} >../../x' 'echo {} | tee -a all >/dev/null'; do
            meshctl run \"$work\" ::: a b || echo exit $?
        done; meshctl run echo ::: fine";
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "exit 2\nexit 2\nexit 1\nfine");
    Ok(())
}

#[test]
fn a_cached_command_is_not_run_again_beside_its_own_output() -> Result {
    let script = "for _ in 1 2; do meshctl run --cache \"echo ran >>$GATE/ran; echo {} >{}.out\" ::: a; done; cat $GATE/ran a.out";
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "ran\na");
    Ok(())
}

#[test]
fn thousands_of_commands_keep_their_order_and_their_files() -> Result {
    let script = "mkdir in; for n in $(seq 1500); do echo $n >in/$n; done
        seq 1500 | meshctl run -k '[ $(ls i${unset}n | wc -l) = 1 ] && tee in/{}.out <in/{}' | cmp - <(seq 1500); cat in/*.out | sort -n | cmp - <(seq 1500); echo same";
    assert_eq!(bash(&mesh(2, ONE_SLOT)?[0], &Folder::new(), script)?, "same");
    Ok(())
}

#[test]
fn no_file_of_the_users_is_lost() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    let script = r#"for name in edited removed unnamed; do echo old >$name; done; touch -d '1 minute ago' *
        meshctl run "touch $GATE/began; until [ -e $GATE/go ]; do sleep 0.05; done; rm removed
            for name in edited un'nam'ed\$nothing; do echo theirs >\$name; done; : " ::: x 2>$GATE/said & run=$!
        await '[ -e $GATE/began ]'; echo mine >edited; touch $GATE/go; wait $run || echo exit $?
        cat edited meshd-conflicts/1/edited removed unnamed .meshd-replaced/*/unnamed; cat $GATE/said"#;
    let printed = bash(&node, &folder, script)?;
    assert!(printed.starts_with("exit 1\nmine\ntheirs\nold\ntheirs\nold\n"), "{printed}");
    assert!(printed.contains("has changed here") && printed.contains("deletion is not applied"), "{printed}");
    Ok(())
}

#[test]
fn ctrl_c_keeps_what_has_finished_and_resume_runs_the_rest() -> Result {
    let script = r#"set -m; work="echo {} >>$GATE/ran; [ {} -lt 3 ] || [ -e $GATE/go ] || sleep 1000; echo {} >{}.out"
        meshctl run --joblog log "$work" ::: 1 2 3 4 & run=$!
        await 'grep 3 $GATE/ran'; kill -INT $run; wait $run || echo exit $?; echo *.out
        await 'meshctl jobs --state cancelled | grep cancelled'; touch $GATE/go
        meshctl run --joblog log --resume "$work" ::: 1 2 3 4; echo *.out; xargs <$GATE/ran"#;
    let printed = bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?;
    assert_eq!(printed, "exit 130\n1.out 2.out\n1.out 2.out 3.out 4.out\n1 2 3 3 4");
    Ok(())
}

#[test]
fn wait_takes_up_a_detached_run_however_late_and_appends_once() -> Result {
    let script = r#"job=$(meshctl run --detach -k --tag 'echo {}; echo {} >{}.out; echo x >>all; [ {} = a ]' ::: a b)
        meshctl wait $job || echo exit $?; await "meshctl status $job | grep '^result'"; rm a.out; sleep 6
        meshctl wait $job || echo exit $?; cat a.out b.out all"#;
    let printed = bash(&mesh(2, ONE_SLOT)?[0], &Folder::new(), script)?;
    assert_eq!(printed, "a\ta\nb\tb\nexit 1\na\ta\nb\tb\nexit 1\na\nb\nx\nx");
    Ok(())
}

#[test]
fn a_run_outlives_the_node_that_it_speaks_to() -> Result {
    let (mut nodes, folder) = (mesh(3, ONE_SLOT)?, Folder::new());
    until("the node names its peers", || {
        let access: Value = serde_json::from_slice(&fs::read(nodes[0].data_dir().join("api.json"))?)?;
        Ok(access["peers"].as_array().is_some_and(|peers| peers.len() == 2))
    })?;
    let script = format!(
        "for n in $(seq 40); do echo $n >$n; done
        {{ seq 20; await 'grep 5 out'; kill -9 {}; seq 21 40; }} | meshctl run -k 'sleep 0.05; cat' >out
        cmp out <(seq 40); echo same",
        nodes[0].pid()?
    );
    assert_eq!(bash(&nodes[0], &folder, &script)?, "same");
    nodes[0].kill();
    Ok(())
}

fn post(node: &Node, path: &str, body: &Value) -> Result<(u16, Value)> {
    let (url, token) = node.access()?;
    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let request = agent.post(format!("{url}{path}")).header("authorization", format!("Bearer {token}"));
    let mut answer = request.content_type("application/json").send(body.to_string())?;
    Ok((
        answer.status().as_u16(),
        serde_json::from_slice(&answer.body_mut().read_to_vec()?).unwrap_or_default(),
    ))
}

#[test]
fn a_task_appended_over_http_gets_the_files_of_those_that_it_comes_after() -> Result {
    let nodes = mesh(2, ONE_SLOT)?;
    let job = json!({"workload": "exec", "version": 3, "params": {"source": "appended"}, "inputs": [], "lease_ms": 60_000});
    let (_, job) = post(&nodes[0], "/v1/jobs", &job)?;
    let (job, task) = (
        job["id"].as_str().unwrap(),
        |number: u32, script: &str, after: &[u32]| json!({"payload": {"commands": [{"number": number, "script": script}]}, "after": after}),
    );
    let (tasks, outputs) = (format!("/v1/jobs/{job}/tasks"), format!("/v1/jobs/{job}/outputs"));
    let first = json!({"first": 0, "tasks": [task(1, "echo a >a", &[]), task(2, "echo b >b", &[])]});
    assert_eq!(post(&nodes[1], &tasks, &first)?.0, 204);
    assert_eq!(post(&nodes[0], &tasks, &first)?.0, 204);
    assert_eq!(post(&nodes[0], &tasks, &json!({"first": 2, "tasks": [task(3, "true", &[2])]}))?.0, 400);
    let (mut query, mut seen) = (json!({"wait_ms": 1000}), Vec::new());
    eventually("both have an output", || {
        let (_, page) = post(&nodes[seen.len() % 2], &outputs, &query)?;
        seen.extend(page["outputs"].as_array().unwrap().iter().map(|output| output["task"].as_u64()));
        query["cursor"] = page["cursor"].clone();
        Ok((seen.len() >= 2).then_some(()))
    })?;
    seen.sort();
    assert_eq!(seen, [Some(0), Some(1)]);
    let last = json!({"first": 2, "tasks": [task(3, "cat a b", &[0, 1])], "seal": true});
    assert_eq!(post(&nodes[1], &tasks, &last)?.0, 204);
    assert_eq!(
        bash(&nodes[0], &Folder::new(), &format!("meshctl wait {job} --out r >&2; cat r/stdout"))?,
        "a\nb"
    );
    Ok(())
}
