//! The Debian package, unpacked. `scripts/test-install` installs it for real.

use std::process::Command;

use mesh_testnet::{Host, program_path, run};

use crate::support::*;

#[test]
#[ignore = "needs dpkg-dev"]
fn the_package_runs_a_job_outside_the_checkout_and_has_its_manuals() -> Result {
    let root = Folder::new();
    let mut build = Command::new(repository("scripts/deb"));
    let package = run(build.args(["--out", root.path(), "--programs"]).arg(program_path("")))?.text()?;
    let needs = run(Command::new("dpkg-deb").args(["--field", &package, "Depends"]))?.text()?;
    assert!(needs.contains("libopencv-dnn") && needs.contains("libgdal"), "{needs}");
    run(Command::new("dpkg-deb").args(["--extract", &package, root.path()]))?.text()?;

    let mut meshctl = Host::LOCALHOST.command(root.join("usr/bin/meshctl"));
    run(meshctl
        .args(["submit", "exec", "--local", "--range", "1..2", "--", "echo", "{}"])
        .current_dir(root.path()))?
    .text()?;
    assert_eq!(std::fs::read_to_string(root.join("exec-result/stdout"))?, "1\n2\n");
    let page =
        run(Command::new("zcat").arg(root.join("usr/share/man/man1/meshctl-submit-faces.1.gz")))?.text()?;
    assert!(page.contains(r"\-\-blur"), "{page}");
    let complete = r#"source usr/share/bash-completion/completions/meshctl; COMP_WORDS=(meshctl doc) COMP_CWORD=1
        _meshctl meshctl doc meshctl; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(Command::new("bash").args(["-c", complete]).current_dir(root.path()))?.text()?, "doctor");
    Ok(())
}
