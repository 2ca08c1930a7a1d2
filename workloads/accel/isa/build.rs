//! Writes the macro `test_each_isa!`. A test can be skipped only when it is compiled, so the building machine decides.

use std::path::PathBuf;
use std::{env, fs, io};

#[path = "src/detect.rs"]
mod detect;

/// `.config/nextest.toml` leaves these out by their names, even when ignored tests are asked for.
fn skipped(name: &str) -> String {
    format!(
        r#"#[test] #[ignore = "the processor that built it lacks {name}"]
        fn unavailable_{name}() {{ panic!("build it on a processor with {name}") }}"#
    )
}

fn test(name: &str, isa: &str, can_run: bool) -> String {
    if !can_run {
        return skipped(name);
    }
    format!(
        r#"#[test] $(#[$attribute])* fn {name}() {{
            assert!($crate::Isa::{isa}.is_available(), "it was built on another processor: `cargo clean -p mesh-isa`");
            super::$check($crate::Isa::{isa});
        }}"#
    )
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/detect.rs");
    let target = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    let tests = [
        test("avx512", "Avx512", target == "x86_64" && detect::has_avx512()),
        test("avx2", "Avx2", target == "x86_64" && detect::has_avx2()),
        test("portable", "Portable", true),
        // On aarch64 it is the portable path.
        if target == "aarch64" { String::new() } else { skipped("neon") },
    ];
    let definition = format!(
        "/// Makes a test of `fn $check(Isa)` for each instruction set. Those that the processor lacks are reported as skipped.
        /// Attributes before the name, such as `#[ignore]`, go on the others.
        #[macro_export]
        macro_rules! test_each_isa {{ ($(#[$attribute:meta])* $check:ident) => {{ mod $check {{ {} }} }}; }}",
        tests.concat()
    );
    fs::write(PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("test_each_isa.rs"), definition)
}
