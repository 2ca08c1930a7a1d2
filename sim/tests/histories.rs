//! Fixed seeds.

use mesh_sim::Options;

#[test]
fn a_seed_gives_one_history() {
    let history = mesh_sim::run(7, Options::default());
    assert_eq!(history, mesh_sim::run(7, Options::default()));
    assert_ne!(history.trace_hash, mesh_sim::run(8, Options::default()).trace_hash);
}
