//! The NodeODM API, with the stand-in for ODM.

use mesh_testnet::{process, until};
use serde_json::{Value, json};

use super::client::*;
use super::{Gate, blank_photo, odm_mesh};
use crate::support::*;

const UUID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

fn held_by(gate: &Gate) -> String {
    options(json!({"primary-band": gate.path()}))
}

#[test]
fn a_task_is_uploaded_to_one_node_and_outlives_it() -> Result {
    let [mut taker, other] = odm_mesh([&[SERVING, NO_SLOTS].concat(), &[SERVING, ONE_SLOT].concat()])?;
    let (first, second, large) = (Api::of(&taker)?, Api::of(&other)?, blank_photo(&noise(1, 5 << 20)));
    let chosen =
        options(json!({"dsm": "true", "cog": false, "pc-quality": "low", "unknown": 1, "copy-to": "/tmp"}));
    assert_eq!(
        first.send("/task/new/init", &[("set-uuid", UUID), ("name", "<b>"), ("options", &chosen)], &[])?,
        json!({"uuid": UUID})
    );
    let (upload, commit) = (format!("/task/new/upload/{UUID}"), format!("/task/new/commit/{UUID}"));
    assert_eq!(first.send(&upload, &[], &[])?["noRetry"], true);
    assert_error(first.send(&upload, &[], &[("..", &large)])?, "no name");
    for file in [
        ("a.jpg", &large[..]),
        ("a.jpg", &large),
        ("../../a.jpg", b"other"),
        ("a.jpg", b"other"),
        ("b.jpg", b""),
        ("points.txt", b"x"),
        ("x.zip", b"x"),
        ("points.txt", b"corrected"),
        ("Thumbs.db", b"x"),
    ] {
        assert_eq!(first.send(&upload, &[], &[file])?, json!({"success": true}));
    }
    assert_eq!(first.post(&commit, &[])?, json!({"uuid": UUID}));
    assert_error(first.post(&commit, &[])?, "already");
    taker.kill();

    let (made, info) = (second.made(UUID)?, second.info(UUID)?);
    assert_eq!(made["model"]["images"], json!(["a.jpg", "a_.jpg", "b.jpg"]));
    assert_eq!(made["notes"], json!(["gcp_list.txt", "task_output.txt"]));
    assert_eq!(
        made["arguments"],
        json!(["--max-concurrency=1", "--cog", "--dsm", "--gltf", "--pc-ept", "--pc-quality=low"])
    );
    assert!(info["name"] == "<b>" && info["imagesCount"] == 3 && info["progress"] == 100, "{info}");
    assert_eq!(info["options"].to_string(), options(json!({"dsm": true, "cog": false, "pc-quality": "low"})));
    assert_eq!(
        second.get(&format!("/task/{UUID}/output?line=-3"))?,
        json!(["odm: [INFO]    Found 3 usable images", "odm: [INFO]    Running opensfm stage", "Done"])
    );
    assert_eq!(second.get("/task/list")?, json!([{"uuid": UUID}]));
    assert_error(second.send("/task/new/init", &[("set-uuid", UUID)], &[])?, "already");
    assert!(!second.results(UUID)?.contains_key("odm_report/link"));
    until("the dead node is known to be", || Ok(other.members()?[1]["state"] == "dead"))?;
    second.await_code(&second.start(&[], &photos())?, 40)?;
    Ok(())
}

