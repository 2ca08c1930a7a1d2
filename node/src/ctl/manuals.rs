//! Man pages and shell completions, made from the programs' own flags.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;

fn script(shell: Shell, mut command: Command) -> Vec<u8> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    script
}

pub fn completions(shell: Shell) -> io::Result<()> {
    io::stdout().write_all(&script(shell, super::command()))
}

pub fn write(share: &Path) -> io::Result<()> {
    let made = |folder| fs::create_dir_all(share.join(folder)).map(|()| share.join(folder));
    for command in [crate::daemon::Arguments::command(), super::command()] {
        let name = command.get_name();
        fs::write(made("bash-completion/completions")?.join(name), script(Shell::Bash, command.clone()))?;
        fs::write(
            made("zsh/vendor-completions")?.join(format!("_{name}")),
            script(Shell::Zsh, command.clone()),
        )?;
        fs::write(
            made("fish/vendor_completions.d")?.join(format!("{name}.fish")),
            script(Shell::Fish, command.clone()),
        )?;
        clap_mangen::generate_to(command, made("man/man1")?)?;
    }
    Ok(())
}
