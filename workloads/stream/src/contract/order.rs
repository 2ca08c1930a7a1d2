//! The order of keys. A key's options are applied once, to make a rank: bytes whose plain order is the one
//! asked for. Sorting and merging then only compare bytes.

use super::KeySpecs;

const ABSENT: u8 = 0;
const NEGATIVE: u8 = 1;
const PRESENT: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    Bytes,
    /// `KeyFieldBasedComparator`.
    Fields(KeySpecs),
}

impl KeyOrder {
    /// Keys of equal rank go by their own bytes, so byte order needs no rank.
    pub fn append_rank(&self, key: &[u8], rank: &mut Vec<u8>) {
        let Self::Fields(specs) = self else { return };
        // No part's encoding is a prefix of another's, so parts can be joined, and inverting one reverses it.
        for (spec, part) in specs.parts(key) {
            let start = rank.len();
            match part {
                None => rank.push(ABSENT),
                Some(part) if spec.is_numeric => append_number(part, rank),
                Some(part) => append_text(part, rank),
            }
            if spec.is_reversed {
                invert(&mut rank[start..]);
            }
        }
    }
}

fn append_text(text: &[u8], rank: &mut Vec<u8>) {
    rank.push(PRESENT);
    for &byte in text {
        // Zero is kept for the end.
        if byte <= 1 { rank.extend([1, byte]) } else { rank.push(byte) }
    }
    rank.push(0);
}

/// Reads `-DIGITS.DIGITS` as far as it goes, exactly and at any length. Anything else is zero.
fn append_number(text: &[u8], rank: &mut Vec<u8>) {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = split_digits(unsigned);
    let fraction = split_digits(rest.strip_prefix(b".").unwrap_or_default()).0;
    let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
    let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
    let is_negative = unsigned.len() < text.len() && whole.len() + fraction.len() > 0;

    rank.push(if is_negative { NEGATIVE } else { PRESENT });
    let start = rank.len();
    rank.push(whole.len().min(u8::MAX.into()) as u8);
    if whole.len() >= u8::MAX.into() {
        rank.extend((whole.len() as u32).to_be_bytes());
    }
    rank.extend(whole.iter().chain(fraction).chain(&[0]));
    if is_negative {
        invert(&mut rank[start..]);
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}