#[test]
fn downloads_honour_ranges() -> Result {
    let [node] = odm_mesh([&[SERVING, ONE_SLOT].concat()])?;
    let api = Api::of(&node)?;
    let uuid = api.start(&[], &photos())?;
    api.await_code(&uuid, 40)?;
    let route = format!("/task/{uuid}/download/all.zip");
    let whole = bytes_of(api.fetch(&route, &[])?)?;
    let size = whole.len();
    for (asked, range) in [
        ("0-0", 0..1),
        ("1000000-6000000", 1_000_000..6_000_001),
        ("-22", size - 22..size),
        ("9999999-", 9_999_999..size),
        ("5-99999999", 5..size),
    ] {
        let response = api.fetch(&route, &[("range", &format!("bytes={asked}"))])?;
        assert_eq!(response.status(), 206);
        assert_eq!(
            response.headers()["content-range"],
            format!("bytes {}-{}/{size}", range.start, range.end - 1)
        );
        assert!(bytes_of(response)? == whole[range], "{asked}");
    }
    assert_eq!(api.fetch(&route, &[("range", &format!("bytes={size}-"))])?.status(), 416);
    assert_eq!(api.fetch(&route, &[("range", "bytes=0-0"), ("if-range", "\"older\"")])?.status(), 200);
    assert_error(api.get(&format!("/task/{uuid}/download/images.json"))?, "Invalid asset");
    Ok(())
}

#[test]
fn tasks_queue_and_are_cancelled_restarted_and_removed_from_any_node() -> Result {
    let flags = [
        SERVING,
        &["--slots", "4", "--nodeodm-parallel", "1", "--nodeodm-cores", "2", "--nodeodm-photo-memory", "1MB"],
    ]
    .concat();
    let (nodes, gate, done) = (odm_mesh([&flags, &flags])?, Gate::new(), json!({"success": true}));
    let (one, other) = (Api::of(&nodes[0])?, Api::of(&nodes[1])?);
    let first = one.start(&[("options", &held_by(&gate))], &photos())?;
    let (running, second) = (gate.await_visitor()?, other.start(&[], &photos())?);
    let waiting = one.info(&second)?;
    assert!(waiting["status"]["code"] == 10 && waiting["processingTime"] == -1, "{waiting}");
    assert!(one.get("/info")?["taskQueueCount"] == 2 && other.info(&first)?["status"]["code"] == 20);
    until("its stage shows", || Ok(other.info(&first)?["progress"] == 5))?;
    assert_error(one.get(&format!("/task/{second}/download/all.zip"))?, "not ready");
    assert_eq!(other.post("/task/restart", &[("uuid", &first)])?["success"], false);

    assert_eq!(
        [
            other.post("/task/cancel", &[("uuid", &first)])?,
            one.post_json("/task/cancel", json!({"uuid": first}))?
        ],
        [done.clone(), done.clone()]
    );
    until("ODM has been ended", || Ok(!process::is_running(running)))?;
    assert_eq!(one.made(&second)?["arguments"][0], "--max-concurrency=2");
    other.await_code(&first, 50)?;
    assert_eq!(
        other.post(
            "/task/restart",
            &[
                ("uuid", &first),
                ("options", &options(json!({"max-concurrency": 1, "rerun-from": "dataset"})))
            ]
        )?,
        done
    );
    assert_eq!(one.made(&first)?["arguments"][0], "--max-concurrency=1");
    assert_eq!(one.post("/task/cancel", &[("uuid", &first)])?, done);
    other.await_code(&first, 50)?;

    assert_eq!(other.post("/task/remove", &[("uuid", &first)])?, done);
    assert_error(other.post("/task/remove", &[("uuid", &first)])?, "not found");
    assert_eq!(other.post("/task/remove", &[])?, json!({"error": "uuid param missing."}));
    until("one task is left", || Ok(one.get("/task/list")? == json!([{"uuid": second}])))
}

