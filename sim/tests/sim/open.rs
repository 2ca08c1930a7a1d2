//! Open jobs, reading outputs as they come, and what a stopped job keeps.

use std::time::Duration;

use mesh_protocols::client::{JobPhase, Refusal, Reply, Request};
use mesh_protocols::job::{Addition, Appended, Cursor, Ending, Outcome};
use mesh_protocols::{Chunk, JobId, Pace};
use mesh_sim::users::{Input, User};
use mesh_sim::world::Cut;
use mesh_sim::{Sim, open, program, workload};

use crate::support::*;

/// With the tasks that it is to get, of which this share come after another.
async fn open_job(sim: &Sim, records: u32, record_ms: u64, chained: f64) -> (JobId, Vec<Appended>) {
    let input = sim.with(|world| Input::plain(world, records));
    let mut spec = workload::spec(input.pack.id, Duration::from_millis(record_ms));
    open::adapt(&mut spec);
    spec.use_cache = false;
    let job = User::at(sim, 0).submit(&input, spec).await.unwrap();
    (job, sim.with(|world| open::tasks(world, &input, chained)))
}

async fn ended(sim: &Sim, machine: usize, job: JobId) -> Outcome {
    for _ in 0..10 {
        if let JobPhase::Ended(outcome) = User::at(sim, machine).status(job, seconds(20)).await.unwrap() {
            return outcome;
        }
    }
    panic!("the job does not end:\n{}", sim.world().journal.join("\n"))
}

/// The checkers see to it that the result has every record, and the reader that no output comes twice.
#[test]
fn an_open_job_and_its_cursor_outlive_any_one_node() {
    for victim in 0..4 {
        run(&plain(4), async |sim| {
            let (job, tasks) = open_job(sim, 200, 200, 0.3).await;
            let (count, killer) = (tasks.len(), sim.clone());
            sim.spawn(open::feed(sim.clone(), job, tasks, false));
            sim.spawn(async move {
                killer.sleep_up_to(seconds(3)).await;
                killer.world().crash(victim);
            });
            assert_eq!(open::read(sim.clone(), job).await.len(), count);
            finish(sim, (victim + 1) % 4, job).await;
        });
    }
}

#[test]
fn a_chunk_that_is_put_for_an_open_job_is_repaired() {
    run_at(Pace { repair_delay: seconds(5), ..Pace::default() }, &plain(4), async |sim| {
        let (job, chunk) = (open_job(sim, 1, 10, 0.0).await.0, Chunk::new("input").unwrap());
        let put = Request::Put { chunk: chunk.clone(), replicas: 2 };
        sim.request(0, Request::For(job, Box::new(put))).await.unwrap();
        let victim = sim.with(|world| holders(world, chunk.id()).pop().unwrap());
        sim.world().crash(victim);
        until(sim, open::LEASE, "it has two copies", |world| holders(world, chunk.id()).len() == 2).await;
    });
}

#[test]
fn a_call_of_a_millisecond_waits_for_no_timer() {
    run(&plain(3), async |sim| {
        let (job, tasks) = open_job(sim, 100, 1, 0.0).await;
        sim.sleep(seconds(3)).await;
        let (user, mut cursor, mut times) = (User::at(sim, 1), Cursor::default(), Vec::new());
        for (first, task) in (0..).zip(tasks) {
            let began = sim.now();
            user.request(Request::Append(job, Addition { first, tasks: vec![task], seals: false }))
                .await
                .unwrap();
            let request = Request::Outputs { job, cursor: cursor.clone(), wait: seconds(1) };
            let Ok(Reply::Outputs(Some(outputs))) = user.request(request).await else { panic!("no answer") };
            assert_eq!(Vec::from_iter(outputs.iter().map(|output| output.index)), [first]);
            cursor.pass(&outputs);
            times.push(sim.now() - began);
        }
        times.sort();
        assert!(times[times.len() * 9 / 10] < Duration::from_millis(50), "{times:?}");
    });
}

