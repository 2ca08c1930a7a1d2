//! Clients that reach any node on the mesh's own port, and go on when theirs is lost.

use std::process::Command;

use mesh_testnet::{Node, mesh, program, run, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn api_file(node: &Node) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(node.data_dir().join("api.json"))?)?)
}

fn three_nodes() -> Result<Vec<Node>> {
    let nodes = mesh(3, ONE_SLOT)?;
    until("it lists its peers", || Ok(api_file(&nodes[0])?["peers"][1].is_string())).map(|()| nodes)
}

#[test]
fn a_client_learns_of_nodes_that_are_not_yet_in_the_file() -> Result {
    let nodes = three_nodes()?;
    let mut early = api_file(&nodes[0])?;
    early["peers"] = json!([]);
    std::fs::write(nodes[0].data_dir().join("api.json"), early.to_string())?;
    assert_eq!(nodes[0].ctl(["access"])?.json()?["urls"].as_array().map(Vec::len), Some(3));
    Ok(())
}

#[test]
fn submit_goes_on_when_its_node_is_killed_frozen_or_stopped() -> Result {
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let (nodes, folder) = (three_nodes()?, Folder::new());
        let script = format!("until test -e {}; do sleep 0.1; done; echo {{}}", folder.join("go"));
        let mut submit = nodes[0].ctl_command();
        submit.args(["submit", "exec", "--range", "1..3", "--out", &folder.join("out"), "--", &script]);
        let output = std::thread::scope(|scope| {
            let submitting = scope.spawn(|| run(&mut submit));
            until("it runs", || Ok(nodes[1].ctl(["jobs", "--json"])?.json()?[0]["state"] == "running"))?;
            nodes[0].signal(signal)?;
            folder.add("go", "");
            submitting.join().unwrap()
        })?;
        assert!(output.code == Some(0) && output.stderr.contains("so this goes on at mesh://"), "{output:?}");
        assert_eq!(std::fs::read_to_string(folder.join("out/stdout"))?, "1\n2\n3\n");
        assert_eq!(nodes[1].ctl(["jobs", "--json"])?.json()?.as_array().map(Vec::len), Some(1));
    }
    Ok(())
}

#[test]
fn a_later_command_does_without_a_killed_node_unless_it_is_about_that_node() -> Result {
    let (mut nodes, input) = (three_nodes()?, Folder::of_noise(1, 3 << 20));
    nodes[0].kill();
    nodes[0].ctl(["put", input.path(), "--name", "input"])?.text()?;
    assert_holds(&nodes[0], "input", &input)?;
    assert_refused(&nodes[0].ctl(["nodes"])?, 1, &["no node answers"]);
    Ok(())
}

#[test]
fn the_meshs_port_serves_only_a_client_that_has_its_token() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let (access, address) = (api_file(&node)?, node.own()?["addresses"][0].as_str().unwrap().to_owned());
    let token = access["token"].as_str().unwrap();
    let ask = |url: &str, token: &str| {
        run(program("meshctl").arg("jobs").envs([("MESH_URL", url), ("MESH_TOKEN", token)]))
    };
    ask(&format!("mesh://{address}"), token)?.text()?;
    assert_refused(&ask(&format!("mesh://{address}"), "another")?, 1, &["check MESH_TOKEN"]);

    let script = "import http.client, ssl, sys
address, certificate, token = sys.argv[1:]
context = ssl.create_default_context(cadata=certificate)
context.check_hostname = False
for bearer in (token, 'another'):
    node = http.client.HTTPSConnection(address, context=context)
    node.request('GET', '/v1/jobs', headers={'Authorization': 'Bearer ' + bearer})
    print(node.getresponse().status)";
    let arguments = ["-c", script, &address, access["certificate"].as_str().unwrap(), token];
    assert_eq!(run(Command::new("python3").args(arguments))?.text()?, "200\n401");
    Ok(())
}

#[test]
fn a_submission_with_an_id_makes_one_job_however_often_it_is_sent() -> Result {
    let nodes = mesh(2, ONE_SLOT)?;
    let first = nodes[0].ctl(["submit", "exec", "--json", "--range", "1..1", "--", "true"])?.json()?;
    let id = "0123456789abcdef";
    let submission =
        json!({"id": id, "workload": "exec", "version": 2, "params": first["params"], "inputs": []});
    for node in nodes.iter().chain(&nodes) {
        let (url, token) = node.access()?;
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let request = agent.post(format!("{url}/v1/jobs")).header("authorization", format!("Bearer {token}"));
        let answer = request
            .content_type("application/json")
            .send(submission.to_string())?
            .body_mut()
            .read_to_string()?;
        assert_eq!(answer, json!({"id": id}).to_string());
    }
    nodes[0].ctl(["wait", id])?.text()?;
    assert_eq!(nodes[0].ctl(["jobs", "--json"])?.json()?.as_array().map(Vec::len), Some(2));
    Ok(())
}
