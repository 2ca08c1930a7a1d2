//! Runs the commands that list, start and stop machines.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use mesh_protocols::Event;
use mesh_protocols::autoscale::{Denial, Listed, ProviderCall, ProviderReply};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::inbox::Inbox;

const COMMAND_TIME: Duration = Duration::from_secs(90);
const MAX_LIST_BYTES: u64 = 1 << 20;
const MAX_COMPLAINT_BYTES: usize = 300;
/// `EX_TEMPFAIL`.
const AT_QUOTA: i32 = 75;

/// Gives the command for a provider call.
pub type Provider = Arc<dyn Fn(&ProviderCall) -> std::process::Command + Send + Sync>;

struct Ending {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

/// The node bounds how many are under way.
pub(crate) async fn call(provider: Provider, call: ProviderCall, inbox: Inbox) {
    let ending = run(provider(&call).into()).await;
    inbox.post(Event::Provided(outcome(call, ending)));
}

async fn run(mut command: tokio::process::Command) -> io::Result<Ending> {
    // A pipe would stay open in whatever the command leaves running.
    let file = || memfd_create("provider", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).map(File::from);
    let (stdout, stderr) = (file()?, file()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    let mut child = command.spawn()?;
    let Ok(status) = tokio::time::timeout(COMMAND_TIME, child.wait()).await else {
        child
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .map(|group| kill_process_group(group, Signal::KILL));
        return Err(io::Error::other(format!("it took over {} s", COMMAND_TIME.as_secs())));
    };
    Ok(Ending { status: status?, stdout: last_text(&stdout)?, stderr: last_text(&stderr)? })
}

fn last_text(file: &File) -> io::Result<String> {
    // What the command has left running must not fill memory with its log.
    fcntl_add_seals(file, SealFlags::GROW)?;
    let size = file.metadata()?.len();
    let mut bytes = vec![0; size.min(MAX_LIST_BYTES) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(MAX_LIST_BYTES))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn outcome(provider_call: ProviderCall, ending: io::Result<Ending>) -> ProviderReply {
    let is_at_quota = ending.as_ref().is_ok_and(|ending| ending.status.code() == Some(AT_QUOTA));
    let printed = ending.map_err(|error| format!("its command failed: {error}")).and_then(|ending| {
        let mut line =
            ending.stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default().to_owned();
        if let ProviderCall::Start { ticket, .. } = &provider_call {
            line = line.replace(&ticket.to_string(), "TICKET");
        }
        line.truncate(line.floor_char_boundary(MAX_COMPLAINT_BYTES));
        if ending.status.success() { Ok(ending.stdout) } else { Err(format!("{line} ({})", ending.status)) }
    });
    match provider_call {
        ProviderCall::List { .. } => {
            ProviderReply::Listed(printed.map(|text| text.lines().filter_map(listed).collect()))
        }
        ProviderCall::Start { name, .. } => {
            let denial = |cause| if is_at_quota { Denial::Quota } else { Denial::Failed(cause) };
            ProviderReply::Started { name, outcome: printed.map(drop).map_err(denial) }
        }
        ProviderCall::Stop { name } => ProviderReply::Stopped { name, outcome: printed.map(drop) },
    }
}

fn listed(line: &str) -> Option<Listed> {
    let mut words = line.split_whitespace();
    let name = words.next()?.into();
    Some(Listed { name, is_pending: words.next().is_some_and(|state| state.eq_ignore_ascii_case("pending")) })
}
