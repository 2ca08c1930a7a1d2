//! Small chunks that play large ones on a link, so that a thousand nodes can move terabytes.

use mesh_protocols::Chunk;

/// Tasks take turns with this many inputs.
pub(crate) const INPUTS: u32 = 4000;
const INPUT: (&[u8], u64) = (b"\0an input ", 10_000_000);
const OUTPUT: (&[u8], u64) = (b"\0an output ", 1_000_000);

fn chunk(mark: &[u8], name: &[u8]) -> Chunk {
    Chunk::new([mark, name].concat()).expect("it is small")
}

pub(crate) fn input(task: u32) -> Chunk {
    chunk(INPUT.0, &(task % INPUTS).to_le_bytes())
}

pub(crate) fn output(task: &[u8]) -> Chunk {
    chunk(OUTPUT.0, task)
}

pub(crate) fn size_played(bytes: &[u8]) -> Option<u64> {
    [INPUT, OUTPUT].into_iter().find(|(mark, _)| bytes.starts_with(mark)).map(|(_, size)| size)
}
