//! One busy service costs only itself.

use std::time::Duration;

use mesh_protocols::ServiceKind;
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::membership::{AdminState, MemberState};
use mesh_sim::users::{Input, User};
use mesh_sim::world::PACE;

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

#[test]
fn a_node_that_has_just_been_removed_is_not_sent_the_new_secret() {
    run(&plain(3), async |sim| {
        let removed = sim.world().machines[2].secret;
        sim.world().stall(0, ServiceKind::Membership, seconds(3));
        sim.world().stall(2, ServiceKind::Membership, seconds(3));
        stand(sim, 0, 2, AdminState::Left).await;
        sim.request(0, Request::Rekey { key: [7; 32], forced: false }).await.unwrap();
        sim.sleep(seconds(10)).await;
        let secrets = sim.with(|world| Vec::from_iter(world.machines.iter().map(|machine| machine.secret)));
        assert!(secrets[2] == removed && secrets[0] != removed && secrets[0] == secrets[1]);
    });
}

/// The stall begins a little later each time, so that in some runs it holds back the job's very last step.
#[test]
fn a_scheduler_that_wakes_late_does_not_bring_back_an_expired_job() {
    for seed in 0..300 {
        run_one(seed, PACE, &plain(1), async |sim| {
            let job = submit(sim, 1, 1, |_| {}).await;
            sim.sleep(Duration::from_micros(500 * seed)).await;
            sim.world().stall(0, ServiceKind::Scheduler, seconds(120));
            drop(User::at(sim, 0).cancel(job).await);
            sim.sleep(seconds(125)).await;
            assert!(
                matches!(sim.world().ask(0, Request::Jobs(Default::default())), Some(Reply::Jobs(jobs)) if jobs.is_empty())
            );
        });
    }
}
