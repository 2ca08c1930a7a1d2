//! What a service attaches to the jobs that it submits for its own clients.

use serde::{Deserialize, Serialize};

use crate::NodeId;

/// It puts a job in the mesh's one queue, and lets any node find the job by the client's key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Docket {
    /// Of several jobs with one key, that with the latest turn is the current one.
    pub key: String,
    /// Only the service reads it.
    pub note: String,
    /// The job starts once fewer than this many unfinished jobs have earlier turns.
    pub width: u16,
    /// Someone is to be told of the job's end.
    pub is_reported: bool,
    /// These two are filled in by the node that takes the job.
    pub turn: u64,
    pub taker: NodeId,
}

/// What may happen to a job after its end. Nothing undoes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sequel {
    /// Its end has been told, or that has been given up.
    Reported,
    /// Its client has cancelled it too late.
    Withdrawn,
}
