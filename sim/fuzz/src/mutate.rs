//! Small changes to valid input, biased towards those that still decode.

use std::ops::Range;

use rand::RngExt;

use crate::{Rng, pick};

const ATTEMPTS: usize = 20;
const EDGES: [u64; 12] =
    [0, 1, 2, 250, 255, 0xffff, 1 << 16, 1 << 24, 1 << 31, 0xffff_ffff, 1 << 63, u64::MAX];
const WORDS: &str = "0 1 -1 2 3 127 128 129 1024 32767 32768 65536 1000000 2147483647 -2147483648 4294967295 \
    18446744073709551615 18446744073709551616 1.001 0.5 -0 1e38 -3e38 1e-45 1e309 NaN inf null true \
    < > </ <_> </_> <!-- --> <? <![CDATA[ &amp; &#0; \" \\ [ ] { } , : # x é \u{fffd} \u{fffd}ef \u{fffd}ff \0 \n";

/// Zero, the limit of some type of integer, or a neighbour.
pub fn edge(rng: &mut Rng) -> u64 {
    pick(rng, &EDGES).wrapping_add_signed(*pick(rng, &[0, 0, 0, 0, -1, 1]))
}

/// A few changes to a binary input. `donor` is another valid one.
pub fn bytes(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..*pick(rng, &[1, 1, 1, 2, 2, 4]) {
        let place = span(rng, bytes.len());
        let (place, with) = match rng.random_range(0..16u8) {
            0 => (place, Vec::new()),
            1 => (place.start..bytes.len(), Vec::new()),
            2 => (place.start..place.start, bytes[place].repeat(*pick(rng, &[1, 2, 100]))),
            3 => (place, donor[span(rng, donor.len())].to_vec()),
            4 => (place.start..bytes.len(), donor[place.start.min(donor.len())..].to_vec()),
            5 => (place.clone(), donor.get(place.clone()).unwrap_or(&bytes[place]).to_vec()),
            6 => (place.clone(), vec![*pick(rng, &[0, 0xff]); place.len()]),
            7 => overwrite(&bytes, place.start, &[rng.random()]),
            8 => overwrite(&bytes, place.start, &(edge(rng) as u32).to_le_bytes()),
            9 => overwrite(&bytes, place.start, &(edge(rng) as u16).to_be_bytes()),
            10 | 11 => (some_number(rng, &bytes), varint(rng.random_range(0..8))),
            _ => (some_number(rng, &bytes), varint(edge(rng))),
        };
        bytes.splice(place, with);
    }
    bytes
}

/// A mutant that `decode` accepts, if one turns up soon.
pub fn decodable<T>(
    rng: &mut Rng,
    input: &[u8],
    donor: &[u8],
    decode: impl Fn(&[u8]) -> Option<T>,
) -> Option<T> {
    (0..ATTEMPTS).map(|_| bytes(rng, input, donor)).filter(|mutant| mutant != input).find_map(|m| decode(&m))
}

/// A few changes to the words and numbers of a text, or else to its bytes.
pub fn text(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    if rng.random_ratio(1, 5) {
        return bytes(rng, input, input);
    }
    let (mut text, words) = (input.to_vec(), Vec::from_iter(WORDS.split(' ')));
    for _ in 0..*pick(rng, &[1, 1, 2, 3]) {
        let is_numeric = |byte: &u8| byte.is_ascii_digit() || b"-.".contains(byte);
        let mut place = span(rng, text.len());
        if rng.random_ratio(3, 4) {
            let start = place.start + text[place.start..].iter().position(is_numeric).unwrap_or(0);
            place = start..start + text[start..].iter().take_while(|byte| is_numeric(byte)).count();
        }
        let word = match rng.random_range(0..16u8) {
            0 => pick(rng, &words).repeat(1000),
            1..6 => rng.random_range(0..24u8).to_string(),
            _ => pick(rng, &words).to_string(),
        };
        text.splice(place, word.into_bytes());
    }
    text
}

fn span(rng: &mut Rng, len: usize) -> Range<usize> {
    let start = rng.random_range(0..=len as u32) as usize;
    start..len.min(start + pick(rng, &[0, 1, 1, 2, 4, 8, 16, 32, 80]))
}

fn overwrite(bytes: &[u8], at: usize, with: &[u8]) -> (Range<usize>, Vec<u8>) {
    (at..bytes.len().min(at + with.len()), with.to_vec())
}

/// Where one of bincode's integers seems to be. Most other bytes belong to hashes, and are seldom this small.
fn some_number(rng: &mut Rng, bytes: &[u8]) -> Range<usize> {
    let looks_like_one = |&at: &usize| matches!(bytes.get(at), Some(0..16 | 251..=253));
    let at = (0..ATTEMPTS).map(|_| span(rng, bytes.len()).start).find(looks_like_one);
    let at = at.unwrap_or_else(|| span(rng, bytes.len()).start);
    let len = match bytes.get(at) {
        Some(marker @ 251..=253) => 1 + (2 << (marker - 251)),
        _ => 1,
    };
    at..bytes.len().min(at + len)
}

fn varint(number: u64) -> Vec<u8> {
    let (marker, len) = match number {
        0..=250 => return vec![number as u8],
        251..=0xffff => (251, 2),
        0x1_0000..=0xffff_ffff => (252, 4),
        _ => (253, 8),
    };
    [&[marker], &number.to_le_bytes()[..len]].concat()
}
