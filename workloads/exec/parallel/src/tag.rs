//! Puts `--tag`'s text before each line of output.

use std::io::{self, Write};

/// `bytes` is the next piece of one stream. `is_at_line_start` carries over between pieces, and starts true.
pub fn write_tagged(
    out: &mut impl Write,
    tag: &[u8],
    bytes: &[u8],
    is_at_line_start: &mut bool,
) -> io::Result<()> {
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        if *is_at_line_start {
            out.write_all(tag)?;
            out.write_all(b"\t")?;
        }
        out.write_all(line)?;
        *is_at_line_start = line.ends_with(b"\n");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_of_the_pieces_makes_no_difference() {
        for size in 1..8 {
            let (mut out, mut is_at_line_start) = (Vec::new(), true);
            for piece in b"ab\n\ncd".chunks(size) {
                write_tagged(&mut out, b"t", piece, &mut is_at_line_start).unwrap();
            }
            assert_eq!(out, b"t\tab\nt\t\nt\tcd");
        }
    }
}
