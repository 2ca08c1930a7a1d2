//! A job that format 1 left unfinished starts again from its photos.

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkSink, ChunkSource, DataError, Digest};
use mesh_workload::{Computation, Host, Prepared, job_alone};

struct Memory(MemoryChunks);

impl ChunkSource for Memory {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.0.read(id)
    }
}

impl ChunkSink for Memory {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.0.write(chunk)
    }
}

impl Host for Memory {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}
}

#[test]
fn a_stage_of_format_1_ends_at_once_and_the_job_starts_again() {
    let (workload, mut host) = (mesh_drone::colmap(), Memory(MemoryChunks::default()));
    let photos = ["a.jpg", "b.jpg", "c.jpg"].map(|name| (Key::from(name), name.as_bytes()));
    let params = serde_json::json!({"sparse": true, "split": 200, "odm_options": [], "delivery": null});
    let prepared = Prepared { params, ..Prepared::default() };
    let job =
        Computation { version: 1, ..job_alone(&mesh_drone::CLI, &prepared, photos, &mut host.0).unwrap() };

    // These are an empty task of matching, and the state that waits for it.
    let (payload, state) = (Bytes::from_static(&[1, 1, 0, 0]), [&[1, 2][..], &[0; 45]].concat());
    let task = Task { identity: Digest::of(&payload), inputs: Vec::new(), payload, cost: 1, records: 0 };
    let output: Blob = workload.merge(&job, &task, &mut host).unwrap();
    let outputs = Table::write(&mut host, [output]).unwrap();
    let [resumed, fresh] = [(&state[..], &outputs), (&[], &Table::default())].map(|(state, outputs)| {
        let Ok(Output::Next(stage)) = workload.plan(&job, state, outputs, &mut host) else { panic!() };
        Vec::from_iter(stage.table.read::<Task>(&mut host).unwrap().into_iter().map(|task| task.payload))
    });
    assert!(resumed.len() == 3 && resumed == fresh);
}
