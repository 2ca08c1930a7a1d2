//! Moves bytes between packs and the files on a node's disk.

use std::fmt::Display;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;

use mesh_protocols::pack::{Key, PackBuilder, Span};

use crate::{Host, TaskError};

const COPY_BYTES: u64 = 1 << 20;

/// For an error of the node's disk or kernel. `action` completes "cannot".
pub fn node_fault<E: Display>(action: &str) -> impl Fn(E) -> TaskError {
    move |error| TaskError::Node(format!("cannot {action}: {error}"))
}

/// Adds all of `file` to the pack, as the record `key`.
pub fn append_file(
    pack: &mut PackBuilder,
    key: &Key,
    mut file: impl Read,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let mut block = Vec::new();
    loop {
        let read = (&mut file).take(COPY_BYTES).read_to_end(&mut block);
        let len = read.map_err(node_fault(&format!("read {key:?} from the node's disk")))?;
        pack.append(host, key, &block)?;
        host.show_progress();
        if len < COPY_BYTES as usize {
            return Ok(());
        }
        block.clear();
    }
}

pub fn write_spans(spans: &[Span], mut file: impl Write, host: &mut dyn Host) -> Result<(), TaskError> {
    for span in spans {
        file.write_all(&span.read(host)?).map_err(node_fault("write a record to the node's disk"))?;
        host.show_progress();
    }
    Ok(())
}

pub fn is_executable(file: &Metadata) -> bool {
    file.permissions().mode() & 0o100 != 0
}

/// For whoever may read it, so that the umask holds.
pub fn make_executable(file: &File) -> io::Result<()> {
    let mode = file.metadata()?.permissions().mode();
    file.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))
}
