//! The queue, reports of jobs' ends, tokens, and the cap on a job's cores.

use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::{Docket, JobSpec, Sequel};
use mesh_protocols::{Digest, JobId, Pace};
use mesh_sim::users::User;
use mesh_sim::world::{Shape, World};

use crate::support::*;

fn docketed(key: usize, width: u16) -> impl FnOnce(&mut JobSpec) {
    move |spec| {
        spec.docket = Some(Docket { key: key.to_string(), width, is_reported: true, ..Docket::default() })
    }
}

fn to_report(world: &mut World, machine: usize) -> Vec<JobId> {
    let Some(Reply::Jobs(jobs)) = world.ask(machine, Request::Unreported) else { return Vec::new() };
    jobs.iter().map(|job| job.id).collect()
}

#[test]
fn queued_jobs_start_in_turn_though_the_node_that_took_them_dies() {
    run(&plain(4), async |sim| {
        let mut jobs = Vec::new();
        for (key, records) in [400, 400, 4].into_iter().enumerate() {
            jobs.push(submit(sim, records, 500, docketed(key, 2)).await);
        }
        sim.sleep(seconds(3)).await;
        sim.world().stop(0);
        sim.sleep(seconds(10)).await;
        let progress = async |job| User::at(sim, 1).status(job, seconds(0)).await.unwrap().progress().clone();
        let (second, third) = (progress(jobs[1]).await, progress(jobs[2]).await);
        assert!(
            second.tasks.done > 0 && third.tasks.total == 0 && third.waiting_for.unwrap().contains("turn")
        );
        let waited = sim.now();
        let verdict = finish(sim, 1, jobs[2]).await;
        assert!(u128::from(verdict.progress.elapsed_ms) < (sim.now() - waited).as_millis() / 2);
    });
}

#[test]
fn one_node_reports_a_jobs_end_and_another_if_that_dies_first() {
    run(&plain(4), async |sim| {
        let job = submit(sim, 4, 10, docketed(0, 1)).await;
        finish(sim, 0, job).await;
        sim.sleep(seconds(5)).await;
        let reporters =
            |world: &mut World| Vec::from_iter((0..4).filter(|&machine| to_report(world, machine) == [job]));
        assert_eq!(sim.with(reporters), [0]);
        sim.world().stop(0);
        until(sim, seconds(30), "another node is to report", |world| reporters(world).len() == 1).await;
        sim.request(sim.with(reporters)[0], Request::AddSequel(job, Sequel::Reported)).await.unwrap();
        sim.world().start(0);
        until(sim, seconds(30), "nobody is to report", |world| reporters(world).is_empty()).await;
    });
}

#[test]
fn a_revoked_token_stays_revoked_when_a_node_that_had_it_returns() {
    let (pace, hash) = (Pace { grace: seconds(5), ..Pace::default() }, Digest::of(b"token"));
    run_at(pace, &plain(3), async |sim| {
        let holders = |world: &mut World| {
            (0..3).filter(|&machine| world.ask(machine, Request::CheckGrant(hash)).is_some()).count()
        };
        sim.request(0, Request::Grant { name: "webodm".into(), hash }).await.unwrap();
        until(sim, seconds(10), "all know the token", |world| holders(world) == 3).await;
        sim.world().stop(2);
        sim.request(1, Request::Revoke("webodm".into())).await.unwrap();
        sim.sleep(seconds(60)).await;
        sim.world().start(2);
        sim.sleep(seconds(120)).await;
        assert_eq!(sim.with(holders), 0);
    });
}

#[test]
fn a_job_takes_no_more_of_a_node_than_its_cap() {
    let time = |max_cores| {
        let times = run(&[Shape { slots: 8, ..Shape::default() }], async |sim| {
            time_left(sim, submit(sim, 400, 200, |spec| spec.needs.max_cores = max_cores).await).await
        });
        times.into_iter().min().unwrap()
    };
    assert!(time(None) < seconds(20) && time(Some(2)) >= seconds(36));
}
