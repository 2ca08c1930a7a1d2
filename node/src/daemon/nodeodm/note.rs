//! What a task is beside its job. It travels in one of the job's labels.

use mesh_drone_cli::{HOLES_NOTE, ODM_STAGE_NOTE, ODM_STAGES};
use mesh_protocols::DataError;
use mesh_protocols::client::{JobPhase, JobView};
use mesh_protocols::job::{Ending, Outcome};
use mesh_protocols::pack::Record;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels;
use super::options::TaskOptions;
use super::outbound::Reach;
use crate::daemon::packs::Packs;

const FORMAT: u64 = 1;

/// A later release may add fields without raising the format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub name: String,
    pub created_unix_ms: u64,
    pub options: TaskOptions,
    pub outputs: Vec<String>,
    pub skips_post_processing: bool,
    pub images: u64,
    pub largest_group: Option<u32>,
    /// It is a submodel that ODM's own split-merge has sent.
    pub has_seed: bool,
    pub webhook: Option<String>,
    /// Those of the node that took it, for whichever node reports its end.
    pub node_webhook: Option<String>,
    pub reach: Reach,
    pub s3: Option<String>,
    /// The name of the token that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Queued = 10,
    Running = 20,
    Failed = 30,
    Completed = 40,
    Cancelled = 50,
}

pub struct Task {
    pub uuid: String,
    pub note: Note,
    pub job: JobView,
}

impl Note {
    pub fn encode(&self) -> String {
        let mut note = json!(self);
        note["format"] = json!(FORMAT);
        note.to_string()
    }

    pub fn decode(text: &str) -> Result<Self, String> {
        let damaged = |error| format!("the task's note is damaged ({error}): remove the task");
        let note: Value = serde_json::from_str(text).map_err(damaged)?;
        if note["format"] != FORMAT {
            return Err(format!(
                "the task has format {}, but this node reads format {FORMAT}: upgrade it",
                note["format"]
            ));
        }
        serde_json::from_value(note).map_err(damaged)
    }
}

impl Task {
    pub fn of(job: JobView) -> Result<Self, String> {
        let label = |name| job.labels.get(name).map_or("", String::as_str);
        Ok(Self { uuid: label(labels::UUID).into(), note: Note::decode(label(labels::NOTE))?, job })
    }

    /// One of its result's, if it has a result.
    pub async fn file(&self, packs: &Packs, name: &str) -> Result<Option<Record>, DataError> {
        let JobPhase::Ended(Outcome { finish: Some(finish), .. }) = &self.job.phase else { return Ok(None) };
        packs.find(finish.result.id, name.into()).await
    }

    pub fn code(&self) -> Code {
        match &self.job.phase {
            // ODM's primary takes a queued submodel for a sign that the cluster is full, and stops using more of it.
            JobPhase::Active(_) if self.job.is_queued && !self.note.has_seed => Code::Queued,
            JobPhase::Active(_) => Code::Running,
            JobPhase::Ended(_) if self.job.labels.contains_key(labels::WITHDRAWN) => Code::Cancelled,
            JobPhase::Ended(Outcome { ending: Ending::Cancelled, .. }) => Code::Cancelled,
            JobPhase::Ended(Outcome { ending: Ending::Done, .. }) => Code::Completed,
            JobPhase::Ended(Outcome { ending: Ending::Failed(_), .. }) => Code::Failed,
        }
    }

    pub fn description(&self) -> Value {
        let (code, progress) = (self.code(), self.job.phase.progress());
        let reached = ODM_STAGES
            .iter()
            .filter(|(stage, _)| progress.notes.contains(&format!("{ODM_STAGE_NOTE}{stage}")));
        let percent = reached.map(|&(_, percent)| percent).chain(progress.percent).max().unwrap_or(0);
        let mut status = json!({"code": code as u8});
        if let (Code::Failed, JobPhase::Ended(Outcome { ending: Ending::Failed(cause), .. })) =
            (code, &self.job.phase)
        {
            status["errorMessage"] = json!(cause);
        }
        json!({
            "uuid": self.uuid,
            "name": self.note.name,
            "dateCreated": self.note.created_unix_ms,
            "processingTime": if matches!(code, Code::Queued | Code::Cancelled) { json!(-1) } else { json!(progress.elapsed_ms) },
            "status": status,
            "options": self.note.options,
            "imagesCount": self.note.images,
            "progress": if matches!(code, Code::Completed | Code::Failed) { 100 } else { percent },
            "waitingFor": progress.waiting_for.as_ref().filter(|_| !progress.is_running),
        })
    }

    /// Clients ask from the line that they have reached, so until the end it has only what every node puts in one order.
    pub fn log(&self) -> Vec<String> {
        let (JobView { id, spec, phase, .. }, Note { images, options, .. }) = (&self.job, &self.note);
        let mut lines = vec![
            format!("Task {} has {images} images, and the options {}", self.uuid, json!(options)),
            format!("It is job {id} of the workload {}", spec.computation.workload),
            format!(
                "On any node, `meshctl logs {id} --follow` shows more, and `meshctl why {id}` says what it waits for"
            ),
        ];
        lines.extend(phase.progress().steps.iter().map(|step| format!("Step: {step}")));
        let (stages, notes): (Vec<_>, Vec<_>) =
            phase.progress().notes.iter().partition(|note| note.starts_with(ODM_STAGE_NOTE));
        lines.extend(stages.into_iter().cloned());
        if let JobPhase::Ended(Outcome { ending, finish, progress }) = phase {
            let (holes, notes): (Vec<_>, Vec<_>) =
                notes.into_iter().partition(|note| note.starts_with(HOLES_NOTE));
            lines.extend(notes.into_iter().chain(&progress.stderr.lines).cloned());
            let left_out = finish.as_ref().map_or(0, |finish| finish.failed_records);
            lines.push(match ending {
                Ending::Done => match (holes.first(), left_out) {
                    (Some(holes), _) => format!("Done, but {holes}"),
                    (None, 0) => "Done".into(),
                    (None, count) => {
                        format!("Done, but {count} photos or submodels are left out; errors.jsonl says why")
                    }
                },
                Ending::Failed(cause) => format!("Failed: {cause}"),
                Ending::Cancelled => "Cancelled".into(),
            });
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_of_format_1_opens_whole_and_one_from_the_future_does_not() {
        let golden = include_str!("../../../tests/golden/note.json");
        let again = Note::decode(golden).unwrap().encode();
        assert_eq!(again.parse::<Value>().unwrap(), golden.parse::<Value>().unwrap());
        assert!(Note::decode(r#"{"format": 2}"#).err().unwrap().contains("has format 2"));
    }
}
