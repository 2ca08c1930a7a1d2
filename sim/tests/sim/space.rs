//! Removed data is freed whatever else is open or away, and nothing else is.

use std::rc::Rc;

use mesh_protocols::Pace;

use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::Limits;
use mesh_protocols::membership::AdminState;
use mesh_protocols::testing::Rare;
use mesh_sim::Sim;
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, Shape, World};

use crate::support::*;

async fn put(sim: &Sim, machine: usize, name: &str, replicas: u8) -> Rc<Input> {
    let input = sim.with(|world| Input::noise(world, 100, 8));
    User::at(sim, machine).put(&input, name, replicas).await.unwrap();
    input
}

fn is_gone(world: &World, input: &Input, machines: &[usize]) -> bool {
    input.chunks.0.keys().all(|&chunk| holders(world, chunk).iter().all(|holder| !machines.contains(holder)))
}

fn names(world: &mut World, machine: usize) -> Vec<String> {
    let Some(Reply::Names(views)) = world.ask(machine, Request::Names) else { panic!() };
    let mut names = Vec::from_iter(views.into_iter().filter_map(|view| view.name));
    names.sort();
    names
}

#[test]
fn a_long_job_keeps_its_outputs_through_a_power_cut_and_holds_up_nothing_else() {
    let pace = Pace { grace: seconds(20), ..Pace::default() };
    run_at(pace, &plain(3), async |sim| {
        let job =
            submit(sim, 150, 4000, |spec| (spec.use_cache, spec.limits) = (false, Limits::default())).await;
        let removed = put(sim, 1, "removed", 2).await;
        sim.sleep(seconds(30)).await;
        sim.with(|world| (0..3).for_each(|machine| world.crash(machine)));
        sim.with(|world| (0..3).for_each(|machine| world.start(machine)));
        sim.sleep(seconds(3)).await;
        User::at(sim, 0).remove("removed").await.unwrap();
        until(sim, 3 * pace.grace, "it is freed", |world| is_gone(world, &removed, &[0, 1, 2])).await;
        finish(sim, 0, job).await;
        let reached = &sim.world().reached;
        assert!(
            reached.contains_key(&Rare::CollectionHeldBack) && !reached.contains_key(&Rare::OutputRecomputed)
        );
    });
}

#[test]
fn a_job_that_waits_for_space_runs_no_task_twice_and_gets_what_is_removed() {
    let pace = Pace { grace: seconds(20), ..Pace::default() };
    run_at(pace, &[Shape { storage_bytes: 60_000, ..Shape::default() }; 2], async |sim| {
        let job = submit(sim, 60, 2000, |spec| spec.use_cache = false).await;
        sim.sleep(seconds(1)).await;
        let filler = sim.with(|world| Input::noise(world, 100, 8));
        User::at(sim, 0).put(&filler, "filler", 2).await.unwrap();
        let Ok(Reply::Opened(upload)) = sim.request(0, Request::OpenUpload).await else { panic!() };
        for size in [1000, 100, 10, 1] {
            for byte in 0..=u8::MAX {
                let put = Request::Put {
                    chunk: mesh_protocols::Chunk::new(vec![byte; size]).unwrap(),
                    replicas: 2,
                };
                if sim.request(0, Request::Within(upload, put.into())).await.is_err() {
                    break;
                }
            }
        }
        sim.sleep(seconds(20)).await;
        assert!(sim.world().reached.contains_key(&Rare::OutputWaits));
        User::at(sim, 0).remove("filler").await.unwrap();
        let progress = finish(sim, 0, job).await.progress;
        let maps = progress.timeline.tracks().into_values().flatten().filter(|bar| {
            matches!(bar.kind, mesh_protocols::job::BarKind::Map | mesh_protocols::job::BarKind::Stolen)
        });
        let duplicates = sim.world().reached.get(&Rare::StragglerDuplicated).copied().unwrap_or(0);
        assert!(sim.world().maps_run <= maps.count() as u64 + duplicates);
    });
}

#[test]
fn a_dead_member_delays_collection_by_its_absence_and_returns_with_nothing_removed() {
    let pace = Pace { grace: seconds(6), absence: seconds(60), ..Pace::default() };
    run_at(pace, &plain(3), async |sim| {
        let (removed, kept) = (put(sim, 2, "removed", 2).await, put(sim, 2, "kept", 2).await);
        sim.sleep(seconds(1)).await;
        sim.world().crash(2);
        User::at(sim, 0).remove("removed").await.unwrap();
        let limit = pace.absence + 3 * pace.grace + seconds(10);
        assert!(
            until(sim, limit, "it is freed", |world| is_gone(world, &removed, &[0, 1])).await > pace.absence
        );
        sim.world().start(2);
        until(sim, 4 * pace.grace, "it frees its own", |world| is_gone(world, &removed, &[2])).await;
        assert!(has_copies(&sim.world(), &kept, 2));
        assert_eq!(sim.with(|world| names(world, 2)), ["kept"]);
    });
}

