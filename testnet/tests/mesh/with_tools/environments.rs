//! `--requirements` and `--conda`, with packages that the tests make.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use mesh_testnet::{Node, Output, program_path, run};
use serde_json::json;

use crate::support::*;

const PASSWORD: &str = "hunter2-of-the-index";
/// Conda's own.
const PLACEHOLDER: &str = "/opt/anaconda1anaconda2anaconda3";

/// A user's folder, with a home and caches of its own.
struct User(Folder);

impl User {
    fn meshctl(&self, node: &Node) -> Command {
        let (mut command, search) = (node.ctl_command(), std::env::var("PATH").unwrap_or_default());
        command
            .current_dir(self.0.path())
            .env("PATH", format!("{search}:{}", program_path("../peers/bin").display()));
        command.envs(["HOME", "XDG_CACHE_HOME", "MAMBA_ROOT_PREFIX"].map(|name| (name, self.0.join("home"))));
        command.env("UV_PYTHON_DOWNLOADS", "never").env("UV_NO_CONFIG", "1").env("no_proxy", "*");
        command
    }

    /// Gives how `meshctl` ended, and what the commands printed.
    fn exec(&self, node: &Node, flags: &[&str], script: &str) -> Result<(Output, String)> {
        let (out, mut command) = (Folder::new(), self.meshctl(node));
        let output =
            run(command.args(["submit", "exec", "--out", out.path()]).args(flags).args(["--", script]))?;
        Ok((output, fs::read_to_string(out.join("stdout")).unwrap_or_default()))
    }

    /// `module` is Python's `zipfile` or `tarfile`.
    fn archive(&self, module: &str, name: &str, files: &[(&str, &str)]) -> Result {
        let (tree, path) = (Folder::new(), self.0.join(name));
        files.iter().for_each(|(name, text)| tree.add(name, text));
        self.0.add(name, "");
        run(Command::new("chmod").args(["-R", "+x", tree.path()]))?.text()?;
        let mut python = Command::new("python3");
        let tops = BTreeSet::from_iter(files.iter().filter_map(|(name, _)| name.split('/').next()));
        python.args(["-m", module, "-c", &path]).args(tops);
        run(python.current_dir(tree.path()))?.text().map(drop)
    }

    /// Its one package has a script and a binary file that know where they are, and sets a variable.
    fn with_conda_channel() -> Result<Self> {
        let user = Self(Folder::new());
        let index = json!({"name": "where", "version": "1", "build": "0", "build_number": 0, "depends": []});
        let long = format!("{:_<255}", "/placeholder");
        let files = [
            ("info/index.json", &index.to_string()[..]),
            ("info/files", "bin/where\nshare/where\netc/conda/activate.d/where.sh\n"),
            ("info/has_prefix", &format!("{PLACEHOLDER} text bin/where\n{long} binary share/where\n")),
            (
                "bin/where",
                &format!(
                    "#!/bin/sh\ncat \"$(tr -d '\\0' <{PLACEHOLDER}/share/where)\" >/dev/null && echo found\n"
                ),
            ),
            ("share/where", &format!("\0{long}/bin/where\0")),
            ("etc/conda/activate.d/where.sh", "echo hello; export WHERE=$CONDA_PREFIX/share/where\n"),
        ];
        user.archive("tarfile", "channel/noarch/where-1-0.tar.bz2", &files)?;
        let listed = json!({"info": {"subdir": "noarch"}, "packages": {"where-1-0.tar.bz2": index}});
        user.0.add("channel/noarch/repodata.json", listed.to_string());
        for (name, package) in [("environment.yml", "where"), ("bad.yml", "nowhere")] {
            let channels = format!("channels: [\"file://{}\", nodefaults]", user.0.join("channel"));
            user.0.add(name, format!("\u{feff}{channels}\r\ndependencies:\r\n  - {package}\r\n"));
        }
        Ok(user)
    }
}

/// Answers every request with the same bytes. Returns its address.
fn serve(body: Vec<u8>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(|line| line.ok()).find(String::is_empty);
            let head =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    Ok(address)
}

#[test]
#[ignore = "needs uv in target/peers"]
fn uv_gives_commands_a_python_with_packages_and_scripts_but_no_password() -> Result {
    const WHEEL: &str = "greet-1-py3-none-any.whl";
    let (node, user) = (Node::start(ONE_SLOT)?, User(Folder::new()));
    let files = [
        ("greet.py", "def main(): print('hello')\n"),
        ("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n"),
        ("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n"),
        ("greet-1.dist-info/RECORD", ""),
    ];
    user.archive("zipfile", WHEEL, &files)?;
    let address = serve(fs::read(user.0.join(WHEEL))?)?;
    user.0.add("requirements.txt", "\u{feff}--no-index\r\n-r more.txt\r\n");
    user.0.add("more.txt", format!("greet @ http://me:{PASSWORD}@{address}/{WHEEL}?token={PASSWORD}\r\n"));
    let flags = ["--requirements", "requirements.txt", "--range", "1..1"];
    // The brackets keep the password out of the job's parameters.
    let script = "greet; python -c 'import os, sys; print(os.__file__.startswith(sys.prefix))'
        touch $VIRTUAL_ENV/new || echo fixed; grep -rl 'hunter2-of-th[e]' $VIRTUAL_ENV || echo clean";
    let (output, printed) = user.exec(&node, &flags, script)?;
    assert_eq!(printed, "hello\nTrue\nfixed\nclean\n", "{output:?}");
    assert!(!node.ctl(["jobs", "--json"])?.text()?.contains(PASSWORD));

    let (again, printed) = user.exec(&node, &flags, "greet && true")?;
    assert!(printed == "hello\n" && !again.stderr.contains("making"), "{again:?}");
    user.0.add("more.txt", "no-such-package\n");
    let (bad, _) = user.exec(&node, &flags, "greet && true")?;
    assert!(bad.stderr.contains("no-such-package"), "{bad:?}");
    assert_refused(&bad, 1, &["requirements.txt", "uv failed"]);
    Ok(())
}

