//! Files that are cut short, damaged or beyond the reader.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mesh_hadoop::Codec;
use mesh_hadoop::seqfile::{Compression, Fault};
use mesh_hadoop::synthetic::sequence_file;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// The most that bzip2 asks for, whatever its input.
const MAX_ALLOCATION_BYTES: usize = 4 << 20;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Watched;

// SAFETY: every call is passed on as it is.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller's promises hold for this call too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `System` gave the pointer.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn fault_of(file: &Vec<u8>) -> Option<Fault> {
    Some(read_all(file).err()?.downcast().expect("every error is a fault"))
}

#[test]
fn a_cut_is_refused_with_its_offset_unless_it_falls_between_records() {
    for compression in every_compression() {
        let whole = sequence_file(compression, &sample());
        let (mut boundaries, mut last_boundary) = (0, 0);
        for len in 0..whole.len() {
            let cut = whole[..len].to_vec();
            if let Some(fault) = fault_of(&cut) {
                let expected = format!("offset {last_boundary} is cut short: the file ends at offset {len}");
                assert!(fault.to_string().ends_with(&expected), "{compression:?}: {fault}");
            } else {
                assert!(sample().starts_with(&read_all(&cut).unwrap()));
                (boundaries, last_boundary) = (boundaries + 1, len);
            }
        }
        // Before each block, or before each record and each sync mark.
        assert_eq!(boundaries, if let Compression::Block(_) = compression { 3 } else { 7 + 3 });
    }
}

#[test]
fn checksums_at_the_end_of_a_value_or_a_block_are_compared() {
    for codec in [Codec::Deflate, Codec::Gzip, Codec::Bzip2] {
        for compression in [Compression::Record(codec), Compression::Block(codec)] {
            let mut file = sequence_file(compression, &sample());
            *file.iter_mut().nth_back(2).unwrap() ^= 1;
            assert!(fault_of(&file).unwrap().to_string().contains("is damaged"), "{compression:?}");
        }
    }
}

#[test]
fn other_versions_and_codecs_are_refused_by_name() {
    let mut file = sequence_file(Compression::Block(Codec::Lz4), &sample());
    let name = file.windows(3).position(|window| window == b"Lz4").unwrap();
    file[name + 2] = b'o';
    assert!(fault_of(&file).unwrap().to_string().contains("codec org.apache.hadoop.io.compress.LzoCodec"));
    file[3] = 4;
    assert!(fault_of(&file).unwrap().to_string().contains("version 4"));
}

fn mutate(file: &mut Vec<u8>, random: &mut Xoshiro256PlusPlus) {
    let at = random.random_range(0..file.len());
    let end = (at + random.random_range(1..=5)).min(file.len());
    let huge_lengths: [&[u8]; 3] = [b"\x7f\xff\xff\xff", b"\x8c\x7f\xff\xff\xff", b"\x03\xff\xff\xff"];
    match random.random_range(0..5) {
        0 => file[at] ^= 1 << random.random_range(0..8),
        1 => random.fill(&mut file[at..end]),
        2 => drop(file.drain(at..end)),
        3 => file.insert(at, random.random()),
        _ => drop(file.splice(at..end, huge_lengths[random.random_range(0..3)].iter().copied())),
    }
}

#[test]
fn mutated_files_never_panic_or_take_memory_by_a_length() {
    for compression in every_compression() {
        let (whole, mut refused) = (sequence_file(compression, &sample()), 0);
        for seed in 0..1000 {
            let (mut file, mut random) = (whole.clone(), Xoshiro256PlusPlus::seed_from_u64(seed));
            (0..=seed % 3).for_each(|_| mutate(&mut file, &mut random));
            LARGEST_ALLOCATION.set(0);
            if let Some(fault) = fault_of(&file) {
                assert!(fault.offset <= file.len() as u64, "{compression:?}, seed {seed}: {fault}");
                refused += 1;
            }
            assert!(LARGEST_ALLOCATION.get() <= MAX_ALLOCATION_BYTES, "{compression:?}, seed {seed}");
        }
        assert!(refused > 500, "{compression:?}: {refused}");
    }
}
