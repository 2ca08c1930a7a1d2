//! Gives each record that repeats a key a new one: the second `a.jpg` becomes `a~2.jpg`.

use anyhow::{Context, ensure};
use mesh_protocols::pack::{Key, MAX_KEY_BYTES};

use super::entry::Entry;
use super::no_scratch;
use crate::ctl::sorter::{Runs, Sorter};
use crate::ctl::text::{counted, tell};

const MAX_EXTENSION_BYTES: usize = 8;

/// Adds a renamed copy of each entry that is not the first of its key. The new key may be taken too, so this
/// goes on until none is.
pub fn rename(entries: &mut Runs<Entry>) -> anyhow::Result<()> {
    for round in 0.. {
        let (mut renamed, mut count, mut example) = (Sorter::default(), 0, None);
        let (mut last_key, mut occurrence) = (None, 0);
        for entry in entries.merged().with_context(no_scratch)? {
            let entry = entry.with_context(no_scratch)?;
            let repeats = last_key.replace(entry.key.clone()).is_some_and(|last| last == entry.key);
            occurrence = if repeats { occurrence + 1 } else { 1 };
            if repeats && entry.renamings == round {
                let key = numbered(&entry.key, occurrence)?;
                count += 1;
                example.get_or_insert_with(|| (entry.key.clone(), key.clone()));
                renamed.push(Entry { key, renamings: round + 1, ..entry }).with_context(no_scratch)?;
            }
        }
        if let (0, Some((old, new))) = (round, example) {
            let count = counted(count, "records");
            tell(format_args!("some keys repeat: numbered {count} to keep all, such as {old:?} as {new:?}"));
        }
        let renamed = renamed.finish().with_context(no_scratch)?;
        if renamed.is_empty() {
            break;
        }
        entries.append(renamed);
    }
    Ok(())
}

/// The extension stays last, as programs go by it.
fn numbered(key: &Key, occurrence: u64) -> anyhow::Result<Key> {
    let bytes = key.as_bytes();
    let is_extension = |&dot: &usize| {
        let (stem, extension) = (&bytes[..dot], &bytes[dot + 1..]);
        stem.last().is_some_and(|&byte| byte != b'/')
            && extension.len() <= MAX_EXTENSION_BYTES
            && extension.iter().all(u8::is_ascii_alphanumeric)
            && extension.iter().any(u8::is_ascii_alphabetic)
    };
    let dot = bytes.iter().rposition(|&byte| byte == b'.').filter(is_extension);
    let (stem, extension) = bytes.split_at(dot.unwrap_or(bytes.len()));
    let numbered = [stem, format!("~{occurrence}").as_bytes(), extension].concat();
    ensure!(
        numbered.len() <= MAX_KEY_BYTES,
        "a key of {} bytes repeats, and with a number it is over the limit of {MAX_KEY_BYTES}: shorten it, or store the file unopened with `put --raw`",
        bytes.len()
    );
    Ok(Key::new(numbered))
}
