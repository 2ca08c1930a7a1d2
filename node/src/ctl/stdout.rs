//! The standard output of an `exec` job's commands, as lines, in the order that their tasks end.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use mesh_exec::open::stdout_of;
use mesh_protocols::pack::PackCursor;
use mesh_protocols::{DataError, Digest};

use super::client::Client;
use super::text::tell;
use crate::api::{JobStatus, OutputQuery};

/// A longer one is shown in parts.
const MAX_LINE_BYTES: usize = 64 << 10;
/// A draft with more waits for its task's end.
const MAX_DRAFT_BYTES: u64 = 16 << 20;

type Show<'a> = &'a mut dyn FnMut(String) -> io::Result<()>;

#[derive(Default)]
pub struct Stdout {
    query: OutputQuery,
    /// The length and hash of what each task's draft has shown.
    drafts: BTreeMap<u32, (usize, Digest)>,
    has_had_any: bool,
}

fn show_lines(pieces: impl Iterator<Item = Result<Bytes, DataError>>, show: Show<'_>) -> anyhow::Result<()> {
    let mut line = Vec::new();
    for piece in pieces {
        for part in piece?.split_inclusive(|&byte| byte == b'\n') {
            line.extend(part);
            if line.pop_if(|byte| *byte == b'\n').is_some() || line.len() >= MAX_LINE_BYTES {
                show(String::from_utf8_lossy(&std::mem::take(&mut line)).into())?;
            }
        }
    }
    Ok(if line.is_empty() { Ok(()) } else { show(String::from_utf8_lossy(&line).into()) }?)
}

impl Stdout {
    pub fn show_news(&mut self, mut client: &Client, job: &JobStatus, show: Show<'_>) -> anyhow::Result<()> {
        while let page = client.outputs(job.id, &mut self.query)?
            && !page.outputs.is_empty()
        {
            self.has_had_any = true;
            for output in page.outputs {
                let pieces = stdout_of(output.blob()?, &mut client)?;
                let is_small = pieces.iter().map(|piece| piece.size()).sum::<u64>() <= MAX_DRAFT_BYTES;
                let pieces = pieces.iter().map(|piece| piece.read(&mut client));
                if !is_small {
                    show_lines(pieces.filter(|_| !output.draft), show)?;
                    continue;
                }
                let bytes = Bytes::from(pieces.collect::<Result<Vec<_>, _>>()?.concat());
                // A retry puts a command's output among that of the others, and all is then shown again.
                let is_start = |&(len, hash): &(usize, Digest)| {
                    bytes.get(..len).is_some_and(|start| Digest::of(start) == hash)
                };
                let shown = self.drafts.remove(&output.task).filter(is_start).map_or(0, |(len, _)| len);
                self.drafts.extend(output.draft.then(|| (output.task, (bytes.len(), Digest::of(&bytes)))));
                show_lines([Ok(bytes.slice(shown..))].into_iter(), show)?;
            }
        }
        match job.result {
            Some(result) if !self.has_had_any => {
                let spans =
                    PackCursor::find(&mut client, result, &"stdout".into())?.map(|record| record.spans);
                show_lines(spans.iter().flatten().map(|span| span.read(&mut client)), show)?
            }
            Some(result) => tell(format_args!("for the whole output in order: meshctl cat {result} stdout")),
            None => {}
        }
        Ok(())
    }
}
