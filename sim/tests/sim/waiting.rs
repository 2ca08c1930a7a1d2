//! A job that stands still names the cause, and goes on once that is gone.

use std::time::Duration;

use mesh_protocols::JobId;
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::{DeviceChoice, JobState};
use mesh_protocols::membership::AdminState;
use mesh_sim::Sim;
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, Shape};

use crate::support::*;

async fn expect_reason(sim: &Sim, job: JobId, words: &[&str]) {
    let mut reason = None;
    for _ in 0..20 {
        reason = User::at(sim, 0).status(job, seconds(1)).await.unwrap().progress().waiting_for.clone();
        if reason.as_ref().is_some_and(|reason| words.iter().all(|word| reason.contains(word))) {
            return;
        }
    }
    panic!("{reason:?} lacks {words:?}");
}

#[test]
fn no_node_has_a_gpu() {
    run(&plain(2), async |sim| {
        let job = submit(sim, 10, 50, |spec| spec.device = DeviceChoice::Gpu).await;
        expect_reason(sim, job, &["GPU", "--device auto"]).await;
        sim.world().add_machine(Shape { gpus: 1, ..Shape::default() }, Some(0));
        assert!(finish(sim, 0, job).await.progress.devices.gpu.tasks > 0);
    });
}

#[test]
fn no_node_has_the_workload() {
    run(&plain(2), async |sim| {
        let job = submit(sim, 10, 50, |spec| spec.computation.version = 9).await;
        expect_reason(sim, job, &["version 9 of hashes"]).await;
    });
}

#[test]
fn every_node_is_drained() {
    run(&plain(1), async |sim| {
        stand(sim, 0, 0, AdminState::Draining).await;
        let job = submit(sim, 10, 50, |_| {}).await;
        expect_reason(sim, job, &["meshctl resume", "(m0)"]).await;
        stand(sim, 0, 0, AdminState::Working).await;
        finish(sim, 0, job).await;
    });
}

#[test]
fn the_holder_of_a_chunk_is_down() {
    run(&plain(3), async |sim| {
        let job = submit(sim, 1000, 20, |spec| spec.replicas = 1).await;
        sim.sleep(Duration::from_millis(10)).await;
        sim.with(|world| [1, 2].map(|machine| world.crash(machine)));
        expect_reason(sim, job, &["are down", "(m1)", "(m2)"]).await;
        sim.with(|world| [1, 2].map(|machine| world.start(machine)));
        finish(sim, 0, job).await;
    });
}

#[test]
fn the_disks_are_full() {
    run(&plain(3), async |sim| {
        let fill =
            |is_full| sim.world().machines.iter_mut().for_each(|machine| machine.disk.is_full = is_full);
        let job = submit(sim, 100, 250, |_| {}).await;
        sim.sleep(seconds(2)).await;
        fill(true);
        expect_reason(sim, job, &["cannot be stored", "free some space"]).await;
        fill(false);
        finish(sim, 0, job).await;
    });
}

#[test]
fn a_store_is_down_for_minutes_or_for_good() {
    run(&plain(2), async |sim| {
        sim.world().has_outage = true;
        let job = submit(sim, 20, 50, |_| {}).await;
        sim.sleep(seconds(600)).await;
        expect_reason(sim, job, &["the store does not answer"]).await;
        sim.world().has_outage = false;
        finish(sim, 0, job).await;

        sim.world().has_outage = true;
        let job = submit(sim, 2, 60, |spec| spec.use_cache = false).await;
        sim.sleep(seconds(3900)).await;
        assert_eq!(User::at(sim, 0).status(job, seconds(1)).await.unwrap().state(), JobState::Failed);
    });
}

#[test]
fn a_more_urgent_job_runs() {
    run(&plain(3), async |sim| {
        let urgent = submit(sim, 600, 250, |spec| spec.priority = 1).await;
        sim.sleep(seconds(3)).await;
        let job = submit(sim, 60, 250, |_| {}).await;
        expect_reason(sim, job, &[&urgent.to_string(), "priority"]).await;
        finish(sim, 0, job).await;
    });
}

#[test]
fn urgent_jobs_that_lack_their_data_leave_the_slots_to_others() {
    run(&[Shape::default(), Shape { slots: 0, storage_bytes: 1 << 50, ..Shape::default() }], async |sim| {
        stand(sim, 0, 0, AdminState::Draining).await;
        let mut stuck = Vec::new();
        for _ in 0..4 {
            stuck.push(submit(sim, 10, 50, |spec| (spec.replicas, spec.priority) = (1, 1)).await);
        }
        sim.world().cuts.insert(0, Cut::around([1]));
        sim.sleep(seconds(10)).await;
        stand(sim, 0, 0, AdminState::Working).await;
        let job = submit(sim, 40, 250, |spec| spec.replicas = 1).await;
        let took = time_left(sim, job).await;
        assert!(took < seconds(45), "{took:?}");

        expect_reason(sim, stuck[0], &["are down", "(m1)"]).await;
        sim.world().cuts.clear();
        let took = time_left(sim, stuck[0]).await;
        assert!(took < seconds(15), "{took:?}");
    });
}

#[test]
fn a_submission_that_is_refused_after_its_job_has_run_says_so() {
    run(&plain(2), async |sim| {
        let input = sim.with(|world| Input::plain(world, 4));
        User::at(sim, 0).put(&input, "pack", 2).await.unwrap();
        sim.world().stall(1, mesh_protocols::ServiceKind::Storage, seconds(60));
        let spec = mesh_protocols::job::JobSpec {
            replicas: 2,
            ..mesh_sim::workload::spec(input.pack.id, seconds(0))
        };
        let refusal = sim
            .request(0, Request::Submit(spec.into(), Default::default(), None))
            .await
            .unwrap_err()
            .to_string();
        let Some(Reply::Jobs(jobs)) = sim.world().ask(0, Request::Jobs(Default::default())) else { panic!() };
        assert!(
            refusal.starts_with(&format!("job {} ", jobs[0].id)) && refusal.contains(" run"),
            "{refusal}"
        );
    });
}
