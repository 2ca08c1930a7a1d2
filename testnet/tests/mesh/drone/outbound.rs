//! Webhooks, S3 and `zipurl`, against servers that the tests run on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{Receiver, channel};

use mesh_testnet::{Node, eventually};
use serde_json::{Value, json};

use super::client::*;
use super::{Gate, odm_mesh, stand_in};
use crate::support::*;
use crate::with_tools::seaweed::Seaweed;

const ALLOWING: &[&str] = &["--nodeodm-allow", "127.0.0.1"];

/// Gives its replies in turn, each a head and a body, and passes on the bodies that it was sent.
fn server(host: &str, replies: Vec<(String, Vec<u8>)>) -> Result<(SocketAddr, Receiver<Vec<u8>>)> {
    let (listener, (sender, bodies)) = (TcpListener::bind((host, 0))?, channel());
    let address = listener.local_addr()?;
    std::thread::spawn(move || -> Result {
        for (head, body) in replies {
            let mut stream = BufReader::new(listener.accept()?.0);
            let lines = Vec::from_iter(
                (&mut stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())),
            );
            let len = lines
                .iter()
                .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut sent = vec![0; len.unwrap_or(0)];
            stream.read_exact(&mut sent)?;
            let head =
                format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            drop(stream.get_mut().write_all(&[head.as_bytes(), &body].concat()));
            drop(sender.send(sent));
        }
        Ok(())
    });
    Ok((address, bodies))
}

fn reply(head: &str, body: Vec<u8>) -> (String, Vec<u8>) {
    (head.into(), body)
}

#[test]
fn webhooks_are_retried_and_sent_though_the_node_that_took_the_task_is_dead() -> Result {
    let (own, own_calls) = server("127.0.0.1", vec![reply("500 Oops", vec![]), reply("200 OK", vec![])])?;
    let ((common, common_calls), gate) = (server("127.0.0.1", vec![reply("200 OK", vec![])])?, Gate::new());
    let common = format!("http://{common}/all");
    let [mut taker, _other] =
        odm_mesh([&[SERVING, NO_SLOTS, &["--nodeodm-webhook", &common], ALLOWING].concat(), ONE_SLOT])?;
    let fields = [
        ("webhook", &format!("http://{own}/")[..]),
        ("options", &options(json!({"primary-band": gate.path()}))),
    ];
    let uuid = Api::of(&taker)?.start(&fields, &photos())?;
    taker.kill();
    gate.open();
    for calls in [&own_calls, &own_calls, &common_calls] {
        let told: Value =
            serde_json::from_slice(&eventually("a webhook is called", || Ok(calls.try_recv().ok()))?)?;
        assert!(
            told["uuid"] == uuid && told["status"]["code"] == 40 && told["images"][2]["filename"] == "c.jpg",
            "{told}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs SeaweedFS in target/seaweedfs"]
fn the_archive_is_in_s3_by_the_time_of_the_webhook() -> Result {
    let (store, (hook, calls)) = (Seaweed::start()?, server("127.0.0.1", vec![reply("200 OK", vec![])])?);
    let flags = [SERVING, ONE_SLOT, &["--nodeodm-s3", "s3://lab/maps"], ALLOWING].concat();
    let node = Node::start_with(|daemon| {
        daemon.args(flags).envs(store.variables()).env("MESH_ODM", stand_in("odm"))
    })?;
    let api = Api::of(&node)?;
    let uuid = api.start(&[("webhook", &format!("http://{hook}/"))], &photos())?;
    eventually("the webhook is called", || Ok(calls.try_recv().ok()))?;
    let archive = bytes_of(api.fetch(&format!("/task/{uuid}/download/all.zip"), &[])?)?;
    assert!(archive.starts_with(b"PK") && store.call(&format!("maps/{uuid}/all.zip"), &[])? == archive);
    Ok(())
}

#[test]
fn an_archive_is_fetched_flat_within_its_limit_and_only_from_allowed_addresses() -> Result {
    let flags =
        [SERVING, ONE_SLOT, &["--nodeodm-allow", "127.0.0.2", "--nodeodm-max-archive", "1MB"]].concat();
    let sound = zipped(&[
        ("../../a.jpg", &BLANK),
        ("/b.jpg", &BLANK),
        ("deep/c.jpg", &BLANK),
        ("__MACOSX/._c.jpg", b""),
    ])?;
    let (forbidden, visits) = server("127.0.0.1", vec![reply("200 OK", sound.clone())])?;
    let redirect = reply(&format!("302 Found\r\nLocation: http://{forbidden}/"), vec![]);
    let bodies = [sound, zipped(&[("zeros.jpg", &[0; 1_000_001])])?, noise(1, 1_000_001), b"<html>".into()];
    let (allowed, _) = server(
        "127.0.0.2",
        bodies.into_iter().map(|body| reply("200 OK", body)).chain([redirect]).collect(),
    )?;
    let ([node], url) = (odm_mesh([&flags])?, format!("http://{allowed}/"));
    let api = Api::of(&node)?;
    let uuid = api.start(&[("zipurl", &url)], &[])?;
    assert_eq!(api.made(&uuid)?["model"]["images"], json!(["a.jpg", "b.jpg", "c.jpg"]));
    for words in ["--nodeodm-max-archive", "--nodeodm-max-archive", "no sound zip", "--nodeodm-allow"] {
        assert_error(api.post("/task/new", &[("zipurl", &url)])?, words);
    }
    for field in ["zipurl", "webhook"] {
        assert_error(
            api.send("/task/new", &[(field, &format!("http://{forbidden}/"))], &photos())?,
            "--nodeodm-allow",
        );
    }
    assert_error(
        api.post("/task/new", &[("zipurl", &format!("http://localhost:{}/", forbidden.port()))])?,
        "--nodeodm-allow",
    );
    assert!(visits.try_recv().is_err());
    Ok(())
}
