//! Repair, rebalancing, scrubbing, collection and leaving, with no command given but the one under test.

use std::rc::Rc;
use std::time::Duration;

use mesh_protocols::Pace;
use mesh_protocols::client::Request;
use mesh_protocols::membership::AdminState;
use mesh_protocols::testing::Rare;
use mesh_sim::Sim;
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, Fate, PACE, Shape, World};

use crate::support::*;

async fn put(sim: &Sim, records: u32, replicas: u8) -> Rc<Input> {
    let input = sim.with(|world| Input::plain(world, records));
    User::at(sim, 0).put(&input, "pack", replicas).await.unwrap();
    input
}

fn is_bare(world: &mut World) -> bool {
    world.machines.iter().all(|machine| machine.disk.replicas().next().is_none())
}

#[test]
fn a_reboot_moves_nothing_and_a_death_is_repaired() {
    run(&plain(4), async |sim| {
        let (input, delay) = (put(sim, 500, 2).await, Pace::default().repair_delay);
        sim.world().crash(1);
        sim.sleep(delay - seconds(10)).await;
        assert!(!sim.world().reached.contains_key(&Rare::ChunkCopied));
        assert!(!has_copies(&sim.world(), &input, 2));
        until(sim, seconds(40), "it is repaired", |world| has_copies(world, &input, 2)).await;
    });
}

#[test]
fn repair_keeps_to_its_rate() {
    let time = |repair_bytes_per_second| {
        run_one(0, Pace { repair_bytes_per_second, ..PACE }, &plain(1), async |sim| {
            let input = put(sim, 2000, 2).await;
            sim.world().add_machine(Shape::default(), Some(0));
            let took = until(sim, seconds(600), "it is copied", |world| has_copies(world, &input, 2)).await;
            (took, input.chunks.0.len() as u64)
        })
    };
    // The least that a chunk is charged.
    let ((slow, chunks), (quick, _)) = (time(16 << 10), time(32 << 20));
    assert!(slow >= seconds(chunks - 1) && quick < seconds(4), "{chunks} chunks in {slow:?} and {quick:?}");
}

#[test]
fn a_new_node_gets_its_share_and_the_others_drop_it() {
    run_at(PACE, &plain(2), async |sim| {
        let input = put(sim, 2000, 2).await;
        sim.world().add_machine(Shape { storage_bytes: 8 << 30, ..Shape::default() }, Some(0));
        until(sim, seconds(60), "it is balanced", |world| {
            world.machines[2].disk.replicas().count() > input.chunks.0.len() * 3 / 4
                && has_copies(world, &input, 2)
        })
        .await;
    });
}

#[test]
fn rot_that_nobody_reads_is_found_and_mended() {
    for is_unreadable in [false, true] {
        run(&plain(2), async |sim| {
            let input = put(sim, 200, 2).await;
            input.chunks.0.keys().for_each(|&chunk| sim.world().machines[1].disk.rot(chunk, is_unreadable));
            until(sim, seconds(60), "it is mended", |world| has_copies(world, &input, 2)).await;
        });
    }
}

#[test]
fn a_copy_that_cannot_be_read_is_written_again() {
    run(&plain(1), async |sim| {
        let input = put(sim, 3, 1).await;
        let (&id, chunk) = input.chunks.0.first_key_value().unwrap();
        sim.world().machines[0].disk.rot(id, true);
        sim.request(0, Request::Get(id)).await.unwrap_err();
        sim.request(0, Request::Holds { id, replicas: 1, verify: false }).await.unwrap_err();
        sim.request(0, Request::Put { chunk: chunk.clone(), replicas: 1 }).await.unwrap();
        sim.request(0, Request::Get(id)).await.unwrap();
    });
}

#[test]
fn collection_waits_for_a_member_that_has_just_died() {
    run_at(Pace { absence: seconds(3600), ..PACE }, &plain(3), async |sim| {
        let input = put(sim, 200, 3).await;
        sim.world().crash(2);
        User::at(sim, 0).remove("pack").await.unwrap();
        sim.sleep(10 * PACE.grace).await;
        assert!(has_copies(&sim.world(), &input, 2));
        let cause = sim.with(|world| views(world, 0).remove(0).profile.unwrap().repair_waits_for.unwrap());
        assert!(cause.contains("(m2)") && cause.contains("meshctl leave"), "{cause}");
        sim.world().start(2);
        until(sim, 5 * PACE.grace, "all is collected", is_bare).await;
    });
}

