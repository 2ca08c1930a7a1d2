//! Where the mesh's programs run.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone)]
pub struct Host {
    pub address: Ipv4Addr,
    pub(crate) namespace: Option<String>,
}

impl Host {
    pub const LOCALHOST: Self = Self { address: Ipv4Addr::LOCALHOST, namespace: None };

    /// A loopback address of its own, so that no other socket takes a node's port while it is down.
    pub fn loopback() -> Self {
        const ADDRESSES: Range<u32> = 0x7f01_0000..0x7fff_0000;
        const EACH_PROCESS: u32 = 1 << 10;
        static TAKEN: AtomicU32 = AtomicU32::new(1);
        let taken = TAKEN.fetch_add(1, Ordering::Relaxed);
        let place = std::process::id().wrapping_mul(EACH_PROCESS).wrapping_add(taken);
        let address = ADDRESSES.start + place % (ADDRESSES.end - ADDRESSES.start);
        Self { address: address.into(), namespace: None }
    }

    /// A command for one of the mesh's programs, cut off from the user's own mesh and S3.
    pub fn program(&self, name: &str) -> Command {
        self.command(program_path(name))
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.namespace {
            None => Command::new(program),
            Some(namespace) => {
                let mut ip = Command::new("ip");
                ip.args(["netns", "exec", namespace]).arg(program);
                ip
            }
        };
        for variable in ["MESH_DIR", "MESH_URL", "MESH_TOKEN", "MESH_JOIN"] {
            command.env_remove(variable);
        }
        for (variable, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            command.env_remove(variable);
        }
        // No address, so that no test fetches the model from its authors.
        command.env("MESH_YUNET_URL", "none");
        command.env_remove("MESH_S3_INSTANCE_ROLE").stdin(Stdio::null());
        command
    }
}

pub fn program(name: &str) -> Command {
    Host::LOCALHOST.program(name)
}

/// All that a node and its client need.
pub const PROGRAMS: [&str; 5] = ["meshd", "meshctl", "mesh-worker", "mesh-worker-gdal", "mesh-worker-opencv"];

pub fn program_path(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap_or_default();
    let folder = own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).map(PathBuf::from);
    folder.unwrap_or_default().join(name)
}
