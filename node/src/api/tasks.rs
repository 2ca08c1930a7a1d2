//! The tasks of open jobs, and the outputs of any job's tasks.

use data_encoding::BASE64;
use mesh_protocols::job::{Addition, Appended, Cursor, Task, TaskOutput};
use mesh_protocols::{Blob, ChunkId, ChunkRef, Digest, NodeId, codec};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTasks {
    /// The index of the first. A job's tasks count from 0, with no gaps.
    pub first: u32,
    #[serde(default)]
    pub tasks: Vec<NewTask>,
    /// No task follows these.
    #[serde(default)]
    pub seal: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// Only the workload reads it.
    #[schema(value_type = Object)]
    pub payload: Box<RawValue>,
    /// Chunks to fetch before it starts.
    #[serde(default)]
    pub inputs: Vec<StoredChunk>,
    /// The indexes of earlier tasks whose outputs it reads.
    #[serde(default)]
    pub after: Vec<u32>,
    /// How many records it stands for; by default, one.
    pub records: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct StoredChunk {
    pub id: ChunkId,
    pub size: u32,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OutputQuery {
    /// From the last answer. With none, the outputs come from the start.
    pub cursor: Option<String>,
    /// If there is no new output, wait this long for one; at most 1,000.
    pub wait_ms: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    pub outputs: Vec<Output>,
    pub cursor: String,
    /// The job has ended. Its result has whatever the cursor has not passed.
    pub ended: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Failures {
    /// As lines of `errors.jsonl`: up to 1,000 of those in the outputs that the cursor has now passed.
    pub failures: Vec<serde_json::Value>,
    pub cursor: String,
    /// The cursor has passed all outputs so far.
    pub caught_up: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub task: u32,
    /// The task has not ended, and a later output will include this one.
    pub draft: bool,
    /// None, if it came from the cache.
    pub node: Option<NodeId>,
    /// Its bytes in Base64, if they are few.
    pub data: Option<String>,
    pub chunk: Option<StoredChunk>,
}

impl From<ChunkRef> for StoredChunk {
    fn from(ChunkRef { id, size }: ChunkRef) -> Self {
        Self { id, size }
    }
}

impl From<StoredChunk> for ChunkRef {
    fn from(StoredChunk { id, size }: StoredChunk) -> Self {
        Self { id, size }
    }
}

impl From<NewTasks> for Addition {
    fn from(NewTasks { first, tasks, seal }: NewTasks) -> Self {
        let appended = |NewTask { payload, inputs, after, records }| {
            let (payload, records) = (payload.get().as_bytes().to_vec(), records.unwrap_or(1));
            let (identity, inputs) = (Digest::of(&payload), inputs.into_iter().map(Into::into).collect());
            let task =
                Task { identity, inputs, payload: payload.into(), cost: records.max(1).into(), records };
            Appended { task, after: after.into_iter().collect() }
        };
        Self { first, tasks: tasks.into_iter().map(appended).collect(), seals: seal }
    }
}

impl OutputQuery {
    pub fn cursor(&self) -> Result<Cursor, &'static str> {
        let read = |text: &String| codec::decode(&BASE64.decode(text.as_bytes()).ok()?).ok();
        self.cursor
            .as_ref()
            .map_or(Some(Cursor::default()), read)
            .ok_or("the cursor is damaged: give that of the last answer, or none")
    }
}

impl Outputs {
    /// There are no `outputs` once the job has ended.
    pub fn new(mut cursor: Cursor, outputs: Option<Vec<TaskOutput>>) -> Self {
        let (ended, outputs) = (outputs.is_none(), outputs.unwrap_or_default());
        cursor.pass(&outputs);
        let output = |TaskOutput { index, output, draft, by }| {
            let data = if let Blob::Inline(bytes) = &output { Some(BASE64.encode(bytes)) } else { None };
            Output {
                task: index,
                draft: draft.is_some(),
                node: by,
                data,
                chunk: output.chunk().map(Into::into),
            }
        };
        Self {
            outputs: outputs.into_iter().map(output).collect(),
            cursor: BASE64.encode(&codec::encode(&cursor)),
            ended,
        }
    }
}

impl Output {
    pub fn blob(&self) -> Result<Blob, data_encoding::DecodeError> {
        match self.chunk {
            Some(chunk) => Ok(Blob::Stored(chunk.into())),
            None => {
                Ok(Blob::Inline(BASE64.decode(self.data.as_deref().unwrap_or_default().as_bytes())?.into()))
            }
        }
    }
}
