//! Concurrency groups, labels, extensions, tokens, and the cap on a job's cores.

use mesh_protocols::client::{JobPhase, Reply, Request};
use mesh_protocols::extensions::{Extension, Extensions, Tag};
use mesh_protocols::job::{ConcurrencyGroup, JobSpec, Selector};
use mesh_protocols::{Digest, JobId, Pace};
use mesh_sim::users::User;
use mesh_sim::world::{Shape, World};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn in_group(name: &str, width: u16) -> impl FnOnce(&mut JobSpec) {
    move |spec| {
        spec.extensions = Extensions::default().with(&ConcurrencyGroup { name: name.into(), width, turn: 0 })
    }
}

/// An extension of a later release.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Later<const IS_REQUIRED: bool>(u32);

impl<const IS_REQUIRED: bool> Extension for Later<IS_REQUIRED> {
    const TAG: Tag = Tag { number: 900, is_required: IS_REQUIRED };
}

#[test]
fn queued_jobs_start_in_turn_though_the_node_that_took_them_dies() {
    run(&plain(4), async |sim| {
        let mut jobs = Vec::new();
        for records in [400, 400, 4] {
            jobs.push(submit(sim, records, 500, in_group("queue", 2)).await);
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
        let outcome = finish(sim, 1, jobs[2]).await;
        assert!(u128::from(outcome.progress.elapsed_ms) < (sim.now() - waited).as_millis() / 2);
    });
}

#[test]
fn one_concurrency_group_does_not_wait_for_another() {
    run(&[Shape { slots: 2, ..Shape::default() }], async |sim| {
        let long = submit(sim, 400, 500, in_group("one", 1)).await;
        finish(sim, 0, submit(sim, 4, 10, in_group("other", 1)).await).await;
        assert!(matches!(User::at(sim, 0).status(long, seconds(0)).await, Ok(JobPhase::Active(_))));
    });
}

#[test]
fn labels_that_two_nodes_add_reach_all_and_pick_their_job() {
    run(&plain(4), async |sim| {
        let (job, _) = (submit(sim, 4, 10, |_| {}).await, submit(sim, 4, 10, |_| {}).await);
        let add = async |machine, label: &str| {
            sim.request(machine, Request::AddLabels(job, [(label.into(), "value".into())].into()))
                .await
                .unwrap()
        };
        let all_pick = |selector: Selector, wanted: Vec<JobId>| {
            move |world: &mut World| {
                (0..4).all(|machine| {
                    let reply = world.ask(machine, Request::Labelled(selector.clone()));
                    matches!(reply, Some(Reply::Jobs(jobs)) if jobs.iter().map(|job| job.id).eq(wanted.clone()))
                })
            }
        };
        add(0, "first").await;
        finish(sim, 1, job).await;
        let (label, without) = ("first".into(), Some("second".into()));
        let selector = Selector { label, value: Some("value".into()), without, ended_only: true };
        until(sim, seconds(10), "all pick it", all_pick(selector.clone(), vec![job])).await;
        assert!(sim.with(all_pick(Selector { value: Some("other".into()), ..selector.clone() }, vec![])));
        add(1, "second").await;
        until(sim, seconds(10), "none picks it", all_pick(selector, vec![])).await;
    });
}

#[test]
fn an_unknown_extension_is_kept_by_all_and_stops_none() {
    run(&plain(3), async |sim| {
        let job =
            submit(sim, 40, 100, |spec| spec.extensions = Extensions::default().with(&Later::<false>(7)))
                .await;
        for machine in 0..3 {
            finish(sim, machine, job).await;
            let Some(Reply::Jobs(jobs)) = sim.world().ask(machine, Request::Jobs(Default::default())) else {
                panic!()
            };
            assert_eq!(jobs[0].spec.extensions.get(), Some(Later::<false>(7)));
        }
    });
}

#[test]
fn a_job_with_a_required_extension_is_left_to_the_nodes_that_know_it() {
    run(&plain(3), async |sim| {
        let job =
            submit(sim, 40, 100, |spec| spec.extensions = Extensions::default().with(&Later::<true>(7)))
                .await;
        let phase = User::at(sim, 1).status(job, seconds(10)).await.unwrap();
        assert!(phase.progress().waiting_for.as_ref().unwrap().contains("only a newer meshd"), "{phase:?}");
        let newer =
            sim.world().add_machine(Shape { known_tags: &[Later::<true>::TAG], ..Shape::default() }, Some(0));
        let nodes = finish(sim, 1, job).await.progress.nodes;
        assert_eq!(Vec::from_iter(nodes.into_keys()), [sim.world().machines[newer].id]);
    });
}

#[test]
fn a_revoked_token_stays_revoked_when_a_node_that_had_it_returns() {
    let (pace, hash) = (Pace { grace: seconds(5), ..Pace::default() }, Digest::of(b"token"));
    run_at(pace, &plain(3), async |sim| {
        let holders = |world: &mut World| {
            (0..3).filter(|&machine| world.ask(machine, Request::CheckToken(hash)).is_some()).count()
        };
        sim.request(0, Request::AddToken { name: "webodm".into(), hash }).await.unwrap();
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
