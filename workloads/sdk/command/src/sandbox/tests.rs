use std::process::Stdio;

use super::*;

const DATA: &str = ".local/share/node";

/// A home with a node's folder and its configuration, another node's folder, and a link to the first.
fn set_up(parent: &str) -> (tempfile::TempDir, Sandbox) {
    let home = tempfile::tempdir_in(parent).unwrap();
    let at = |path: &str| home.path().join(path);
    let bounds = Bounds { home: Some(home.path().into()), ..Bounds::new(&at(DATA)).unwrap() };
    [&bounds.own, &at(".other")].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    for file in [&format!("{DATA}/secret"), ".other/secret", "config", "old"] {
        fs::write(at(file), "secret").unwrap();
    }
    std::os::unix::fs::symlink(at(DATA), at("link")).unwrap();
    private::list_secret_files(&at(DATA), &[at("config")]).unwrap();
    private::register(&at(DATA)).unwrap();
    let mut sandbox = Sandbox::new(Some(bounds)).unwrap();
    // File times may be as coarse as a tick of the kernel's clock.
    while sandbox.confinement.watched.iter().all(|(path, seen)| last_change(path) == *seen) {
        private::register(&at(".other")).unwrap();
    }
    private::register(&at(".other")).unwrap();
    sandbox.refresh().unwrap();
    (home, sandbox)
}

fn passes(sandbox: &Sandbox, script: &str) -> bool {
    let bounds = sandbox.bounds.as_ref().unwrap();
    let (real, mut command) = (bounds.home.as_ref().unwrap(), Command::new("sh"));
    command.args(["-c", script]).current_dir(real).stdout(Stdio::null()).stderr(Stdio::null());
    command.env("OWN", &bounds.own).env("HOME", sandbox.confinement.home.as_ref().unwrap_or(real));
    sandbox.spawn(command).unwrap().wait().unwrap().success()
}

fn check_ordinary_programs(sandbox: &Sandbox) {
    for script in [
        "grep secret ~/old && echo more >>~/old",
        "cd $OWN && mkdir a && echo >b && ln b a/b && cat a/b",
        "echo made >~/new && grep made ~/new",
        "mkdir ~/.cache ~/.local/share/x && echo made >~/.cache/a && grep made ~/.cache/a",
        "made=$(mktemp --tmpdir=/tmp) && echo made >$made && grep made $made && rm $made",
    ] {
        assert!(passes(sandbox, script), "{script}");
    }
}

fn check_both() {
    let (home, sandbox) = set_up("/var/tmp");
    check_ordinary_programs(&sandbox);
    let by_daemon = format!("/proc/{}/root{}/{DATA}/secret", std::process::id(), home.path().display());
    let secrets = [&format!("{DATA}/secret"), "link/secret", ".other/secret", "config", &by_daemon];
    for path in secrets.iter().filter(|_| sandbox.confinement.landlock.is_none() || ruleset::is_available()) {
        assert!(!passes(&sandbox, &format!("grep secret {path}")), "{path}");
        passes(&sandbox, &format!("ln {path} $OWN/taken; echo >{path}; rm -f {path}"));
        assert!(!passes(&sandbox, "grep secret $OWN/taken"), "{path}");
        assert_eq!(fs::read_to_string(home.path().join(path)).unwrap(), "secret", "{path}");
        assert!(!passes(&sandbox, &format!("cat /proc/{}/environ", std::process::id())));
    }
    drop(sandbox);
    assert_eq!(fs::read_to_string(home.path().join("new")).unwrap(), "made\n");

    let (home, sandbox) = set_up("/tmp");
    check_ordinary_programs(&sandbox);
    let exposed = sandbox
        .confinement
        .landlock
        .as_ref()
        .map(|landlock| landlock.exposed.contains(&home.path().join(DATA)));
    assert_eq!(exposed, passes(&sandbox, &format!("cat {DATA}/secret")).then_some(true));
    assert_eq!(sandbox.notes().iter().any(|note| note.contains("can read")), exposed.is_some());
}

#[test]
fn nodes_files_are_hidden_and_programs_work_with_or_without_mounts() {
    check_both();
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::SYS_ADMIN);
    set_capabilities(None, sets).unwrap();
    check_both();
}
