//! A job of version 1 shares its tasks with nodes that know no other, and must finish as it would there.

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::{Chunk, ChunkId, ChunkSink, ChunkSource, DataError};

use super::*;
use crate::payload::{Adjusted, OdmOutputs, Part, Written};

#[derive(Default)]
struct Node(MemoryChunks);

impl ChunkSource for Node {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.0.read(id)
    }
}

impl ChunkSink for Node {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.0.write(chunk)
    }
}

impl Host for Node {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}
}

impl Node {
    fn pack(&mut self) -> PackInfo {
        let mut pack = PackBuilder::default();
        pack.append(self, &"a.xyz".into(), b"1 2 3\n").unwrap();
        pack.finish(self).unwrap()
    }

    fn plan_after(&mut self, version: u32, finished: Step, outputs: &[impl Format]) -> Output {
        let (workload, params) = ("drone".into(), "{}".into());
        let job = Computation { workload, version, params, files: None, inputs: Vec::new(), earlier: None };
        let state = PlannerState {
            finished,
            facts: Facts { spacing: 1.0, ..Facts::default() },
            ..PlannerState::default()
        };
        let blobs = outputs.iter().map(|output| Blob::Inline(codec::encode(output).into()));
        let outputs = Table::write(self, blobs).unwrap();
        plan(&job, Engine::Sparse, Params::default(), &codec::encode(&state), &outputs, self).unwrap()
    }
}

fn fails(output: Output) -> bool {
    matches!(output, Output::Finish(finish) if finish.failure.is_some())
}

#[test]
fn its_terrain_job_is_of_version_1_and_has_only_that_version_s_parameters() {
    let terrain_job = |version| {
        let mut node = Node::default();
        let written = [(); 2].map(|()| Written { packs: vec![node.pack()], count: 1, cameras_over_it: 1 });
        let Output::Next(stage) = node.plan_after(version, Step::Write, &written) else { panic!("no stage") };
        let tasks = stage.table.read::<Task>(&mut node).unwrap();
        let TaskPayload::Terrain(job, _) = codec::decode(&tasks[0].payload).unwrap() else {
            panic!("not terrain")
        };
        let params: serde_json::Map<_, _> = serde_json::from_str(&job.params).unwrap();
        (job.version, Vec::from_iter(params.keys().cloned()).join(" "))
    };
    let known = "bounds cell classes crs dtm input_crs keep_withheld layers power radius returns window";
    assert_eq!(terrain_job(1), (1, known.into()));
    assert_eq!(terrain_job(2), (2, known.replace("cell", "caps_ground cell")));
}

#[test]
fn it_goes_on_where_a_later_job_is_refused() {
    for version in [1, 2] {
        let (mut node, none) = (Node::default(), Table::default);
        let part =
            Part { submodel: 0, cameras: Vec::new(), patches: Vec::new(), ties: none(), tones: none() };
        assert_eq!(fails(node.plan_after(version, Step::Adjust, &[Adjusted(Ok(part))])), version == 2);
        let no_orthophoto = [OdmOutputs(Ok(node.pack().id))];
        assert_eq!(
            fails(node.plan_after(version, Step::Odm(odm::Round::Whole), &no_orthophoto)),
            version == 2
        );
    }
}
