//! Runs a fuzzer's cases, and names the seed of any that fails or hangs.

use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, process, thread};

use rand::seq::IndexedRandom;
use rand::{SeedableRng, rngs};

pub type Rng = rngs::Xoshiro256PlusPlus;

/// A case takes milliseconds, so this leaves room for a busy machine.
const HANG_TIME: Duration = Duration::from_secs(30);
const MAX_FAILURES: usize = 10;

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

/// Each case returns whether its input got past the first checks, and `min_share` of them must: a fuzzer whose
/// inputs are all refused at the door tests nothing.
pub fn fuzz(cases: u64, min_share: f64, mut case: impl FnMut(&mut Rng) -> bool) {
    let (first, cases) = (setting("MESH_FUZZ_SEED", 0), cases * setting("MESH_FUZZ_SCALE", 1));
    let (current, test) = (&AtomicU64::new(first), &thread::current());
    let (mut accepted, mut failures) = (0, Vec::new());
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(move || watch(test, current, &ended));
        for seed in (0..cases).map(|number| first.wrapping_add(number)) {
            current.store(seed, Ordering::Relaxed);
            SEED.set(seed);
            match catch_unwind(AssertUnwindSafe(|| case(&mut Rng::seed_from_u64(seed)))) {
                Ok(is_accepted) => accepted += u64::from(is_accepted),
                Err(_) => failures.push(recipe(test, seed)),
            }
            if failures.len() == MAX_FAILURES {
                break;
            }
        }
    });
    assert!(failures.is_empty(), "each of these starts with a case that failed:\n{}", failures.join("\n"));
    println!("{cases} cases from seed {first}, of which {accepted} got through");
    assert!(accepted as f64 >= min_share * cases as f64, "too few cases got through");
}

pub fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    choices.choose(rng).expect("there is a choice")
}

/// For a case that cannot be unwound.
pub(crate) fn abort_case(cause: &str) -> ! {
    abort(cause, &thread::current(), SEED.get())
}

fn watch(test: &thread::Thread, current: &AtomicU64, ended: &Receiver<()>) {
    let mut last = None;
    while ended.recv_timeout(HANG_TIME) == Err(RecvTimeoutError::Timeout) {
        let seed = current.load(Ordering::Relaxed);
        if last.replace(seed) == Some(seed) {
            abort("hangs", test, seed);
        }
    }
}

fn abort(cause: &str, test: &thread::Thread, seed: u64) -> ! {
    // What `eprintln!` writes is captured, and lost with the process.
    let _ = writeln!(io::stderr(), "the first case of this {cause}:\n{}", recipe(test, seed));
    process::abort()
}

fn recipe(test: &thread::Thread, seed: u64) -> String {
    format!("MESH_FUZZ_SEED={seed} cargo test -p mesh-fuzz {}", test.name().unwrap_or_default())
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} takes a number")))
}
