//! A long queue, or a long job, costs only itself.

use std::time::Duration;

use mesh_protocols::client::{JobFilter, Reply, Request};
use mesh_protocols::job::{DeviceChoice, JobSpec, JobState, Limits, QUEUED};
use mesh_protocols::membership::AdminState;
use mesh_protocols::testing::Rare;
use mesh_protocols::{JobId, Pace};
use mesh_sim::users::{Input, User};
use mesh_sim::world::{Cut, Shape, World};
use mesh_sim::{Sim, workload};

use crate::support::*;

/// Jobs of one record each.
async fn queue(sim: &Sim, count: u64, record_ms: u64, edit: impl Fn(&mut JobSpec)) -> Vec<JobId> {
    let (input, mut jobs) = (sim.with(|world| Input::plain(world, 1)), Vec::new());
    let mut spec =
        JobSpec { use_cache: false, ..workload::spec(input.pack.id, Duration::from_millis(record_ms)) };
    edit(&mut spec);
    User::at(sim, 0).put(&input, &format!("input-{}", input.pack.id), spec.replicas).await.unwrap();
    for submitted_unix_ms in 0..count {
        let spec = JobSpec { submitted_unix_ms, ..spec.clone() };
        let Ok(Reply::Submitted(job)) =
            sim.request(0, Request::Submit(spec.into(), Default::default(), None)).await
        else {
            panic!()
        };
        jobs.push(job);
    }
    jobs
}

fn count(world: &mut World, machine: usize, state: JobState) -> u64 {
    let Some(Reply::JobCounts(counts)) = world.ask(machine, Request::JobCounts) else { panic!() };
    counts.get(&state).copied().unwrap_or(0)
}

/// The checkers also see that no table of the scheduler grows with the queue.
#[test]
fn a_job_among_thousands_takes_no_more_events_or_time_than_one_among_a_hundred() {
    let drain = |jobs: u64| {
        run_one(1, Pace::default(), &[Shape { slots: 2, ..Shape::default() }; 3], async |sim| {
            let began = sim.now();
            let events = sim.world().events;
            queue(sim, jobs, 200, |_| {}).await;
            until(sim, seconds(jobs), "all are done", |world| count(world, 0, JobState::Done) == jobs).await;
            assert!(!sim.world().journal.iter().any(|line| line.contains("is down")));
            let took = sim.now() - began;
            ((sim.world().events - events) / jobs, took / jobs as u32)
        })
    };
    let (few, many) = (drain(100), drain(3000));
    assert!(many.0 < few.0 * 3 / 2 && many.1 <= few.1, "{few:?} {many:?}");
}

#[test]
fn a_queue_goes_on_in_order_when_a_leader_dies() {
    run_one(2, Pace::default(), &plain(3), async |sim| {
        let jobs = queue(sim, 600, 200, |_| {}).await;
        let phase = User::at(sim, 1).status(jobs[599], Duration::ZERO).await.unwrap();
        assert_eq!(phase.progress().waiting_for.as_deref(), Some(QUEUED));
        sim.world().crash(2);
        finish(sim, 0, jobs[599]).await;
        assert!(sim.with(|world| count(world, 0, JobState::Done)) > 400);
        until(sim, seconds(60), "all are done", |world| count(world, 1, JobState::Done) == 600).await;
    });
}

#[test]
fn jobs_that_no_node_can_run_hold_up_no_other() {
    run_one(3, Pace::default(), &plain(2), async |sim| {
        for room in 0..40 {
            queue(sim, 20, 10, |spec| drop(spec.needs.labels.insert("room".into(), room.to_string()))).await;
        }
        let on_gpus = queue(sim, 200, 10, |spec| spec.device = DeviceChoice::Gpu).await;
        let took = time_left(sim, submit(sim, 4, 10, |_| {}).await).await;
        assert!(took < seconds(5), "{took:?}");
        sim.world().add_machine(Shape { gpus: 1, ..Shape::default() }, Some(0));
        finish(sim, 0, on_gpus[199]).await;
    });
}

