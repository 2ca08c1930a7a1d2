//! The programs as files. Having this test also makes `cargo test` build them for the testnet.

use std::process::Command;

fn links(program: &str, library: &str) -> bool {
    String::from_utf8(Command::new("ldd").arg(program).output().unwrap().stdout).unwrap().contains(library)
}

#[test]
fn only_the_workers_that_need_opencv_and_gdal_link_them() {
    for program in
        [env!("CARGO_BIN_EXE_meshd"), env!("CARGO_BIN_EXE_meshctl"), env!("CARGO_BIN_EXE_mesh-worker")]
    {
        assert!(!links(program, "libopencv") && !links(program, "libgdal"), "{program}");
    }
    #[cfg(feature = "opencv")]
    assert!(links(env!("CARGO_BIN_EXE_mesh-worker-opencv"), "libopencv"));
    #[cfg(feature = "gdal")]
    {
        let worker = env!("CARGO_BIN_EXE_mesh-worker-gdal");
        assert!(links(worker, "libgdal") && !links(worker, "libopencv"));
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
