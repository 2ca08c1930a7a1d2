//! Reads the list of `--lines`, however it was saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use mesh_workload::CliError;

pub const MAX_LIST_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: usize = 32 << 10;

/// Each line that is not blank, ended by a zero byte.
pub fn read(path: &Path, ends_with_zero: bool) -> Result<Vec<u8>, CliError> {
    let mut text = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(MAX_LIST_BYTES).read_to_end(&mut text);
    let is_stdin = path == Path::new("-");
    let done = if is_stdin {
        read(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let list = done
        .map_err(|error| format!("cannot be read: {error}"))
        .and_then(|_| normalise(&text, ends_with_zero));
    list.map_err(|cause| CliError::File(format!("the list {} {cause}", path.display())))
}

fn normalise(text: &[u8], ends_with_zero: bool) -> Result<Vec<u8>, String> {
    if text.len() as u64 >= MAX_LIST_BYTES {
        return Err(format!("is over the limit of {} MiB: submit it in parts", MAX_LIST_BYTES >> 20));
    }
    if !ends_with_zero && text.contains(&0) {
        return Err("has zero bytes: save it as UTF-8, or give --null if they end its lines".into());
    }
    let text = mesh_bom::strip(text);
    let lines = text.split(|byte| if ends_with_zero { *byte == 0 } else { b"\r\n".contains(byte) });
    let mut list = Vec::with_capacity(text.len() + 1);
    for line in lines.filter(|line| !if ends_with_zero { line } else { line.trim_ascii() }.is_empty()) {
        if line.len() > MAX_LINE_BYTES {
            let start = String::from_utf8_lossy(&line[..20]);
            return Err(format!(
                "has a line over the limit of {MAX_LINE_BYTES} bytes, which starts {start:?}"
            ));
        }
        list.extend(line.iter().chain(&[0]));
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in ["a b\nc\n", "a b\nc", "\u{feff}a b\r\nc\r\n", "a b\rc\r", "\na b\n \n\nc\n\n"] {
            assert_eq!(normalise(text.as_bytes(), false).unwrap(), b"a b\0c\0", "{text:?}");
        }
        assert_eq!(normalise(b"a\nb\0 \0", true).unwrap(), b"a\nb\0 \0");
        assert!(normalise(b"\xff\xfea\0\n\0", false).unwrap_err().contains("UTF-8"));
        assert!(normalise(&[b'a'; MAX_LINE_BYTES + 1], false).unwrap_err().contains("limit"));
    }
}
