//! Files of text, gzipped or not.

use std::borrow::Cow;
use std::io::Read;

pub const MAX_TEXT_BYTES: u64 = 1 << 30;
pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_QUOTED_BYTES: usize = 60;

/// The text without its byte-order mark. An error follows the file's name.
pub fn decode(file: &[u8]) -> Result<String, String> {
    let mut bytes = Cow::Borrowed(file);
    if file.starts_with(&GZIP_MAGIC) {
        let mut unpacked = Vec::new();
        let outcome =
            flate2::read::MultiGzDecoder::new(file).take(MAX_TEXT_BYTES + 1).read_to_end(&mut unpacked);
        outcome.map_err(|error| format!("is a damaged gzip file ({error}): copy it again"))?;
        bytes = unpacked.into();
    }
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        return Err("is over the limit of 1 GiB of text".into());
    }
    let mut text = String::from_utf8(bytes.into_owned()).map_err(|error| {
        let sound = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + sound.iter().filter(|&&byte| byte == b'\n').count();
        format!("is not UTF-8 text at line {line}: save or export it as that")
    })?;
    text.drain(..text.len() - mesh_bom::strip(text.as_bytes()).len());
    Ok(text)
}

/// Each line with its number, whether it ends in LF, CRLF or CR.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// For a message, cut short if it is long.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
