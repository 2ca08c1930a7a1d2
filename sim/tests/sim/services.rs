//! One busy service costs only itself.

use mesh_protocols::ServiceKind;
use mesh_protocols::membership::MemberState;
use mesh_sim::users::{Input, User};

use crate::support::*;

#[test]
fn a_busy_scheduler_or_storage_never_makes_its_node_look_dead() {
    for service in [ServiceKind::Scheduler, ServiceKind::Storage] {
        run(&plain(4), async |sim| {
            let job = submit(sim, 400, 250, |_| {}).await;
            sim.sleep(seconds(2)).await;
            sim.world().stall(1, service, seconds(60));
            for _ in 0..120 {
                sim.sleep(seconds(1) / 2).await;
                assert!([0, 2, 3].iter().all(|&other| sim.with(|world| sees(
                    world,
                    other,
                    1,
                    MemberState::Alive
                ))));
            }
            finish(sim, 0, job).await;
            assert!(!sim.world().journal.iter().any(|line| line.contains("is down")));
        });
    }
}

#[test]
fn a_node_whose_scheduler_is_busy_still_stores() {
    run(&plain(2), async |sim| {
        (0..2).for_each(|machine| sim.world().stall(machine, ServiceKind::Scheduler, seconds(60)));
        let (began, input) = (sim.now(), sim.with(|world| Input::plain(world, 20)));
        User::at(sim, 0).put(&input, "pack", 2).await.unwrap();
        assert!(sim.now() - began < seconds(5) && sim.with(|world| has_copies(world, &input, 2)));
    });
}
