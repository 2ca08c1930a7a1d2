//! Users' programs: retries, barred nodes, hopeless jobs and requests.

use std::time::Duration;

use mesh_protocols::client::JobPhase;
use mesh_protocols::job::{Ending, JobSpec};
use mesh_protocols::pack::Key;
use mesh_protocols::testing::Rare;
use mesh_sim::users::{Input, User};
use mesh_sim::world::Shape;
use mesh_sim::{program, workload};

use crate::support::*;

fn lacking(count: usize) -> Vec<Shape> {
    vec![Shape { lacks_program: true, slots: 4, ..Shape::default() }; count]
}

fn program(spec: &mut JobSpec) {
    program::adapt(spec);
    (spec.use_cache, spec.speculates) = (false, false);
}

#[test]
fn nodes_that_lack_the_program_cost_no_record_and_little_time() {
    for bad in [1, 2, 6] {
        run(&[plain(2), lacking(bad)].concat(), async |sim| {
            // Until then the leader may not know what every node can run.
            sim.sleep(seconds(10)).await;
            let began = sim.now();
            let progress = finish(sim, 0, submit(sim, 200, 500, program).await).await.progress;
            assert_eq!(progress.records_failed, 0, "{bad} bad: {:?}", progress.nodes);
            assert!(progress.notes.iter().any(|note| note.contains("is barred")), "{:?}", progress.notes);
            assert!(sim.now() - began < seconds(50 + 15), "{:?}", sim.now() - began);
        });
    }
}

#[test]
fn a_job_ends_when_only_barred_nodes_are_left() {
    run(&[lacking(2), plain(1)].concat(), async |sim| {
        let job = submit(sim, 60, 500, program).await;
        until(sim, seconds(60), "a node is barred", |world| world.reached.contains_key(&Rare::NodeBarred))
            .await;
        sim.with(|world| world.crash(2));
        assert!(finish(sim, 0, job).await.progress.records_failed > 0);
    });
}

#[test]
fn nodes_that_join_and_take_the_leader_make_nothing_run_twice() {
    run(&plain(2), async |sim| {
        let bytes = |number| if number % 2 == 0 { program::FLAKY.into() } else { vec![1] };
        let records = (0..200).map(|number| (Key::new(format!("{number:03}")), bytes(number))).collect();
        let input = sim.with(|world| Input::new(world, records));
        let mut spec = workload::spec(input.pack.id, Duration::from_millis(200));
        program(&mut spec);
        let job = User::at(sim, 0).submit(&input, spec).await.unwrap();
        for _ in 0..4 {
            sim.sleep(seconds(2)).await;
            sim.with(|world| world.add_machine(Shape::default(), Some(0)));
        }
        finish(sim, 0, job).await;
        assert_eq!(sim.world().program_passes, 200);
    });
}

#[test]
fn a_hopeless_job_stops_early() {
    for count in [1, 5] {
        run(&plain(count), async |sim| {
            let input = sim.with(|world| Input::hopeless(world, 2000));
            let mut spec = workload::spec(input.pack.id, Duration::from_millis(20));
            program(&mut spec);
            let job = User::at(sim, 0).submit(&input, spec).await.unwrap();
            let JobPhase::Ended(outcome) = User::at(sim, 0).status(job, seconds(30)).await.unwrap() else {
                panic!("it runs on")
            };
            assert!(
                matches!(outcome.ending, Ending::Failed(_)) && outcome.progress.records_done < 150,
                "{outcome:?}"
            );
            assert!(outcome.finish.is_some_and(|finish| finish.failure.is_some()));
        });
    }
}

#[test]
fn a_task_that_was_claimed_ahead_goes_to_an_idle_node() {
    run(&plain(6), async |sim| {
        let job = submit(sim, 6, 2000, program).await;
        let progress = finish(sim, 0, job).await.progress;
        let map_tasks = progress.tasks.total - 1;
        assert!(progress.nodes.len() as u64 >= map_tasks, "{progress:?}");
    });
}

/// The checkers see to it that no node hands out more slots than it has.
#[test]
fn a_wide_task_is_not_starved_by_narrow_ones() {
    run(&[Shape { slots: 4, ..Shape::default() }], async |sim| {
        submit(sim, 3000, 170, |_| {}).await;
        sim.sleep(seconds(10)).await;
        let wide = submit(sim, 4, 100, |spec| {
            program(spec);
            spec.needs.cores = 4;
        });
        let took = time_left(sim, wide.await).await;
        assert!(took < seconds(10), "{took:?}");
    });
}
