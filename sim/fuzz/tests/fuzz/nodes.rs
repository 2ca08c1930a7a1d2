//! Live nodes that hear nonsense from peers, workers, clients and their own disks.

use std::time::Duration;

use mesh_fuzz::{Liar, Rng, Trio, copier, fuzz, mutate, pick, within_memory};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::JobState;
use mesh_protocols::{Event, JobId, Stored};
use rand::RngExt;

/// Decoding one message may claim 16 MiB before it finds that the bytes are not there.
pub const MEMORY: usize = 32 << 20;

pub fn honestly(event: Event) -> Vec<Event> {
    vec![event]
}

/// Joins, stores a pack and submits a job on it, which the nodes have yet to hear.
pub fn begin(seed: u64, mut tamper: impl FnMut(Event) -> Vec<Event>) -> Trio {
    let (mut trio, mut chunks) = (Trio::new(seed), MemoryChunks::default());
    let input = copier::input(12, &mut chunks);
    trio.run(1, &mut tamper);
    trio.put(input, chunks);
    trio.run(1, &mut tamper);
    trio.submit(1, input);
    trio
}

/// Asks after every job, and returns their states.
pub fn states(trio: &mut Trio, tamper: impl FnMut(Event) -> Vec<Event>) -> Vec<JobState> {
    for job in jobs(trio) {
        trio.ask(2, Request::Status { job, wait: Duration::ZERO });
    }
    let earlier = trio.replies.len();
    trio.run(1, tamper);
    let state = |reply: &Reply| if let Reply::Status(view) = reply { Some(view.phase.state()) } else { None };
    trio.replies[earlier..].iter().flatten().filter_map(state).collect()
}

fn jobs(trio: &Trio) -> Vec<JobId> {
    let job = |reply: &Reply| if let Reply::Submitted(job) = reply { Some(*job) } else { None };
    trio.replies.iter().flatten().filter_map(job).collect()
}

/// Runs the job again, from the cache, then removes everything. Returns whether a job was done.
fn carry_on(trio: &mut Trio, mut tamper: impl FnMut(Event) -> Vec<Event>) -> bool {
    let input = copier::input(12, &mut MemoryChunks::default());
    trio.run(3, &mut tamper);
    trio.submit(2, input);
    trio.ask(1, Request::Copies { id: input.id.root(), replicas: 2 });
    trio.run(4, &mut tamper);
    let is_done = states(trio, &mut tamper).contains(&JobState::Done);
    let ends =
        jobs(trio).into_iter().flat_map(|job| [Request::Cancel(job), Request::Remove(job.to_string())]);
    let lists = [Request::Nodes, Request::Names, Request::Jobs(Default::default()), Request::Pins];
    for request in lists.into_iter().chain(ends).chain([Request::Remove("input".into())]) {
        trio.ask(0, request);
    }
    trio.run(6, &mut tamper);
    is_done
}

#[test]
fn without_lies_the_job_is_done() {
    assert!(carry_on(&mut begin(1, honestly), honestly));
}

#[test]
fn nodes_outlive_nonsense_that_decodes() {
    fuzz(100, 0.3, |rng| {
        within_memory(MEMORY, || {
            let mut liar = Liar::new(rng);
            let mut trio = begin(rng.random(), |event| liar.tamper(event));
            let is_done = carry_on(&mut trio, |event| liar.tamper(event));
            for index in 0..3 {
                trio.restart(index, |_| {}).expect("a node reads whatever it has stored");
            }
            trio.run(3, honestly);
            is_done && liar.lies > 0
        })
    });
}

#[test]
fn a_node_refuses_damaged_rows_or_runs_on_them() {
    fuzz(40, 0.5, |rng| {
        within_memory(MEMORY, || {
            // Workers fall silent part of the way, so that there is a ledger on the disk.
            let (mut trio, mut heard) = (begin(rng.random(), honestly), 0..rng.random_range(0..60));
            trio.run(1, |event| match event {
                Event::Worker { .. } if heard.next().is_none() => Vec::new(),
                event => vec![event],
            });
            let starts =
                |&index: &usize| (0..10).any(|_| trio.restart(index, |disk| damage(rng, disk)).is_ok());
            let started = (0..3).filter(starts).count();
            carry_on(&mut trio, honestly);
            started == 3
        })
    });
}

fn damage(rng: &mut Rng, Stored { chunks, rows }: &mut Stored) {
    let (table, donor) = pick(rng, rows).clone();
    let index = rng.random_range(0..rows.len() as u32) as usize;
    rows[index].1 = mutate::bytes(rng, &rows[index].1, &donor);
    rows.extend(rng.random_ratio(1, 4).then_some((table, donor)));
    for (chunk, _) in chunks {
        if rng.random_ratio(1, 20) {
            chunk.size = mutate::edge(rng) as u32;
        }
    }
}
