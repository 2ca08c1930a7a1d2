//! What a command can see, and that nothing of it outlives its task.

use mesh_testnet::{process, until};

use super::*;

#[test]
fn each_command_has_a_clean_folder_and_environment_and_cannot_read_the_secret() -> Result {
    let founder = Node::start(NO_SLOTS)?;
    let (ticket, (_, token)) = (founder.ticket()?, founder.access()?);
    let node =
        Node::start_with(|daemon| daemon.args(ONE_SLOT).env("MESH_JOIN", &ticket).env("PRIVATE", &token))?;
    let [data, others] = [&node, &founder].map(|node| node.data_dir().display().to_string());
    let daemon = node.pid()?;
    let script = format!(
        "test -z \"$(find . $TMPDIR $MESH_OUT -mindepth 1)\" || exit; mkdir -p a/b $TMPDIR/c; chmod 0 a; env; \
         cat {data}/api.json {others}/api.json /proc/{daemon}/environ /proc/{daemon}/root{data}/api.json; \
         test {{}} != 3 || ln -s {data}/api.json $MESH_OUT/link"
    );
    let ran = shell(&node, &["--range", "1..4", "--batch", "4"], &script)?.ends(3);
    let [(key, error)] = &ran.errors()[..] else { panic!("{:?}", ran.errors()) };
    assert!(key == "3" && error.contains("links outside"), "{error}");
    let stdout = ran.file("stdout");
    assert!(stdout.contains("MESH_KEY=4"));
    assert!(
        !(stdout.contains(&token) || stdout.contains(&ticket))
            || String::from_utf8(node.ctl(["doctor"])?.stdout)?.contains("commands can read")
    );
    Ok(())
}

/// A script that starts processes in its own group, an orphan in another and one in another session, notes them, and waits.
fn spawner(marks: &Folder) -> String {
    format!(
        "sleep 600 & echo $! >>{0}; (timeout 600 sleep 600 & echo $! >>{0}); (setsid sleep 600 & echo $! >>{0}); wait",
        marks.join("ids")
    )
}

fn await_gone(marks: &Folder) -> Result {
    let ids = noted(marks, "ids");
    assert_eq!(ids.len(), 3);
    until("its processes are gone", || Ok(ids.iter().all(|id| !process::is_running(id.parse().unwrap()))))
}

#[test]
fn a_timeout_ends_all_that_the_command_started() -> Result {
    let (node, marks) = (Node::start(ONE_SLOT)?, Folder::new());
    let ran =
        shell(&node, &["--range", "1..1", "--timeout", "3", "--retries", "0"], &spawner(&marks))?.ends(3);
    assert!(ran.errors()[0].1.contains("timed out after 3 s"));
    await_gone(&marks)
}

#[test]
fn so_do_cancelling_and_the_death_of_the_daemon() -> Result {
    let mut node = Node::start(ONE_SLOT)?;
    for cancels in [true, false] {
        let marks = Folder::new();
        let job = detach(&node, &["--range", "1..1"], &spawner(&marks))?;
        until("they have started", || Ok(noted(&marks, "ids").len() == 3))?;
        if cancels {
            node.ctl(["cancel", &job])?.text()?;
            until("its folder is gone", || Ok(fs::read_dir(node.data_dir().join("work"))?.count() == 1))?;
        } else {
            node.kill();
        }
        await_gone(&marks)?;
    }
    Ok(())
}
