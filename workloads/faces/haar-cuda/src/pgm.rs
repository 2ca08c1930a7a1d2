//! Reads binary 8-bit PGM, the one format that needs no image library.

use mesh_haar::Size;

use crate::Picture;

pub fn parse(file: &[u8]) -> Option<Picture> {
    let mut rest = file.strip_prefix(b"P5")?;
    let (width, height, white) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
    // One white-space byte ends the header.
    let pixels = rest.get(1..).filter(|_| white == 255)?;
    Picture::new(pixels.to_vec(), Size::new(width, height)).ok()
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    *rest = rest.trim_ascii_start();
    while rest.starts_with(b"#") {
        *rest = rest[rest.iter().position(|&byte| byte == b'\n')?..].trim_ascii_start();
    }
    let (digits, after) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
    *rest = after;
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_8_bit_file_is_read() {
        let file = b"P5\n# a comment\n3 2\n255\n\n 2345";
        let picture = parse(file).unwrap();
        assert_eq!((picture.view().size(), picture.view().pixels()), (Size::new(3, 2), &b"\n 2345"[..]));
        assert!((0..file.len()).all(|end| parse(&file[..end]).is_none()));
        assert!(parse(b"P5 1 2 65535 ab").is_none());
    }
}
