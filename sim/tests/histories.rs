//! Fixed seeds, each a whole job through a crash.

#[test]
fn jobs_survive_the_crash_of_the_node_that_took_them() {
    let histories: Vec<_> = (0..60).map(|seed| mesh_sim::run(seed, None, false)).collect();
    for history in &histories {
        assert_eq!(history.violations, [""; 0], "seed {}", history.seed);
    }
    let count =
        |reached: fn(&mesh_sim::History) -> bool| histories.iter().filter(|history| reached(history)).count();
    assert!(count(|history| history.crashed_midway) >= 50);
    assert!(count(|history| history.nodes_used >= 3) >= 30);
    assert!(count(|history| history.log.iter().any(|line| line.contains("computed again"))) >= 5);
    assert!(count(|history| history.gpu_tasks > 0) >= 10);
    assert!(count(|history| history.log.iter().any(|line| line.contains("set aside"))) >= 5);
}

#[test]
fn a_mesh_of_thirty_shares_one_job() {
    let history = mesh_sim::run(1, Some(30), false);
    assert_eq!(history.violations, [""; 0]);
    assert!(history.nodes_used >= 15, "{history:?}");
}

#[test]
fn a_seed_gives_one_history() {
    let history = mesh_sim::run(7, None, false);
    assert_eq!(history, mesh_sim::run(7, None, false));
    assert_ne!(history.trace_hash, mesh_sim::run(8, None, false).trace_hash);
}
