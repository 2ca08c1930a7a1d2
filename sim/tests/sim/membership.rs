//! How soon a mesh learns of deaths and reunions, and what a frozen node or an upgrade costs a job.

use std::time::Duration;

use mesh_protocols::catalog::Item;
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::membership::{AdminState, MemberState};
use mesh_protocols::version::Versions;
use mesh_sim::NEXT_VERSIONS;
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, PACE, Shape, Weather, World};

use crate::support::*;

#[test]
fn a_dead_node_is_known_to_all_in_ten_seconds() {
    for count in [2, 3, 5, 20] {
        let times = run(&plain(count), async |sim| {
            sim.world().crash(0);
            until(sim, seconds(10), "all know", |world| {
                (1..count).all(|other| sees(world, other, 0, MemberState::Dead))
            })
            .await
        });
        println!("{count} nodes: at most {:?}", times.iter().max());
    }
}

#[test]
fn a_healed_partition_is_whole_in_ten_seconds() {
    for (count, lasts) in [(2, 60), (5, 3), (5, 7), (5, 120), (20, 30)] {
        let times = run(&plain(count), async |sim| {
            sim.world().cuts.insert(0, Cut::around(0..count / 2));
            sim.sleep(seconds(lasts)).await;
            sim.world().cuts.clear();
            until(sim, seconds(10), "all are alive", |world| {
                (0..count)
                    .all(|machine| views(world, machine).iter().all(|view| view.state == MemberState::Alive))
            })
            .await
        });
        println!("{count} nodes apart for {lasts} s: at most {:?}", times.iter().max());
    }
}

#[test]
fn a_slow_node_is_never_declared_dead() {
    run(&plain(4), async |sim| {
        sim.world().machines[3].slowness = 100;
        for _ in 0..20 {
            sim.world().freeze(3);
            sim.sleep_up_to(seconds(2)).await;
            sim.world().thaw(3);
            sim.sleep(seconds(2)).await;
        }
        assert!(!sim.world().journal.iter().any(|line| line.ends_with("is down")));
    });
}

#[test]
fn a_congested_mesh_stops_declaring_deaths_and_is_later_as_quick_as_before() {
    const COUNT: usize = 12;
    let deaths = |world: &mut World| world.journal.iter().filter(|line| line.ends_with("is down")).count();
    for seed in 0..3 {
        run_one(seed, PACE, &plain(COUNT), async |sim| {
            sim.world().weather.max_delay = seconds(7);
            sim.sleep(seconds(40)).await;
            let early = sim.with(deaths);
            sim.sleep(seconds(120)).await;
            assert_eq!(sim.with(deaths), early);

            sim.world().weather = Weather::CALM;
            sim.sleep(seconds(200)).await;
            sim.world().crash(0);
            until(sim, seconds(10), "all know", |world| {
                (1..COUNT).all(|other| sees(world, other, 0, MemberState::Dead))
            })
            .await
        });
    }
}

#[test]
fn a_node_frozen_mid_job_costs_at_most_fifteen_seconds() {
    let time = |count, frozen: Option<usize>| {
        let times = run(&plain(count), async |sim| {
            let job = submit(sim, 200, 250, |_| {}).await;
            let began = sim.now();
            sim.sleep_up_to(seconds(12)).await;
            frozen.inspect(|&machine| sim.world().freeze(machine));
            finish(sim, 0, job).await;
            sim.now() - began
        });
        (times.iter().min().copied().unwrap(), times.into_iter().max().unwrap())
    };
    let (without, _) = time(2, None);
    for machine in [1, 2] {
        let (_, frozen) = time(3, Some(machine));
        println!("{frozen:?} at worst, and {without:?} with no third node");
        assert!(frozen <= without + seconds(15));
    }
}

#[test]
fn a_job_runs_through_a_rolling_upgrade() {
    run(&plain(4), async |sim| {
        let job = submit(sim, 200, 250, |_| {}).await;
        for machine in 0..4 {
            sim.sleep(seconds(3)).await;
            sim.with(|world| {
                world.stop(machine);
                world.machines[machine].shape.versions = NEXT_VERSIONS;
                world.start(machine);
            })
        }
        finish(sim, 3, job).await;
        assert!(sim.with(|world| views(world, 0)).iter().all(|view| view.member.versions == NEXT_VERSIONS));
    });
}

#[test]
fn a_node_with_no_version_in_common_is_refused_and_both_sides_name_both() {
    run(&plain(2), async |sim| {
        let versions = Versions { oldest: 1, newest: 2 };
        sim.world().add_machine(Shape { versions, ..Shape::default() }, Some(0));
        sim.sleep(seconds(5)).await;
        assert_eq!(sim.with(|world| views(world, 0).len()), 2);
        for (node, complaint) in [
            ("m0 logs", "speaks protocol version 1 and this node version 3"),
            ("m2 logs", "speaks protocol version 3 and this node versions 1 to 2"),
        ] {
            assert!(sim.world().journal.iter().any(|line| line.contains(node) && line.contains(complaint)));
        }
    });
}

#[test]
fn a_node_that_has_left_gives_a_newcomer_no_names() {
    run(&plain(2), async |sim| {
        User::at(sim, 0).put(&sim.with(|world| Input::plain(world, 1)), "stale", 2).await.unwrap();
        stand(sim, 0, 1, AdminState::Left).await;
        sim.sleep(Duration::from_millis(200)).await;
        sim.world().stop(0);
        sim.world().add_machine(Shape::default(), Some(1));
        sim.sleep(seconds(3)).await;
        let heard = Vec::from_iter(sim.world().machines[2].disk.items());
        assert!(
            !heard.is_empty() && heard.iter().all(|item| matches!(item, Item::AdminState { .. })),
            "{heard:?}"
        );
    });
}

#[test]
fn of_two_rekeys_at_once_only_the_one_whose_secret_holds_succeeds() {
    run(&plain(3), async |sim| {
        let rekey = |key| Request::Rekey { key: [key; 32], forced: false };
        let loser = sim.clone();
        sim.spawn(async move {
            let refusal = loser.request(0, rekey(0)).await.unwrap_err();
            assert!(refusal.to_string().contains("another rekey"), "{refusal}");
        });
        let Ok(Reply::Rekeyed(view)) = sim.request(1, rekey(1)).await else {
            panic!("the greater key loses")
        };
        assert_eq!(view.missed, []);
        until(sim, seconds(10), "all have its secret", |world| {
            world.machines.iter().all(|machine| machine.secret == view.secret)
        })
        .await;
    });
}