#[test]
fn a_task_waits_for_those_that_it_comes_after() {
    run(&plain(3), async |sim| {
        let (job, mut tasks) = open_job(sim, 30, 100, 0.0).await;
        (1..).zip(&mut tasks[1..]).for_each(|(index, task)| task.after = [index - 1].into());
        let count = tasks.len() as u32;
        // The later ones arrive first.
        let later = tasks.split_off(1);
        assert!(open::append(sim, job, Addition { first: 1, tasks: later, seals: true }).await);
        sim.sleep(seconds(5)).await;
        assert_eq!(User::at(sim, 0).status(job, Duration::ZERO).await.unwrap().progress().tasks.done, 0);
        assert!(open::append(sim, job, Addition { first: 0, tasks, seals: false }).await);
        let outputs = open::read(sim.clone(), job).await;
        assert_eq!(Vec::from_iter(outputs.iter().map(|output| output.index)), Vec::from_iter(0..count));
    });
}

#[test]
fn an_addition_may_be_repeated_but_not_contradicted() {
    run(&plain(3), async |sim| {
        let (job, tasks) = open_job(sim, 30, 5000, 0.0).await;
        let append = async |first, tasks: &[Appended], seals| {
            sim.request(2, Request::Append(job, Addition { first, tasks: tasks.into(), seals }))
                .await
                .map(drop)
        };
        for _ in 0..2 {
            assert_eq!(append(0, &tasks[..2], false).await, Ok(()));
        }
        assert!(matches!(append(0, &tasks[1..2], false).await, Err(Refusal::Invalid(_))));
        assert!(matches!(append(1, &[], true).await, Err(Refusal::Invalid(_))));
        assert_eq!(append(2, &[], true).await, Ok(()));
        assert!(matches!(append(2, &tasks[2..3], false).await, Err(Refusal::Invalid(_))));
    });
}

#[test]
fn a_job_whose_client_vanishes_is_stopped_and_keeps_its_outputs() {
    run(&plain(3), async |sim| {
        let (job, tasks) = open_job(sim, 20, 10, 0.0).await;
        open::feed(sim.clone(), job, tasks, true).await;
        let began = sim.now();
        let outcome = ended(sim, 1, job).await;
        assert!(matches!(outcome.ending, Ending::Failed(_)) && outcome.finish.is_some(), "{outcome:?}");
        assert_eq!(outcome.progress.records_done, 20);
        assert!(sim.now() - began < open::LEASE + seconds(5));
    });
}

#[test]
fn a_node_that_is_cut_off_does_not_stop_a_job_whose_client_lives() {
    run(&plain(3), async |sim| {
        let (job, tasks) = open_job(sim, 20, 10, 0.0).await;
        sim.sleep(seconds(2)).await;
        sim.world().cuts.insert(0, Cut::around([2]));
        for _ in 0..20 {
            drop(sim.request(0, Request::Append(job, Addition::default())).await);
            sim.sleep(open::LEASE / 6).await;
        }
        sim.world().cuts.clear();
        open::feed(sim.clone(), job, tasks, false).await;
        finish(sim, 0, job).await;
    });
}

#[test]
fn a_cancelled_job_keeps_what_it_had_finished_even_if_a_node_dies_then() {
    for victim in [None, Some(1), Some(2), Some(3)] {
        run(&plain(4), async |sim| {
            let job = submit(sim, 400, 1000, |spec| {
                open::make_incremental(spec);
                program::adapt(spec);
            });
            let (job, user) = (job.await, User::at(sim, 0));
            sim.sleep(seconds(10)).await;
            let done = user.status(job, Duration::ZERO).await.unwrap().progress().records_done;
            sim.sleep(seconds(1)).await;
            user.cancel(job).await.unwrap();
            victim.inspect(|&victim| sim.world().crash(victim));
            let (outcome, runs) = (ended(sim, 0, job).await, sim.world().maps_run);
            assert!(outcome.ending == Ending::Cancelled && outcome.finish.is_some(), "{outcome:?}");
            assert!(done > 0 && (done..200).contains(&outcome.progress.records_done), "{outcome:?}");
            sim.sleep(seconds(10)).await;
            assert_eq!(sim.world().maps_run, runs);
        });
    }
}
