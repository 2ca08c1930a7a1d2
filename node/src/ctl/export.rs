//! Writes a pack as a Hadoop SequenceFile.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use mesh_hadoop::seqfile::Writer;
use mesh_protocols::pack::{PackCursor, PackInfo};

use super::client::Client;
use super::read_ahead::{ReadAhead, next_window};
use super::text::{byte_bar, bytes, counted, tell};

const BUFFER_BYTES: usize = 256 << 10;

pub fn export(client: &Client, pack: &str, path: &Path, force: bool) -> anyhow::Result<()> {
    let id = client.resolve(pack)?;
    let pack = client.pack_info(id)?;
    let unwritable = || format!("cannot write {} (choose another --seqfile)", path.display());
    if path == Path::new("-") {
        ensure!(
            !io::stdout().is_terminal(),
            "a SequenceFile is not text: redirect standard output, or name a file"
        );
        return write_records(client, &pack, io::stdout().lock(), || {
            "cannot write to standard output".into()
        });
    }
    // The rename would replace a device, or a link such as /dev/stdout.
    ensure!(
        fs::symlink_metadata(path).ok().is_none_or(|existing| existing.is_file()),
        "{} is not a plain file: choose another --seqfile",
        path.display()
    );
    ensure!(force || !path.exists(), "{} exists: choose another --seqfile, or add --force", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    // Hadoop passes over names that start with a dot.
    let unfinished = tempfile::Builder::new()
        .prefix(".meshctl-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .with_context(unwritable)?;
    write_records(client, &pack, unfinished.as_file(), unwritable)?;
    unfinished.as_file().sync_all().with_context(unwritable)?;
    let persisted = if force { unfinished.persist(path) } else { unfinished.persist_noclobber(path) };
    persisted.map_err(|error| error.error).with_context(unwritable)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
    let (count, size) = (counted(pack.records, "records"), bytes(pack.bytes));
    tell(format_args!("wrote {count} ({size}) to {}", path.display()));
    Ok(())
}

fn write_records(
    mut client: &Client,
    pack: &PackInfo,
    file: impl Write,
    unwritable: impl Fn() -> String + Copy,
) -> anyhow::Result<()> {
    // A pack cannot hold its own hash, and one pack then always gives the same file.
    let sync = std::array::from_fn(|index| pack.id.0[index]);
    let mut writer =
        Writer::new(BufWriter::with_capacity(BUFFER_BYTES, file), sync).with_context(unwritable)?;
    let (mut cursor, bar) = (PackCursor::open(&mut client, pack.id)?, byte_bar("fetching", pack.bytes));
    loop {
        let window = next_window(client, &mut cursor)?;
        if window.is_empty() {
            return writer.finish().map(drop).with_context(unwritable);
        }
        let mut chunks = ReadAhead::new(client, window.iter().flat_map(|record| &record.spans));
        for record in &window {
            let (key, size) = (&record.key, record.size());
            match writer.begin_record(key.as_bytes(), size) {
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    bail!("{key:?} has {}, but {error}: use `meshctl get`", bytes(size))
                }
                other => other.with_context(unwritable)?,
            }
            for span in &record.spans {
                writer.write_value(&span.read(&mut chunks)?).with_context(unwritable)?;
                bar.inc(span.len.into());
            }
        }
    }
}
