//! A real S3 server on loopback, and a line to it that fails.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use mesh_testnet::{Host, Server, program_path, run, until};
use serde_json::json;

use crate::support::*;

pub const KEY: &str = "AKIATESTNETKEY";
pub const SECRET: &str = "testnet-secret-of-the-bucket";
/// A little over what one request asks for.
const BYTES_BEFORE_A_CUT: u64 = 5 << 20;
const BUSY: &[u8] = b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

type Variables = [(&'static str, String); 3];

/// It has the bucket `lab`.
pub struct Seaweed {
    _server: Server,
    _home: Folder,
    address: String,
}

impl Seaweed {
    pub fn start() -> Result<Self> {
        let (home, ip) = (Folder::new(), Host::loopback().address);
        let user = json!({"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin", "Read", "Write", "List"]});
        home.add("s3.json", json!({"identities": [user]}).to_string());
        let flags = format!(
            "-logtostderr server -s3 -ip={ip} -dir=. -s3.config=s3.json -s3.port.iceberg=0 -master.telemetry=false \
             -master.electionTimeout=1s -master.volumeSizeLimitMB=256 -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
        );
        let mut weed = Command::new(program_path("../seaweedfs/bin/weed"));
        let server = Server::start(weed.args(flags.split_whitespace()).current_dir(home.path()))?;
        let store = Self { _server: server, _home: home, address: format!("{ip}:8333") };
        until("the bucket is made", || Ok(store.put("", "").is_ok()))?;
        until("it takes objects", || Ok(store.put("first", "bytes").is_ok()))?;
        Ok(store)
    }

    pub fn variables(&self) -> Variables {
        variables_for(&self.address)
    }

    /// By another client than the product's.
    pub fn call(&self, name: &str, words: &[&str]) -> Result<Vec<u8>> {
        let mut curl = Command::new("curl");
        curl.args([
            "-sSf",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &format!("{KEY}:{SECRET}"),
        ]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args(words);
        let output = run(curl.arg(format!("http://{}/lab/{name}", self.address)))?;
        output.text().map(|_| output.stdout)
    }

    pub fn put(&self, name: &str, text: &str) -> Result {
        self.call(name, &["--request", "PUT", "--data-binary", text]).map(drop)
    }

    /// The variables of a way there that turns every fifth connection away and cuts long ones, and a count of both.
    pub fn bad_line(&self) -> Result<(Variables, Arc<AtomicU32>)> {
        let (listener, faults) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicU32::new(0)));
        let (variables, server, count) =
            (variables_for(&listener.local_addr()?.to_string()), self.address.clone(), faults.clone());
        std::thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate().take(10_000) {
                let (server, count) = (server.clone(), count.clone());
                std::thread::spawn(move || relay(&client, (number % 5 > 0).then_some(&server), &count));
            }
        });
        Ok((variables, faults))
    }
}

fn variables_for(address: &str) -> Variables {
    [
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ACCESS_KEY_ID", KEY.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
    ]
}

fn relay(mut client: &TcpStream, server: Option<&String>, faults: &AtomicU32) -> io::Result<()> {
    let Some(server) = server else {
        faults.fetch_add(1, Ordering::Relaxed);
        client.read_exact(&mut [0])?;
        client.write_all(BUSY)?;
        return io::copy(&mut client, &mut io::sink()).map(drop);
    };
    let server = TcpStream::connect(server)?;
    [client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    std::thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut { client }, &mut &server), server.shutdown(Shutdown::Both)));
        let passed = io::copy(&mut (&server).take(BYTES_BEFORE_A_CUT), &mut { client });
        faults.fetch_add(passed.is_ok_and(|bytes| bytes == BYTES_BEFORE_A_CUT).into(), Ordering::Relaxed);
        client.shutdown(Shutdown::Both)
    })
}
