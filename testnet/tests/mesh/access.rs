//! Browsers' sessions, TLS, metrics and the log.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use mesh_testnet::{Node, mesh, program, run, until};
use serde_json::Value;

use crate::support::*;

#[test]
fn a_link_signs_a_browser_in_to_one_node_and_to_nothing_that_runs_code() -> Result {
    let nodes = mesh(2, NO_SLOTS)?;
    let ((url, token), (other_url, _), id) = (nodes[0].access()?, nodes[1].access()?, nodes[0].id()?);
    let link = nodes[0].ctl(["view"])?.text()?;
    let pass = format!("Bearer {}", link.strip_prefix(&format!("{url}/#pass=")).unwrap());
    let sign_in = |url: &str| request("POST", &format!("{url}/v1/session"), &[("authorization", &pass)]);
    assert_eq!(sign_in(&other_url)?.status(), 401);
    let set = sign_in(&url)?.headers()["set-cookie"].to_str()?.to_owned();
    assert!(
        set.contains("HttpOnly")
            && set.contains("SameSite=Strict")
            && !format!("{set}{link}").contains(&token)
    );

    let cookie = format!("other=1; {}", set.split(';').next().unwrap());
    let (bare, from_page) = ([("cookie", &cookie[..])], [("cookie", &cookie[..]), ("mesh-page", "1")]);
    let status = |method, path: &str, headers: &[_]| {
        request(method, &format!("{url}/v1/{path}"), headers).unwrap().status()
    };
    assert_eq!(
        (
            status("GET", "nodes", &bare).as_u16(),
            status("GET", "nodes", &[("authorization", &pass)]).as_u16()
        ),
        (200, 401)
    );
    let drain = format!("nodes/{id}/drain");
    assert_eq!([status("POST", &drain, &bare), status("POST", &drain, &from_page)], [401, 204]);
    let leave = format!("nodes/{id}/leave");
    for (method, path) in
        [("GET", "invite"), ("POST", "jobs"), ("POST", "passes"), ("POST", &leave), ("DELETE", "packs")]
    {
        assert_eq!(status(method, path, &from_page), 401, "{path}");
    }
    assert_eq!(sign_in(&url)?.status(), 401, "a link works once");
    assert_eq!([status("DELETE", "session", &from_page), status("GET", "nodes", &bare)], [204, 401]);
    Ok(())
}

#[test]
fn a_ticket_does_not_stay_on_the_command_line() -> Result {
    let founder = Node::start(NO_SLOTS)?;
    let ticket = founder.ticket()?;
    for flags in [&["--join", &ticket, "--slots=0"][..], &["--slots=0", &format!("--join={ticket}")]] {
        let node = Node::start(flags)?;
        let line = std::fs::read_to_string(format!("/proc/{}/cmdline", node.pid()?))?;
        assert!(line.contains("--slots=0") && !line.contains(&ticket), "{line}");
        assert_eq!(node.access()?.1, founder.access()?.1);
    }
    Ok(())
}

fn make_certificate(folder: &Folder, name: &str) -> Result {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout key.pem -out {name}.pem \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    run(Command::new("openssl").args(words.split_whitespace()).current_dir(folder.path()))?.text()?;
    Ok(std::fs::copy(folder.join(&format!("{name}.pem")), folder.join("cert.pem")).map(drop)?)
}

#[test]
fn both_ports_speak_tls_and_take_a_renewed_certificate() -> Result {
    let folder = Folder::new();
    make_certificate(&folder, "first")?;
    let flags = [
        "--listen=127.0.0.1:0",
        "--api=127.0.0.1:0",
        "--nodeodm=127.0.0.1:0",
        "--slots=0",
        "--tls-cert=cert.pem",
    ];
    let mut node = Node::on(mesh_testnet::Host::LOCALHOST)?;
    assert_refused(&run(node.daemon().args(flags))?, 1, &["both", "--tls-key"]);
    node.spawn(
        node.daemon().args(flags).args(["--tls-key=key.pem", "--group-access"]).current_dir(folder.path()),
    )?;
    node.await_ready()?;
    node.restart()?;
    let path = node.data_dir().join("api.json");
    assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o640);
    let access: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let [https, token, nodeodm] = ["https", "token", "nodeodm"].map(|field| access[field].as_str().unwrap());
    let trusting = |name: &str, url: &str| {
        let variables = [
            ("MESH_URL", url),
            ("MESH_TOKEN", token),
            ("SSL_CERT_FILE", &folder.join(&format!("{name}.pem"))),
        ];
        run(program("meshctl").arg("nodes").envs(variables))
    };
    node.members()?;
    trusting("first", https)?.text()?;
    assert_refused(&trusting("first", nodeodm)?, 1, &["replies 404"]);
    assert!(request("GET", &format!("{}/healthz", https.replace("https", "http")), &[]).is_err());

    make_certificate(&folder, "second")?;
    trusting("second", https)?.text()?;
    assert_refused(&trusting("first", https)?, 1, &["certificate"]);
    Ok(())
}

#[test]
fn a_job_shows_in_the_metrics_and_in_a_log_of_json() -> Result {
    let node = Node::start(&["--slots", "1", "--log-format", "json"])?;
    let status = node.ctl(["submit", "exec", "--json", "--range", "1..3", "--", "true"])?.json()?;
    let (url, lesser) =
        (node.access()?.0, format!("Bearer {}", node.ctl(["token", "add", "prometheus"])?.text()?));
    let scrape = |path: &str| request("GET", &format!("{url}{path}"), &[("authorization", &lesser)]);
    assert_eq!(scrape("/v1/nodes")?.status(), 401);
    let metrics = String::from_utf8(scrape("/metrics")?.into_body())?;
    let value =
        |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    assert_eq!(
        [r#"meshd_jobs{state="done"}"#, r#"meshd_members{state="dead"}"#, "meshd_slots"].map(value),
        [1, 0, 1].map(Some)
    );
    assert!(value("meshd_tasks_done_total") > Some(3) && metrics.ends_with("# EOF\n"), "{metrics}");

    until("the job's end is logged", || Ok(node.log().contains("job_done")))?;
    let lines =
        node.log().lines().map(serde_json::from_str).collect::<std::result::Result<Vec<Value>, _>>()?;
    let of_job = lines.iter().filter(|line| line["job"] == status["id"] && line["level"] == "INFO");
    let mut events = Vec::from_iter(of_job.filter_map(|line| line["event"].as_str()));
    events.sort();
    assert_eq!(events, ["job_done", "job_submitted"]);
    Ok(())
}