#[test]
fn jobs_that_lack_their_data_make_way_and_end_when_it_returns() {
    let shapes = [Shape::default(), Shape { slots: 0, storage_bytes: 1 << 50, ..Shape::default() }];
    run_one(4, Pace::default(), &shapes, async |sim| {
        stand(sim, 0, 0, AdminState::Draining).await;
        queue(sim, 100, 10, |spec| spec.replicas = 1).await;
        sim.world().cuts.insert(0, Cut::around([1]));
        sim.sleep(seconds(10)).await;
        stand(sim, 0, 0, AdminState::Working).await;
        let job = submit(sim, 4, 10, |spec| (spec.replicas, spec.submitted_unix_ms) = (1, 100)).await;
        let took = time_left(sim, job).await;
        assert!(took < seconds(300), "each before it has one try of a few seconds: {took:?}");
        let took = time_left(sim, submit(sim, 4, 10, |spec| spec.replicas = 1).await).await;
        assert!(took < seconds(60), "{took:?}");
        assert!(sim.world().reached.contains_key(&Rare::JobParked));
        sim.world().cuts.clear();
        until(sim, seconds(120), "all are done", |world| count(world, 0, JobState::Done) == 102).await;
    });
}

#[test]
fn a_queue_is_listed_by_filters_and_cancelled_at_once() {
    run_one(5, Pace::default(), &plain(3), async |sim| {
        let kept = queue(sim, 300, 5000, |spec| spec.title = "kept".into()).await;
        let dropped = queue(sim, 1500, 5000, |spec| spec.title = "dropped".into()).await;
        let filter = JobFilter { title: Some("kep".into()), limit: Some(400), ..JobFilter::default() };
        let Some(Reply::Jobs(views)) = sim.world().ask(0, Request::Jobs(filter)) else { panic!() };
        assert!(views.len() == 300 && views.iter().all(|view| kept.contains(&view.id)));
        sim.request(0, Request::CancelQueued(dropped)).await.unwrap();
        until(sim, seconds(3), "all know", |world| {
            (0..3).all(|machine| count(world, machine, JobState::Cancelled) > 1490)
        })
        .await;
    });
}

#[test]
fn an_urgent_job_waits_for_one_task_at_most() {
    let task_time = seconds(3600);
    for rivals in [1, 12] {
        run_one(rivals, Pace::default(), &plain(3), async |sim| {
            for _ in 0..rivals {
                let input = sim.with(|world| Input::plain(world, 1));
                let mut spec = JobSpec {
                    limits: Limits { time_ms: u64::MAX, memory_bytes: None },
                    ..workload::spec(input.pack.id, task_time)
                };
                spec.computation.params = format!("{} range 100", task_time.as_millis());
                User::at(sim, 0).submit(&input, spec).await.unwrap();
            }
            sim.sleep(seconds(100)).await;
            let job = submit(sim, 1, 10, |spec| spec.priority = 100).await;
            until(sim, task_time, "it is done", |world| count(world, 0, JobState::Done) == 1).await;
            finish(sim, 0, job).await;
        });
    }
}

#[test]
fn a_stream_of_short_jobs_leaves_a_long_one_its_share() {
    run_one(6, Pace { spare_jobs: 2, ..Pace::default() }, &plain(1), async |sim| {
        let long = submit(sim, 100, 250, |_| {}).await;
        queue(sim, 2000, 250, |_| {}).await;
        finish(sim, 0, long).await;
        assert!(sim.with(|world| count(world, 0, JobState::Done)) < 1000);
    });
}

#[test]
fn queues_for_a_busy_gpu_leave_the_cpus_to_others() {
    run_one(7, Pace::default(), &[Shape { slots: 8, gpus: 1, ..Shape::default() }], async |sim| {
        for memory_bytes in 1..=5 {
            queue(sim, 100, 20_000, |spec| {
                (spec.device, spec.needs.memory_bytes) = (DeviceChoice::Gpu, memory_bytes)
            })
            .await;
        }
        let job =
            submit(sim, 4, 10, |spec| (spec.device, spec.submitted_unix_ms) = (DeviceChoice::Cpu, 1000))
                .await;
        let took = time_left(sim, job).await;
        assert!(took < seconds(20), "{took:?}");
    });
}
