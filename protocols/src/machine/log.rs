//! Lines for the operator, with the fields by which a program finds them.

use crate::{JobId, NodeId};

#[derive(Clone, Debug)]
pub struct LogLine {
    /// Such as `peer_down`. Unlike the text, it never changes.
    pub event: &'static str,
    pub text: String,
    pub is_warning: bool,
    pub peer: Option<NodeId>,
    pub job: Option<JobId>,
}

impl LogLine {
    pub(crate) fn info(event: &'static str, text: String) -> Self {
        Self { event, text, is_warning: false, peer: None, job: None }
    }

    pub(crate) fn warning(event: &'static str, text: String) -> Self {
        Self { is_warning: true, ..Self::info(event, text) }
    }

    pub(crate) fn of_peer(self, peer: NodeId) -> Self {
        Self { peer: Some(peer), ..self }
    }

    pub(crate) fn of_job(self, job: JobId) -> Self {
        Self { job: Some(job), ..self }
    }
}
