//! Priorities, shares, stragglers and bad records.

use std::time::Duration;

use mesh_protocols::membership::AdminState;
use mesh_protocols::pack::Key;
use mesh_protocols::testing::Rare;
use mesh_sim::users::{Input, User};
use mesh_sim::workload::{self, RecordFault};
use mesh_sim::world::{Shape, World};

use crate::support::*;

#[test]
fn a_short_job_does_not_wait_behind_a_long_one() {
    run(&plain(3), async |sim| {
        submit(sim, 3000, 250, |_| {}).await;
        sim.sleep(seconds(20)).await;
        let short = submit(sim, 12, 100, |_| {}).await;
        let took = time_left(sim, short).await;
        assert!(took < seconds(6), "{took:?}");
    });
}

#[test]
fn equal_jobs_share_the_time_whatever_the_size_of_their_tasks() {
    run(&plain(3), async |sim| {
        let jobs = [(submit(sim, 1000, 500, |_| {}).await, 500), (submit(sim, 4000, 100, |_| {}).await, 100)];
        sim.sleep(seconds(60)).await;
        let mut used = Vec::new();
        for (job, record_ms) in jobs {
            used.push(
                User::at(sim, 0).status(job, Duration::ZERO).await.unwrap().progress().records_done
                    * record_ms,
            );
        }
        assert!(used[0].abs_diff(used[1]) < (used[0] + used[1]) / 8, "{used:?}");
        assert!(used[0] + used[1] > 150_000, "{used:?}");
    });
}

#[test]
fn an_urgent_job_takes_the_whole_mesh() {
    run(&plain(3), async |sim| {
        submit(sim, 3000, 250, |_| {}).await;
        sim.sleep(seconds(5)).await;
        let urgent = submit(sim, 360, 250, |spec| spec.priority = 1).await;
        let took = time_left(sim, urgent).await;
        assert!(took < seconds(30 + 8), "{took:?}");
    });
}

#[test]
fn a_straggler_is_duplicated_unless_the_job_forbids_it() {
    let times = |speculates| {
        run(&[plain(2), vec![Shape { storage_bytes: 0, ..Shape::default() }]].concat(), async |sim| {
            sim.world().machines[2].slowness = 60;
            let job =
                submit(sim, 60, 250, |spec| (spec.speculates, spec.limits.time_ms) = (speculates, 600_000))
                    .await;
            let took = time_left(sim, job).await;
            assert!(speculates || !sim.world().reached.contains_key(&Rare::StragglerDuplicated));
            took
        })
    };
    let (with, without) = (times(true), times(false));
    assert!(with.iter().all(|&took| took < seconds(20)), "{with:?}");
    assert!(without.iter().sum::<Duration>() > with.iter().sum::<Duration>() * 3 / 2, "{without:?}");
}

/// The checkers see to it that each sound record is in the result.
#[test]
fn a_bad_record_costs_only_itself() {
    for (record_fault, count) in
        RecordFault::ALL.into_iter().flat_map(|record_fault| [(record_fault, 1), (record_fault, 5)])
    {
        run(&plain(count), async |sim| {
            let bytes = |number| if number == 7 { record_fault.poison() } else { vec![number] };
            let records = (0..20).map(|number| (Key::new(format!("{number:02}")), bytes(number))).collect();
            let input = sim.with(|world| Input::new(world, records));
            let spec = workload::spec(input.pack.id, Duration::from_millis(50));
            let outcome = finish(sim, 0, User::at(sim, 0).submit(&input, spec).await.unwrap()).await;
            assert_eq!(
                outcome.progress.notes, [""; 0],
                "a duplicate that meets the record uses up no attempt"
            );
            assert_eq!(sim.world().reached[&Rare::RecordCondemned], 1);
        });
    }
}

#[test]
fn a_drained_node_takes_no_work_until_it_is_resumed() {
    run(&plain(3), async |sim| {
        let node = sim.world().machines[2].id;
        for (admin_state, works) in [(AdminState::Draining, false), (AdminState::Working, true)] {
            stand(sim, 0, 2, admin_state).await;
            let outcome = finish(sim, 0, submit(sim, 100, 250, |_| {}).await).await;
            assert_eq!(outcome.progress.nodes.contains_key(&node), works);
        }
    });
}

#[test]
fn a_node_that_is_stopped_hands_its_work_back() {
    let times = |stop: fn(&mut World, usize)| {
        let times = run(&plain(3), async |sim| {
            let job = submit(sim, 24, 250, |spec| spec.speculates = false).await;
            sim.sleep(seconds(1)).await;
            sim.with(|world| stop(world, 2));
            time_left(sim, job).await
        });
        times.into_iter().sum::<Duration>() / SEEDS as u32
    };
    let (stopped, crashed) =
        (times(|world, machine| world.stop(machine)), times(|world, machine| world.crash(machine)));
    assert!(stopped + seconds(2) < crashed, "{stopped:?} and {crashed:?}");
}
