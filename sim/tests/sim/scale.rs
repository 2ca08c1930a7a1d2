//! What must not grow with the mesh.

use mesh_sim::scale::Scale;

#[test]
fn twice_the_nodes_cost_each_no_more_and_none_is_a_hub() {
    let run = |nodes: u16| {
        let scale = Scale { seed: 1, nodes, tasks: 40 * u32::from(nodes), churn: 0.0, uses_cache: false };
        scale.run(|_| {}).unwrap_or_else(|journal| panic!("{journal}"))
    };
    let (small, large) = (run(80), run(160));
    assert!(large.idle_bytes_a_second < 1.1 * small.idle_bytes_a_second, "{small}\n{large}");
    assert!(large.busiest_share < 0.75 * small.busiest_share, "{small}\n{large}");
    assert!(large.busy_connections <= mesh_protocols::connections::USUAL_PEERS as f64, "{large}");
    assert!(large.model_copies < 4.5 && large.efficiency > 0.9, "{large}");
}

#[test]
fn a_job_keeps_its_pace_while_nodes_are_replaced() {
    let scale = Scale { seed: 1, nodes: 60, tasks: 9000, churn: 0.05, uses_cache: true };
    let figures = scale.run(|_| {}).unwrap_or_else(|journal| panic!("{journal}"));
    assert!(figures.efficiency > 0.85, "{figures}");
}
