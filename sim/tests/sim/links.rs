//! Links that have a limit.

use std::time::Duration;

use mesh_protocols::Pace;
use mesh_protocols::membership::MemberState;
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, Link, Shape};
use mesh_sim::{Sim, workload};

use crate::support::*;

fn fast() -> Shape {
    Shape { link: Some(Link::GIGABIT), slots: 2, cache_bytes: 1 << 30, ..Shape::default() }
}

/// Of storing an input, and of a job on it.
async fn times(sim: &Sim, input: &Input, record_time: Duration) -> [Duration; 2] {
    let (user, began) = (User::at(sim, 0), sim.now());
    user.put(input, "input", 2).await.unwrap();
    let stored = sim.now() - began;
    let job = user.submit(input, workload::spec(input.pack.id, record_time)).await.unwrap();
    [stored, time_left(sim, job).await]
}

#[test]
fn a_node_on_a_slow_link_is_named_and_costs_at_most_a_tenth() {
    let slow = Shape {
        link: Some(Link { bytes_per_second: 1_250_000, latency: Duration::from_millis(50) }),
        ..fast()
    };
    let measure = |shapes: &[Shape]| {
        let of_seed = |seed| {
            run_one(seed, Pace::default(), shapes, async |sim| {
                sim.sleep(seconds(15)).await;
                let named = sim
                    .with(|world| views(world, 0))
                    .into_iter()
                    .filter(|view| view.profile.as_ref().unwrap().link.is_slow);
                assert!(named.map(|view| view.member.name).eq(shapes.get(3).map(|_| "m3")));
                let input = sim.with(|world| Input::noise(world, 100, 512 << 10));
                times(sim, &input, Duration::from_millis(200)).await
            })
        };
        (0..4).map(of_seed).reduce(|one, other| [one[0] + other[0], one[1] + other[1]]).unwrap()
    };
    let (without, with) = (measure(&[fast(); 3]), measure(&[fast(), fast(), fast(), slow]));
    println!("put and job: {without:?} without it, and {with:?} with it");
    assert!((0..2).all(|part| with[part] < without[part] * 11 / 10));
}

/// Placed at random, tasks would fetch three quarters of their input or more.
#[test]
fn tasks_go_to_their_bytes() {
    // A task that reaches into a second chunk fetches all of it, which weighs more where many tasks share one.
    for (records, record_bytes, most) in [(4000, 4 << 10, 0.6), (600, 64 << 10, 0.37)] {
        for seed in 0..3 {
            let part = run_one(seed, Pace::default(), &[fast(); 8], async |sim| {
                let input = sim.with(|world| Input::noise(world, records, record_bytes));
                times(sim, &input, Duration::from_millis(50)).await;
                let world = sim.world();
                let fetched = input.chunks.0.iter().map(|(&id, chunk)| {
                    world.machines_where(|machine| machine.disk.has_fetched_copy(id)).len()
                        * chunk.bytes().len()
                });
                fetched.sum::<usize>() as f64 / input.pack.bytes as f64
            });
            println!("records of {record_bytes} bytes: {:.0}% crosses", 100.0 * part);
            assert!(part < most);
        }
    }
}

#[test]
fn a_node_that_gets_another_address_stays_a_member_and_gives_the_new_one() {
    run(&plain(4), async |sim| {
        sim.world().relocate(2);
        sim.sleep(seconds(30)).await;
        for machine in 0..4 {
            assert!(sim.with(|world| sees(world, machine, 2, MemberState::Alive)));
            let moved =
                sim.with(|world| views(world, machine)).into_iter().find(|view| view.member.name == "m2");
            assert_eq!(moved.unwrap().member.addresses, ["address-1:1"]);
        }
    });
}

#[test]
fn a_node_that_moves_out_of_reach_notices_that_the_others_are_gone() {
    run(&plain(3), async |sim| {
        sim.world().cuts.insert(0, Cut::around([2]));
        sim.world().relocate(2);
        until(sim, seconds(30), "it sees that", |world| sees(world, 2, 0, MemberState::Dead)).await;
    });
}
