fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The program is made to be copied to other machines.
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-Wl,--strip-all");
    }
}
