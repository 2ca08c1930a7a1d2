//! Jobs that wait for other jobs' results.

use mesh_protocols::client::{JobPhase, Refusal, Reply, Request};
use mesh_protocols::extensions::Extensions;
use mesh_protocols::job::{Chain, Derivation, DerivedAs, DerivedFrom, Ending};
use mesh_protocols::{JobId, Pace, PackId};
use mesh_sim::users::User;
use mesh_sim::world::Shape;
use mesh_sim::{Sim, workload};

use crate::support::*;

/// Its input is made of the first job's result. Any other is only waited for.
async fn submit_after(sim: &Sim, earlier: &[JobId]) -> Result<JobId, Refusal> {
    let (mut spec, made_by) = (workload::spec(PackId::default(), seconds(1)), workload::capability());
    let sources = earlier.iter().copied().map(DerivedFrom::Job).collect();
    let (workload, version, params) = (made_by.workload, made_by.version, "10".into());
    let derivation = Derivation { becomes: DerivedAs::Input, sources, workload, version, params };
    spec.computation.inputs.clear();
    spec.extensions = Extensions::default().with(&Chain(vec![derivation]));
    match sim.request(0, Request::Submit(spec.into(), Default::default(), None)).await? {
        Reply::Submitted(job) => Ok(job),
        other => panic!("{other:?}"),
    }
}

async fn chain_of_three(sim: &Sim, records: u32) -> [JobId; 3] {
    let first = submit(sim, records, 500, |_| {}).await;
    let second = submit_after(sim, &[first]).await.unwrap();
    [first, second, submit_after(sim, &[second]).await.unwrap()]
}

async fn failure(sim: &Sim, machine: usize, job: JobId) -> String {
    match &User::at(sim, machine).status(job, seconds(60)).await.unwrap() {
        JobPhase::Ended(outcome) if let Ending::Failed(cause) = &outcome.ending => cause.clone(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_chain_gives_one_result_whichever_node_dies_and_whenever() {
    for seed in 0..3 * SEEDS {
        let result = |dies: bool| {
            run_one(seed, Pace::default(), &plain(4), async |sim| {
                let ([first, second, third], victim) = (chain_of_three(sim, 40).await, seed as usize % 4);
                let phase = User::at(sim, 1).status(third, seconds(0)).await.unwrap();
                assert!(phase.progress().waiting_for.as_ref().unwrap().contains(&second.to_string()));
                if seed % 3 > 0 {
                    finish(sim, victim, first).await;
                }
                sim.sleep_up_to(seconds(1 + seed % 2) / 4).await;
                if dies {
                    sim.world().stop(victim);
                }
                finish(sim, (victim + 1) % 4, third).await.finish.unwrap().result
            })
        };
        assert_eq!(result(true), result(false), "seed {seed}");
    }
}

#[test]
fn a_chain_goes_on_after_its_only_node_restarts() {
    run(&plain(1), async |sim| {
        let first = submit(sim, 4, 500, |spec| spec.replicas = 1).await;
        let second = submit_after(sim, &[first]).await.unwrap();
        sim.sleep_up_to(seconds(4)).await;
        sim.world().stop(0);
        sim.sleep(seconds(1)).await;
        sim.world().start(0);
        sim.sleep(seconds(1)).await;
        finish(sim, 0, second).await;
    });
}

#[test]
fn a_cancel_fails_the_jobs_after_it_and_none_before() {
    run(&plain(3), async |sim| {
        let [first, second, third] = chain_of_three(sim, 100).await;
        let fourth = submit_after(sim, &[third]).await.unwrap();
        sim.request(1, Request::Cancel(second)).await.unwrap();
        let cause = failure(sim, 2, fourth).await;
        assert!(cause.contains(&format!("{third}, which failed")), "{cause}");
        assert!(cause.contains(&format!("{second}, which was cancelled")), "{cause}");
        finish(sim, 0, first).await;
        assert!(matches!(submit_after(sim, &[JobId::default()]).await, Err(Refusal::NotFound(_))));
    });
}

#[test]
fn a_result_outlasts_its_job_while_another_waits_to_read_it() {
    let pace = Pace { grace: seconds(5), retention: seconds(10), ..Pace::default() };
    run_at(pace, &[Shape { slots: 2, ..Shape::default() }; 3], async |sim| {
        let (short, long) = (submit(sim, 4, 500, |_| {}).await, submit(sim, 600, 1000, |_| {}).await);
        let last = submit_after(sim, &[short, long]).await.unwrap();
        let root = finish(sim, 0, short).await.finish.unwrap().result.id.root();
        sim.sleep(seconds(55)).await;
        assert!(matches!(User::at(sim, 0).status(short, seconds(0)).await, Err(Refusal::NotFound(_))));
        assert!(holders(&sim.world(), root).len() >= 2);
        finish(sim, 1, last).await;
    });
}

#[test]
fn waiting_jobs_hold_up_no_other() {
    run(&plain(2), async |sim| {
        let stuck = submit(sim, 4, 10, |spec| spec.computation.version = 9).await;
        for _ in 0..200 {
            submit_after(sim, &[stuck]).await.unwrap();
        }
        assert!(time_left(sim, submit(sim, 4, 10, |_| {}).await).await < seconds(3));
    });
}