#[test]
#[ignore = "needs micromamba"]
fn micromamba_gives_commands_tools_that_know_their_place_and_a_hash_for_the_cache() -> Result {
    let (node, user) = (Node::start(ONE_SLOT)?, User::with_conda_channel()?);
    let (flags, script) =
        (["--conda", "environment.yml", "--range", "1..1", "--cache"], "where; ls $WHERE; date +%N");
    let (output, first) = user.exec(&node, &flags, script)?;
    assert!(first.starts_with(&format!("found\n{}", node.data_dir().display())), "{first} {output:?}");
    assert_eq!(user.exec(&node, &flags, script)?.1, first);
    let (bad, _) = user.exec(&node, &["--conda", "bad.yml", "--range", "1..1"], script)?;
    assert!(bad.stderr.contains("nowhere"), "{bad:?}");
    assert_refused(&bad, 1, &["bad.yml", "micromamba failed"]);

    // Another mesh gets it without the channel's help.
    fs::rename(user.0.join("channel"), user.0.join("gone"))?;
    assert!(user.exec(&Node::start(ONE_SLOT)?, &flags, script)?.1.starts_with("found"));
    fs::rename(user.0.join("gone"), user.0.join("channel"))?;
    user.0
        .add("environment.yml", fs::read_to_string(user.0.join("environment.yml"))? + "variables: {A: b}\n");
    let changed = user.exec(&node, &flags, script)?.1;
    assert!(changed.starts_with("found") && changed != first, "{changed}");
    Ok(())
}

#[test]
#[ignore = "needs micromamba"]
fn micromamba_job_bars_a_node_that_cannot_have_the_environment_and_fails_if_none_can() -> Result {
    let small = Node::start_with(|daemon| daemon.args(ONE_SLOT).env("MESH_ENVIRONMENT_QUOTA", "10B"))?;
    let user = User::with_conda_channel()?;
    let flags = ["--conda", "environment.yml", "--range", "1..40", "--retries", "0"];
    assert_refused(
        &user.exec(&small, &flags, "where && true")?.0,
        1,
        &["no node can", "MESH_ENVIRONMENT_QUOTA"],
    );
    let _able = small.invite(ONE_SLOT)?;
    let (output, printed) = user.exec(&small, &flags, "sleep 0.05; where")?;
    assert_eq!(printed, "found\n".repeat(40), "{output:?}");
    let id = small.own()?["id"].as_str().unwrap().to_owned();
    assert!(output.stderr.lines().any(|line| line.contains("is barred") && line.contains(&id)), "{output:?}");
    Ok(())
}

#[test]
fn a_missing_installer_is_one_line_and_a_dry_run_needs_none() -> Result {
    let (node, user) = (Node::start(ONE_SLOT)?, User(Folder::new()));
    user.0.add("file.txt", "numpy\n");
    for (flag, advice) in
        [("--requirements", "pip install uv"), ("--conda", "install -c conda-forge micromamba")]
    {
        let meshctl = |more: &[&str]| {
            let mut command = user.meshctl(&node);
            command.env("PATH", user.0.path()).env_remove("UV").env_remove("MAMBA_EXE");
            run(command.args(["run", flag, "file.txt"]).args(more).args(["echo", ":::", "1"]))
        };
        let output = meshctl(&[])?;
        assert_refused(&output, 1, &[advice]);
        assert_eq!((output.stderr.lines().count(), &meshctl(&["--dry-run"])?.text()?[..]), (1, "echo 1"));
    }
    Ok(())
}

#[test]
fn a_worker_that_cannot_start_fails_the_job_after_a_few_tries() -> Result {
    let (node, user) = (Node::start(ONE_SLOT)?, User(Folder::new()));
    let script = format!("echo >>{}; echo no model >&2; exit 1", user.0.join("starts"));
    let (output, _) = user.exec(&node, &["--worker", "--range", "1..90"], &script)?;
    assert!(output.code == Some(1) && output.stderr.contains("no node can run it"), "{output:?}");
    assert!(output.stderr.lines().last().is_some_and(|line| line.contains("no model")), "{output:?}");
    assert_eq!(fs::read(user.0.join("starts"))?.len(), 3);
    Ok(())
}
