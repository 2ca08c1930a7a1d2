//! Keeps the node's secrets out of `ps`, and from the programs that it and its neighbours run.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

use super::options::{Arguments, Options};

const FLAG: &str = "--join";
const REGISTRATION_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// If the command line has a ticket, starts again in place with that in the environment.
pub fn hide_ticket(arguments: &Arguments) -> anyhow::Result<()> {
    let mut words = Vec::from_iter(std::env::args_os());
    let is_flag =
        |word: &OsString| word.as_encoded_bytes().split(|&byte| byte == b'=').next() == Some(FLAG.as_bytes());
    let (Some(at), Some(ticket)) = (words.iter().position(is_flag), &arguments.options.join) else {
        return Ok(());
    };
    words.drain(at..(at + if words[at] == FLAG { 2 } else { 1 }).min(words.len()));
    let error = Command::new(std::env::current_exe()?)
        .arg0(&words[0])
        .args(&words[1..])
        .env("MESH_JOIN", ticket)
        .exec();
    Err(error).context("cannot start again without the ticket on the command line (give it in MESH_JOIN)")
}

pub fn hide_files(data_dir: &Path, arguments: &Arguments, options: &Options) -> anyhow::Result<()> {
    let key = options.tls_files()?.map(|[_, key]| key);
    let files = Vec::from_iter(arguments.config.clone().into_iter().chain(key));
    mesh_command::list_secret_files(data_dir, &files)
        .context("cannot note the node's secret files in its data folder")?;
    register(data_dir);
    Ok(())
}

pub async fn stay_registered(data_dir: PathBuf) {
    loop {
        tokio::time::sleep(REGISTRATION_PERIOD).await;
        register(&data_dir);
    }
}

fn register(data_dir: &Path) {
    if let Err(error) = mesh_command::register(data_dir) {
        tracing::warn!(
            "this machine's other nodes cannot be told to hide this one's files from their commands: {error}"
        );
    }
}
