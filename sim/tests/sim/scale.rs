//! What must not grow with the mesh.

use mesh_protocols::Pace;
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::connections::USUAL_PEERS;
use mesh_protocols::membership::MemberState;
use mesh_sim::scale::Scale;

use crate::support::{plain, run_at, seconds, sees, until};

#[test]
fn twice_the_nodes_cost_each_no_more_and_none_is_a_hub() {
    let run = |nodes: u16| {
        let scale = Scale {
            seed: 1,
            nodes,
            tasks: 40 * u32::from(nodes),
            churn: 0.0,
            uses_cache: false,
            moves_data: false,
        };
        scale.run(|_| {}).unwrap_or_else(|journal| panic!("{journal}"))
    };
    let (small, large) = (run(80), run(160));
    assert!(large.idle_bytes_a_second < 1.1 * small.idle_bytes_a_second, "{small}\n{large}");
    assert!(large.busiest_share < 0.75 * small.busiest_share, "{small}\n{large}");
    assert!(large.busy_connections <= USUAL_PEERS as f64, "{large}");
    assert!(large.model_copies < 4.5 && large.efficiency > 0.9, "{large}");
}

#[test]
fn a_job_keeps_its_pace_while_nodes_are_replaced() {
    let scale = Scale { seed: 1, nodes: 60, tasks: 9000, churn: 0.05, uses_cache: true, moves_data: false };
    let figures = scale.run(|_| {}).unwrap_or_else(|journal| panic!("{journal}"));
    assert!(figures.efficiency > 0.85, "{figures}");
}

#[test]
fn a_checkup_and_a_new_secret_reach_every_member_in_rounds() {
    run_at(Pace { round_members: 3, ..Pace::default() }, &plain(10), async |sim| {
        let began = sim.now();
        let Ok(Reply::Checkups(checkups)) = sim.request(0, Request::Checkup).await else { panic!() };
        assert_eq!((checkups.len(), (sim.now() - began).as_secs()), (10, 9), "four rounds have three pauses");
        assert!(checkups.values().all(|checkup| checkup.clock_ahead_ms.abs() < 1000), "{checkups:?}");

        sim.world().freeze(4);
        let Ok(Reply::Checkups(checkups)) = sim.request(0, Request::Checkup).await else { panic!() };
        assert_eq!(checkups.len(), 9, "a silent member holds up no later round");
        sim.world().thaw(4);
        until(sim, seconds(30), "it is back", |world| {
            (0..10).all(|other| sees(world, 1, other, MemberState::Alive))
        })
        .await;

        let rekey = Request::Rekey { key: [7; 32], forced: false };
        let Ok(Reply::Rekeyed(view)) = sim.request(1, rekey).await else { panic!() };
        assert_eq!(view.missed, []);
        until(sim, seconds(30), "all meet under the new secret", |world| {
            world.machines.iter().all(|machine| machine.secret == view.secret)
                && (0..10).all(|other| sees(world, 1, other, MemberState::Alive))
        })
        .await;
    });
}

#[test]
fn tasks_that_move_data_keep_a_mesh_of_gigabit_links_busy() {
    let scale = Scale { seed: 1, nodes: 80, tasks: 12_000, churn: 0.0, uses_cache: false, moves_data: true };
    let figures = scale.run(|_| {}).unwrap();
    assert!(figures.efficiency >= 0.95, "{figures}");
}