#[test]
fn waiting_for_a_silent_node_does_not_postpone_collection() {
    run_at(PACE, &plain(4), async |sim| {
        put(sim, 2000, 1).await;
        sim.with(|world| (1..4).for_each(|machine| world.freeze(machine)));
        sim.sleep(seconds(30)).await;
        sim.with(|world| (1..4).for_each(|machine| world.thaw(machine)));
        User::at(sim, 0).remove("pack").await.unwrap();
        until(sim, seconds(60), "all is collected", is_bare).await;
    });
}

#[test]
fn a_node_leaves_only_once_its_copies_have_moved() {
    run(&plain(3), async |sim| {
        let input = put(sim, 500, 1).await;
        sim.world().machines[1].fate = Fate::Dismissed;
        stand(sim, 0, 1, AdminState::Leaving).await;
        until(sim, seconds(40), "it has left", |world| world.machines[1].fate == Fate::Left).await;
        assert!(input.chunks.0.keys().all(|&chunk| !holders(&sim.world(), chunk).is_empty()));
    });
}

#[test]
fn a_copy_that_moves_off_a_leaving_node_is_not_counted_twice() {
    let shapes = [vec![Shape { storage_bytes: 0, ..Shape::default() }], plain(4)].concat();
    run(&shapes, async |sim| {
        let input = sim.with(|world| Input::plain(world, 1));
        let (&id, chunk) = input.chunks.0.first_key_value().unwrap();
        let request = Request::Put { chunk: chunk.clone(), replicas: 3 };
        sim.world().cuts.insert(0, Cut::around([0, 1]));
        let operator = sim.clone();
        sim.spawn(async move {
            operator.sleep(Duration::from_millis(50)).await;
            operator.world().cuts.insert(0, Cut::around([0]));
            stand(&operator, 1, 1, AdminState::Leaving).await;
            operator.sleep(seconds(3)).await;
            operator.world().cuts.clear();
        });
        sim.request(0, request).await.unwrap();
        assert!(holders(&sim.world(), id).len() >= 3);
    });
}

#[test]
fn a_quota_refuses_new_data_and_harms_nothing() {
    run(&[Shape { storage_bytes: 20_000, ..Shape::default() }; 2], async |sim| {
        let kept = put(sim, 20, 2).await;
        let large = sim.with(|world| Input::plain(world, 5000));
        let refusal = User::at(sim, 0).put(&large, "large", 2).await.unwrap_err().to_string();
        assert!(refusal.contains("raise --storage"), "{refusal}");
        assert!(has_copies(&sim.world(), &kept, 2));
    });
}

#[test]
fn collection_names_a_member_that_is_up_but_cannot_sync() {
    run_at(PACE, &plain(3), async |sim| {
        put(sim, 20, 2).await;
        sim.world().machines[2].disk.is_brimful = true;
        User::at(sim, 0).remove("pack").await.unwrap();
        until(sim, 3 * PACE.grace, "it says so", |world| {
            let cause = views(world, 0).remove(0).profile.unwrap().repair_waits_for.unwrap_or_default();
            cause.contains("(m2)") && cause.contains("full disk")
        })
        .await;
    });
}

#[test]
fn a_node_that_has_yet_to_meet_its_mesh_collects_nothing() {
    run_at(PACE, &plain(1), async |sim| {
        sim.world().cuts.insert(0, Cut::around([0]));
        sim.world().add_machine(Shape::default(), Some(0));
        let chunk = sim.with(|world| Input::plain(world, 1)).chunks.0.values().next().unwrap().clone();
        sim.request(1, Request::Put { chunk, replicas: 1 }).await.unwrap();
        sim.sleep(10 * PACE.grace).await;
        assert!(!sim.with(is_bare));
        sim.world().cuts.clear();
        until(sim, 5 * PACE.grace, "it is collected", is_bare).await;
    });
}
