//! Without the secret or the token nothing can be had, and little can be cost.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use mesh_protocols::{Secret, Ticket};
use mesh_testnet::{Flood, Node, mesh, process, program, run};
use serde_json::Value;

use crate::midway::Midway;
use crate::support::*;

const PUBLIC_ROUTES: [&str; 2] = ["get /healthz", "delete /v1/session"];
const HALF_OPEN: usize = 3000;
/// Half of what the flood leaves unfinished.
const MAX_GROWTH_BYTES: u64 = 90 << 20;

#[test]
fn the_api_takes_the_token_of_any_node() -> Result {
    let nodes = mesh(2, NO_SLOTS)?;
    let ((url, _), (_, token)) = (nodes[0].access()?, nodes[1].access()?);
    assert_eq!(fs::metadata(nodes[0].data_dir().join("api.json"))?.permissions().mode() & 0o777, 0o600);
    let with_token =
        |token| run(program("meshctl").arg("nodes").env("MESH_URL", &url).env("MESH_TOKEN", token));
    with_token(&token[..])?.text()?;
    assert_refused(&with_token(&token[1..])?, 1, &["token", "api.json"]);
    Ok(())
}

#[test]
fn every_route_but_the_public_ones_answers_401_without_the_token() -> Result {
    let node = Node::start(NO_SLOTS)?;
    let (url, token) = node.access()?;
    let call = |method: &str, path: &str, credentials: Option<&str>| -> Result<(u16, String)> {
        let headers = Vec::from_iter(credentials.map(|credentials| ("authorization", credentials)));
        let response = request(&method.to_uppercase(), &format!("{url}{path}"), &headers)?;
        Ok((response.status().as_u16(), String::from_utf8(response.into_body())?))
    };
    let description: Value = serde_json::from_str(&call("get", "/openapi.json", None)?.1)?;
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > PUBLIC_ROUTES.len());
    let wrong = [String::from("Bearer"), format!("Bearer {}", &token[1..]), format!("Basic {token}")];
    for (route, operations) in paths {
        let path = route.replace("{id}", "0");
        for method in operations.as_object().unwrap().keys() {
            let is_public = PUBLIC_ROUTES.contains(&&format!("{method} {route}")[..]);
            assert_eq!(operations[method]["security"].is_null(), is_public, "{method} {route}");
            for credentials in wrong.iter().map(|text| Some(&text[..])).chain([None]) {
                assert_eq!(call(method, &path, credentials)?.0 != 401, is_public, "{method} {route}");
            }
            // The list names no route that is not there. One of them would replace the token.
            if route != "/v1/rekey" {
                let (code, body) = call(method, &path, Some(&format!("Bearer {token}")))?;
                assert!(![401, 404, 405].contains(&code), "{method} {route}: {body}");
            }
        }
    }
    assert_eq!(call("get", "/unknown", None)?.0, 401);
    let text = description.to_string();
    for name in text.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(description["components"]["schemas"][name].is_object(), "{name} is not described");
    }
    Ok(())
}

#[test]
fn a_late_body_never_ends_a_connection_unannounced() -> Result {
    let node = Node::start(NO_SLOTS)?;
    let (url, token) = node.access()?;
    let post = |token: &str| -> Result<BufReader<TcpStream>> {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://"))?;
        let head = "POST /v1/uploads HTTP/1.1\r\nhost: node\r\ncontent-length: 4\r\nexpect: 100-continue";
        write!(stream, "{head}\r\nauthorization: Bearer {token}\r\n\r\n")?;
        Ok(BufReader::new(stream))
    };
    let head = |stream: &mut BufReader<TcpStream>| {
        stream.lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect::<Vec<_>>()
    };
    let refusal = head(&mut post("wrong")?);
    assert!(refusal[0].contains("401") && refusal.contains(&"connection: close".into()), "{refusal:?}");

    let mut stream = post(&token)?;
    assert_eq!(head(&mut stream), ["HTTP/1.1 100 Continue"], "the body is read before the answer");
    stream.get_mut().write_all(b"null")?;
    let answer = head(&mut stream);
    assert!(answer[0].contains("200") && !answer.contains(&"connection: close".into()), "{answer:?}");
    Ok(())
}

#[test]
fn a_flood_costs_bounded_memory_and_keeps_out_no_job_member_or_client() -> Result {
    let mut mesh = Midway::new()?;
    mesh.nodes[0].restart()?;
    let target = &mesh.nodes[1];
    let (memory, files) = (target.peak_memory_bytes()?, process::open_files(target.pid()?)?);
    mesh.resume()?;
    let flood = Flood::new(target, HALF_OPEN)?;
    let (grown, opened) =
        (target.peak_memory_bytes()? - memory, process::open_files(target.pid()?)?.saturating_sub(files));
    assert!(grown < MAX_GROWTH_BYTES && opened < HALF_OPEN, "{grown} bytes and {opened} files");

    let other_mesh = Ticket { secret: Secret::found([7; 32]), ..target.ticket()?.parse()? }.to_string();
    let _member = target.invite(NO_SLOTS)?;
    let refusal = Node::start(&["--slots", "0", "--join", &other_mesh]).err().unwrap().to_string();
    assert!(refusal.contains("refused the ticket"), "{refusal}");
    mesh.assert_finishes_at(1)?;
    target.await_alive(4)?;
    drop(flood);
    Ok(())
}