#[test]
fn what_a_removed_node_named_beyond_a_partition_is_kept() {
    let pace = Pace { grace: seconds(6), absence: seconds(30), ..Pace::default() };
    run_at(pace, &plain(5), async |sim| {
        let input = sim.with(|world| Input::noise(world, 100, 8));
        let Ok(Reply::Opened(upload)) = sim.request(4, Request::OpenUpload).await else { panic!() };
        let within =
            async |request| sim.request(4, Request::Within(upload, Box::new(request))).await.unwrap();
        for chunk in input.chunks.0.values() {
            within(Request::Put { chunk: chunk.clone(), replicas: 3 }).await;
        }
        sim.world().cuts.insert(0, Cut::around([3, 4]));
        within(Request::Name { name: Some("unheard".into()), pack: input.pack, replicas: 2 }).await;
        sim.world().crash(4);
        sim.sleep(seconds(15)).await;
        stand(sim, 0, 4, AdminState::Left).await;
        sim.sleep(pace.absence + 6 * pace.grace).await;
        let is_here = |&chunk| holders(&sim.world(), chunk).iter().any(|&holder| holder < 3);
        assert!(input.chunks.0.keys().all(is_here));
    });
}

/// Every span is a hundredth of the usual one.
#[test]
fn a_week_apart_with_writes_on_both_sides_loses_nothing_and_revives_nothing() {
    let (usual, scale) = (Pace::default(), 100);
    let [repair_delay, grace, absence, retention, week] =
        [usual.repair_delay, usual.grace, usual.absence, usual.retention, seconds(7 * 24 * 3600)]
            .map(|span| span / scale);
    run_one(0, Pace { repair_delay, grace, absence, retention, ..usual }, &plain(4), async |sim| {
        let [left, right] = [put(sim, 0, "left", 3).await, put(sim, 3, "right", 3).await];
        // This one begins before the partition, and is named on one side only.
        let straddling = sim.with(|world| Input::noise(world, 100, 8));
        let Ok(Reply::Opened(upload)) = sim.request(3, Request::OpenUpload).await else { panic!() };
        let within =
            async |request| sim.request(3, Request::Within(upload, Box::new(request))).await.unwrap();
        for chunk in straddling.chunks.0.values() {
            within(Request::Put { chunk: chunk.clone(), replicas: 2 }).await;
        }
        sim.world().cuts.insert(0, Cut::around([0, 1]));
        within(Request::Name { name: Some("straddling".into()), pack: straddling.pack, replicas: 2 }).await;
        sim.request(3, Request::CloseUpload(upload)).await.unwrap();
        sim.sleep(seconds(15)).await;
        User::at(sim, 0).remove("left").await.unwrap();
        User::at(sim, 3).remove("right").await.unwrap();
        let written = [put(sim, 0, "new-left", 2).await, put(sim, 3, "new-right", 2).await];
        sim.sleep(week).await;
        assert!(is_gone(&sim.world(), &left, &[0, 1]) && !is_gone(&sim.world(), &right, &[0, 1]));

        sim.world().cuts.clear();
        until(sim, 10 * grace + seconds(30), "all is settled", |world| {
            [&left, &right].iter().all(|input| is_gone(world, input, &[0, 1, 2, 3]))
                && written.iter().chain([&straddling]).all(|input| has_copies(world, input, 2))
                && (0..4).all(|machine| names(world, machine) == ["new-left", "new-right", "straddling"])
        })
        .await;
    });
}

#[test]
fn a_chunk_with_no_sound_copy_shows_until_its_pack_is_removed_or_put_again() {
    run(&plain(3), async |sim| {
        let input = put(sim, 0, "pack", 2).await;
        let damaged =
            |world: &mut World| views(world, 0).into_iter().find_map(|view| view.profile?.damaged_pack);
        let lost = sim.with(|world| world.pick(input.chunks.0.keys().copied().collect())).unwrap();
        sim.world().machines.iter_mut().for_each(|machine| machine.disk.rot(lost, false));
        until(sim, seconds(60), "it shows", |world| damaged(world) == Some(input.pack.id)).await;
        for _ in 0..12 {
            sim.sleep(seconds(60)).await;
            assert_eq!(sim.with(damaged), Some(input.pack.id));
        }
        let user = User::at(sim, 0);
        match sim.with(|world| world.chance(0.5)) {
            true => user.remove("pack").await.unwrap(),
            false => user.put(&input, "pack", 2).await.unwrap(),
        }
        until(sim, seconds(10), "it is well", |world| damaged(world).is_none()).await;
    });
}

#[test]
fn two_copies_share_no_machine_while_another_has_room() {
    let shapes = [1, 1, 1, 2, 2].map(|host| Shape { host, ..Shape::default() });
    run_at(Pace { repair_delay: seconds(10), ..Pace::default() }, &shapes, async |sim| {
        let input = put(sim, 0, "pack", 2).await;
        let are_apart = |world: &mut World| {
            let has_both =
                |holders: Vec<usize>| holders.iter().any(|&at| at < 3) && holders.iter().any(|&at| at >= 3);
            input.chunks.0.keys().all(|&chunk| has_both(holders(world, chunk)))
        };
        assert!(sim.with(are_apart));
        sim.world().crash(4);
        until(sim, seconds(60), "repair keeps them apart", are_apart).await;
    });
}
