//! The three programs as files. Having this test also makes `cargo test` build them for the testnet.

use std::process::Command;

fn links(program: &str, library: &str) -> bool {
    String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap().contains(library)
}

#[test]
fn only_the_worker_links_opencv_and_gdal() {
    for (library, is_wanted) in [("libopencv", cfg!(feature = "opencv")), ("libgdal", cfg!(feature = "gdal"))]
    {
        assert!(!links(env!("CARGO_BIN_EXE_meshd"), library));
        assert!(!links(env!("CARGO_BIN_EXE_meshctl"), library));
        assert!(links(env!("CARGO_BIN_EXE_mesh-worker"), library) || !is_wanted);
    }
}

#[test]
fn the_manual_names_every_command_and_flag() {
    let folders = ["../docs/guide", "../docs/reference"].map(|folder| std::fs::read_dir(folder).unwrap());
    let pages = folders.into_iter().flatten().map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let manual: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let help = |program, arguments: &[&str]| {
        String::from_utf8(Command::new(program).args(arguments).arg("-h").output().unwrap().stdout).unwrap()
    };
    let meshctl = env!("CARGO_BIN_EXE_meshctl");
    let mut helps = vec![help(env!("CARGO_BIN_EXE_meshd"), &[])];
    helps.extend(
        ["drone", "exec", "faces", "parse", "stream", "terrain", "train-grammar"]
            .map(|workload| help(meshctl, &["submit", workload])),
    );
    let overview = help(meshctl, &[]);
    let listed =
        overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in
        listed.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help")
    {
        assert!(manual.contains(&format!("`{command}")), "{command} is not in the manual");
        helps.push(help(meshctl, &[command]));
    }
    let words =
        helps.iter().flat_map(|help| help.split(|letter: char| !letter.is_alphanumeric() && letter != '-'));
    let flags: Vec<_> =
        words.filter(|word| word.starts_with("--") && !["--help", "--version"].contains(word)).collect();
    assert!(flags.len() > 40);
    for flag in flags {
        assert!(manual.contains(flag), "{flag} is not in the manual");
    }
}
