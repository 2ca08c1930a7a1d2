//! Compiles CUDA kernels from a build script, with clang and no CUDA toolkit.
//!
//! Everything here panics on failure, which is how a build script reports one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

// The flags lie in files so that `lint.sh` reads the same ones.
const COMMON_FLAGS: &str = include_str!("../common-flags.txt");
const DEVICE_FLAGS: &str = include_str!("../device-flags.txt");
/// Drivers refuse PTX that is newer than they are. Clang takes the version of any CUDA toolkit that it finds, so the
/// device flags give it a path that has none.
const PTX_VERSION: &str = ".version 7.0";
const INCLUDE_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include");
/// Names the compiler to use in place of `clang++`.
const CLANG_VARIABLE: &str = "MESH_CLANG";

/// Compiles `NAME.cu` to `NAME.ptx` in `OUT_DIR`.
///
/// If the crate's `shim` feature is on, the same source is also compiled for the host and linked in, and
/// `NAME_shim.rs` holds an expression that lists its kernels for `Stream::on_shim`.
pub fn compile_kernels(source: &str) {
    let source = Path::new(source);
    let name = source.file_stem().and_then(|stem| stem.to_str()).expect("the source has a file name");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed={}", source.parent().unwrap_or(source).display());

    let ptx = out.join(format!("{name}.ptx"));
    let status = Command::new(clang())
        .args(COMMON_FLAGS.lines().chain(DEVICE_FLAGS.lines()))
        .args(["-I", INCLUDE_FOLDER, "-S", "-o"])
        .args([&ptx, source])
        .status()
        .unwrap_or_else(|error| {
            panic!("cannot run {}: {error}; install clang or set {CLANG_VARIABLE}", clang())
        });
    assert!(status.success(), "clang could not compile {}", source.display());
    let ptx = fs::read_to_string(ptx).expect("clang wrote the PTX");
    assert!(
        ptx.lines().any(|line| line == PTX_VERSION),
        "{} wrote no PTX of {PTX_VERSION}: set {CLANG_VARIABLE} to another",
        clang()
    );

    if shim_is_wanted() {
        compile_for_host(source, &format!("{name}_shim"));
        fs::write(out.join(format!("{name}_shim.rs")), shim_table(&ptx)).expect("OUT_DIR is writable");
    }
}

/// Whether the crate being built has its `shim` feature on.
pub fn shim_is_wanted() -> bool {
    env::var_os("CARGO_FEATURE_SHIM").is_some()
}

/// Compiles a source as plain C++ and links it into the crate. It may use the C library alone.
pub fn compile_for_host(source: &Path, library: &str) {
    let mut build = cc::Build::new();
    build.cpp(true).cpp_link_stdlib(None).compiler(clang()).include(INCLUDE_FOLDER).flag("-xc++");
    build.flags(COMMON_FLAGS.lines()).file(source).compile(library);
}

fn clang() -> String {
    println!("cargo::rerun-if-changed={INCLUDE_FOLDER}");
    println!("cargo::rerun-if-env-changed={CLANG_VARIABLE}");
    env::var(CLANG_VARIABLE).unwrap_or_else(|_| "clang++".into())
}

fn shim_table(ptx: &str) -> String {
    let kernels = ptx.lines().filter_map(|line| line.strip_prefix(".visible .entry ")?.split('(').next());
    let (declarations, entries): (String, String) = kernels
        .map(|name| (format!("fn {name}(arguments: *const u8);"), format!("({name:?}, {name}),")))
        .unzip();
    format!("{{ unsafe extern \"C\" {{ {declarations} }} &[{entries}] }}")
}