#[test]
fn a_task_starts_only_where_its_memory_fits() -> Result {
    let small = [SERVING, ONE_SLOT, &["--memory", "1GB", "--nodeodm-photo-memory", "500MB"]].concat();
    let nodes = odm_mesh([&small, &["--slots", "1", "--memory", "2GB"]])?;
    let (api, gate) = (Api::of(&nodes[0])?, Gate::new());
    let uuid = api.start(&[("options", &held_by(&gate))], &photos())?;
    let parent = |&id: &i32| Some(procfs::process::Process::new(id).ok()?.stat().ok()?.ppid);
    let ancestors = Vec::from_iter(std::iter::successors(Some(gate.await_visitor()? as i32), parent));
    assert!(ancestors.contains(&(nodes[1].pid()? as i32)));
    gate.open();
    api.await_code(&uuid, 40)?;
    assert_error(
        api.send("/task/new", &[], &[&photos()[..], &[("d.jpg", b"d"), ("e.jpg", b"e")]].concat())?,
        "of memory",
    );
    Ok(())
}

#[test]
fn a_submodel_of_odms_own_split_merge_is_run_from_its_seed() -> Result {
    let flags = [SERVING, ONE_SLOT, &["--nodeodm-max-archive", "1MB"]].concat();
    let ([node], gate) = (odm_mesh([&flags])?, Gate::new());
    let api = Api::of(&node)?;
    let seeded = |entries: &[File<'_>]| {
        let fields =
            [("skipPostProcessing", "true"), ("outputs", r#"["opensfm/reconstruction.json", "missing"]"#)];
        api.start(&fields, &[&photos()[..], &[("seed.zip", &zipped(entries)?)]].concat())
    };
    api.start(&[("options", &held_by(&gate))], &photos())?;
    let uuid = seeded(&[
        ("opensfm/split_merge_stop_at_reconstruction.txt", b""),
        ("odm_georeferencing/coords.txt", b"seeded"),
    ])?;
    let waiting = api.get(&format!("/task/{uuid}/info?with_output=-3"))?;
    assert!(
        waiting["status"]["code"] == 20
            && waiting["processingTime"].as_u64().is_some()
            && waiting["output"][2].is_string(),
        "{waiting}"
    );
    gate.open();
    let results = api.results(&uuid)?;
    assert!(
        results.len() == 1
            && serde_json::from_slice::<Value>(&results["opensfm/reconstruction.json"])?["origin"]
                == "seeded"
    );
    for (entry, cause) in [
        (("../escaped", &b"x"[..]), "outside the project"),
        (("zeros", &[0; 1_000_001]), "--nodeodm-max-archive"),
    ] {
        let failed = api.await_code(&seeded(&[entry])?, 30)?;
        assert!(failed["status"]["errorMessage"].as_str().unwrap().contains(cause), "{failed}");
    }
    Ok(())
}

#[test]
fn bad_fields_are_refused_at_the_start_and_a_failed_run_says_why() -> Result {
    let [node] = odm_mesh([&[SERVING, ONE_SLOT].concat()])?;
    let api = Api::of(&node)?;
    let bad = options(json!({"mesh-size": "many", "primary-band": "$(id)"}));
    let faults: Value = serde_json::from_str(
        api.send("/task/new/init", &[("options", &bad)], &[])?["error"].as_str().unwrap(),
    )?;
    assert_eq!([&faults[0]["name"], &faults[1]["name"]], ["mesh-size", "primary-band"]);
    for (field, words) in [
        (("options", "{"), "JSON"),
        (("outputs", r#"["../x"]"#), "within"),
        (("webhook", "file:///x"), "http"),
        (("set-uuid", "../x"), "no UUID"),
    ] {
        assert_error(api.send("/task/new/init", &[field], &[])?, words);
    }
    assert_error(api.send("/task/new", &[], &[])?, "at least 1 file");
    let failed = api.await_code(&api.start(&[], &[&photos()[..], &[("bad.jpg", &BLANK)]].concat())?, 30)?;
    assert!(failed["status"]["errorMessage"].as_str().unwrap().contains("could not process"), "{failed}");
    let described = api.get("/options")?;
    assert!(
        described
            .as_array()
            .unwrap()
            .iter()
            .all(|option| option.as_object().unwrap().len() == 5 && option["value"].is_string())
    );
    Ok(())
}

#[test]
fn a_token_opens_only_this_api_and_only_until_it_is_revoked() -> Result {
    let nodes = odm_mesh([NO_SLOTS, &[SERVING, NO_SLOTS].concat()])?;
    let mut api = Api::of(&nodes[1])?;
    api.token = nodes[0].ctl(["token", "add", "webodm"])?.text()?;
    until("the token opens the API", || Ok(api.get("/info")?["version"] == "2.2.4"))?;
    assert_refused(&nodes[1].ctl(["token", "add", "webodm"])?, 1, &["already"]);
    assert_eq!(nodes[1].ctl(["token", "ls"])?.text()?, "webodm");
    let mut meshctl = mesh_testnet::program("meshctl");
    assert_refused(
        &mesh_testnet::run(
            meshctl.arg("nodes").env("MESH_URL", nodes[1].access()?.0).env("MESH_TOKEN", &api.token),
        )?,
        1,
        &["token"],
    );

    nodes[0].ctl(["token", "rm", "webodm"])?.text()?;
    until("the token is refused", || Ok(api.get("/info")?["error"].is_string()))?;
    for (route, operations) in api.get("/swagger.json")?["paths"].as_object().unwrap() {
        let route = route.replace("{uuid}", UUID);
        let reply = if operations["get"].is_object() { api.get(&route)? } else { api.post(&route, &[])? };
        let is_refused =
            reply["error"].as_str().is_some_and(|error| error.starts_with("Invalid authentication token"));
        assert_eq!(is_refused, !route.starts_with("/auth"), "{route}");
    }
    assert_eq!([api.fetch("/", &[])?.status(), api.fetch("/nothing", &[])?.status()], [200, 404]);
    Ok(())
}

#[test]
fn a_token_sees_only_its_own_tasks_and_reaches_no_loopback_address() -> Result {
    let [node] = odm_mesh([&[SERVING, ONE_SLOT].concat()])?;
    let api_of = |name| {
        let mut api = Api::of(&node)?;
        api.token = node.ctl(["token", "add", name])?.text()?;
        anyhow::Ok(api)
    };
    let (operator, owner, other) = (Api::of(&node)?, api_of("owner")?, api_of("other")?);
    owner.send("/task/new/init", &[("set-uuid", UUID)], &[])?;
    let (upload, commit) = (format!("/task/new/upload/{UUID}"), format!("/task/new/commit/{UUID}"));
    owner.send(&upload, &[], &photos())?;
    assert_error(other.send(&upload, &[], &photos())?, "not found");
    assert_error(other.post(&commit, &[])?, "not found");
    assert_error(other.post("/task/remove", &[("uuid", UUID)])?, "not found");
    owner.post(&commit, &[])?;
    for route in ["info", "output", "download/all.zip"] {
        assert_error(other.get(&format!("/task/{UUID}/{route}"))?, "not found");
    }
    for route in ["/task/cancel", "/task/restart", "/task/remove"] {
        assert_error(other.post(route, &[("uuid", UUID)])?, "not found");
    }
    operator.start(&[], &photos())?;
    let listed = |api: &Api| api.get("/task/list").unwrap().as_array().unwrap().len();
    assert_eq!([&operator, &owner, &other].map(listed), [2, 1, 0]);
    node.ctl(["token", "rm", "owner"])?.text()?;
    api_of("owner")?.await_code(UUID, 40)?;

    let own = std::net::TcpListener::bind("127.0.0.1:0")?;
    let port = own.local_addr()?.port();
    for (field, host) in [("zipurl", "127.0.0.1"), ("zipurl", "localhost"), ("webhook", "127.0.0.1")] {
        assert_error(
            other.post("/task/new", &[(field, &format!("http://{host}:{port}/"))])?,
            "--nodeodm-allow",
        );
    }
    own.set_nonblocking(true)?;
    assert!(own.accept().is_err());
    Ok(())
}
