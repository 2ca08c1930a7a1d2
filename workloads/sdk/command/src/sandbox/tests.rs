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

fn check_secrets_are_hidden(home: &Path, sandbox: &Sandbox) {
    let by_daemon = format!("/proc/{}/root{}/{DATA}/secret", std::process::id(), home.display());
    for path in [&format!("{DATA}/secret"), "link/secret", ".other/secret", "config", &by_daemon] {
        assert!(!passes(sandbox, &format!("grep secret {path}")), "{path}");
        passes(sandbox, &format!("ln {path} $OWN/taken; echo >{path}; rm -f {path}"));
        assert!(!passes(sandbox, "grep secret $OWN/taken"), "{path}");
        assert_eq!(fs::read_to_string(home.join(path)).unwrap(), "secret", "{path}");
    }
    assert!(!passes(sandbox, &format!("cat /proc/{}/environ", std::process::id())));
}

/// Holds for this thread and the sandboxes that it makes.
fn give_up_mounts() {
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::SYS_ADMIN);
    set_capabilities(None, sets).unwrap();
}

/// Returns whether the node's folder was within a program's reach.
fn check_programs_and_notes(parent: &str) -> bool {
    let (home, sandbox) = set_up(parent);
    check_ordinary_programs(&sandbox);
    // The machine's other nodes may be among these.
    let exposed = sandbox.confinement.landlock.as_ref().map_or(&[][..], |landlock| &landlock.exposed);
    let is_exposed = exposed.contains(&home.path().join(DATA));
    assert_eq!(passes(&sandbox, &format!("cat {DATA}/secret")), is_exposed, "{parent}");
    assert_eq!(sandbox.notes().iter().any(|note| note.contains("can read")), !exposed.is_empty(), "{parent}");
    drop(sandbox);
    assert_eq!(fs::read_to_string(home.path().join("new")).unwrap(), "made\n");
    is_exposed
}

#[test]
fn without_mounts_programs_work_and_a_note_tells_what_they_can_read() {
    give_up_mounts();
    assert!(check_programs_and_notes("/tmp"));
}

mod with_landlock {
    use super::*;

    #[test]
    #[ignore = "skipped without Landlock"]
    fn nodes_files_are_hidden_and_programs_work() {
        assert!(ruleset::is_available(), "it needs Linux 5.19 or later with Landlock");
        give_up_mounts();
        assert!(!check_programs_and_notes("/var/tmp"));
        let (home, sandbox) = set_up("/var/tmp");
        check_secrets_are_hidden(home.path(), &sandbox);
    }
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "skipped without root"]
    fn mounts_hide_nodes_files_and_programs_work() {
        for parent in ["/var/tmp", "/tmp"] {
            assert!(!check_programs_and_notes(parent));
            let (home, sandbox) = set_up(parent);
            assert!(sandbox.confinement.landlock.is_none(), "it needs the right to mount");
            check_secrets_are_hidden(home.path(), &sandbox);
        }
    }
}
