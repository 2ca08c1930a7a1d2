//! Starting and stopping machines.

use mesh_protocols::Pace;
use mesh_protocols::autoscale::{Growth, Size};
use mesh_protocols::job::DeviceChoice;
use mesh_sim::users::User;
use mesh_sim::world::{Shape, World};
use mesh_sim::{Options, Sim, workload};

use crate::support::*;

/// Two permanent nodes that may start up to four machines.
fn grown<T>(script: impl AsyncFn(&Sim) -> T) {
    let size = |name: &str, slots, gpus| Size {
        name: name.into(),
        slots,
        gpus,
        memory_bytes: workload::NODE_MEMORY,
        ..Size::default()
    };
    let sizes = vec![size("small", 2, 0), size("large", 8, 0), size("card", 16, 1)];
    let growth = Growth { max_machines: 4, sizes, patience: seconds(5), boot_time: seconds(30) };
    run_at(Pace::default(), &[], async |sim| {
        sim.with(|world| {
            (world.provider.growth, world.provider.idle_limit) = (Some(growth.clone()), seconds(20))
        });
        sim.form([Shape::default(); 2]).await;
        let provider = sim.clone();
        sim.spawn(async move {
            loop {
                provider.world().run_provider();
                provider.sleep(seconds(1) / 5).await;
            }
        });
        script(sim).await
    });
}

fn sizes(world: &mut World) -> Vec<String> {
    world.provider.rentals.values().map(|rental| rental.size.name.clone()).collect()
}

#[test]
fn bursts_keep_every_invariant_though_the_leader_is_killed() {
    for seed in 0..200 {
        let history = mesh_sim::run(seed, Options { grows: true, ..Options::default() });
        assert!(history.violations.is_empty(), "seed {seed}:\n{}", history.journal.join("\n"));
    }
}

#[test]
fn the_size_is_the_one_that_the_waiting_tasks_need() {
    grown(async |sim| {
        let on_gpu = submit(sim, 4, 100, |spec| spec.device = DeviceChoice::Gpu).await;
        finish(sim, 0, on_gpu).await;
        assert_eq!(sim.with(sizes), ["card"]);
        until(sim, seconds(120), "it is stopped", |world| sizes(world).is_empty()).await;
        let wide = submit(sim, 1, 100, |spec| spec.needs.cores = 6).await;
        finish(sim, 0, wide).await;
        assert_eq!(sim.with(sizes), ["large"]);
    });
}

#[test]
fn work_that_is_soon_done_or_that_no_size_suits_starts_nothing() {
    grown(async |sim| {
        submit(sim, 4, 100, |spec| spec.needs.cores = 64).await;
        finish(sim, 0, submit(sim, 60, 200, |_| {}).await).await;
        sim.sleep(seconds(60)).await;
        assert_eq!(sim.world().provider.most_rented, 0);
    });
}

#[test]
fn a_job_waits_at_a_quota_and_says_so() {
    grown(async |sim| {
        sim.world().provider.quota = Some(0);
        let job = submit(sim, 1, 100, |spec| spec.needs.cores = 2).await;
        sim.sleep(seconds(30)).await;
        let phase = User::at(sim, 1).status(job, seconds(0)).await.unwrap();
        assert!(phase.progress().waiting_for.as_ref().unwrap().contains("quota"), "{phase:?}");
        sim.world().provider.quota = None;
        finish(sim, 0, job).await;
        assert_eq!(sim.with(sizes), ["small"]);
    });
}

#[test]
fn rented_nodes_keep_no_replicas_and_end_themselves_when_cut_off() {
    grown(async |sim| {
        submit(sim, 2000, 1000, |_| {}).await;
        let rented =
            |world: &mut World| world.machines_where(|machine| machine.is_up() && !machine.is_founder);
        until(sim, seconds(60), "four are up", |world| rented(world).len() == 4).await;
        sim.sleep(seconds(10)).await;
        assert!(sim.world().machines[2..].iter().all(|machine| machine.disk.replicas().count() == 0));
        (0..2).for_each(|machine| sim.world().crash(machine));
        until(sim, seconds(40), "none is up", |world| rented(world).is_empty()).await;
    });
}

#[test]
fn a_size_at_its_quota_gives_way_to_another_without_gpus() {
    grown(async |sim| {
        sim.world().provider.sold_out = Some("small".into());
        finish(sim, 0, submit(sim, 1, 100, |spec| spec.needs.cores = 2).await).await;
        assert_eq!(sim.with(sizes), ["large"]);
    });
}

#[test]
fn machines_that_never_join_are_tried_ever_less_often_and_the_job_says_so() {
    grown(async |sim| {
        sim.world().provider.is_broken = true;
        let job = submit(sim, 1, 100, |spec| spec.needs.cores = 6).await;
        sim.sleep(seconds(600)).await;
        let phase = User::at(sim, 1).status(job, seconds(0)).await.unwrap();
        assert!(
            phase.progress().waiting_for.as_ref().unwrap().contains("before its node joined"),
            "{phase:?}"
        );
        assert!((2..=7).contains(&sim.world().provider.starts));
    });
}

#[test]
fn a_size_that_lacks_the_workload_is_started_once() {
    grown(async |sim| {
        let job = submit(sim, 1, 100, |spec| spec.computation.version = 2).await;
        sim.sleep(seconds(300)).await;
        let phase = User::at(sim, 1).status(job, seconds(0)).await.unwrap();
        assert!(phase.progress().waiting_for.as_ref().unwrap().contains("cannot run hashes"), "{phase:?}");
        assert_eq!(sim.with(|world| (world.provider.starts, sizes(world).len())), (3, 0));
    });
}
