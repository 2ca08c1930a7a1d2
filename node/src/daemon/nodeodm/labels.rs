//! How a task is written on its job. The mesh stores these labels, and reads none.

use mesh_protocols::NodeId;
use mesh_protocols::client::Request;
use mesh_protocols::extensions::Extensions;
use mesh_protocols::job::{ConcurrencyGroup, Labels, Selector};

/// Of several jobs with one, that with the latest turn is the current one.
pub const UUID: &str = "nodeodm.uuid";
pub const NOTE: &str = "nodeodm.note";
/// The node that took a task whose end someone is to be told of.
pub const REPORTER: &str = "nodeodm.reporter";
/// Its end has been told, or that has been given up.
pub const REPORTED: &str = "nodeodm.reported";
/// Its client has cancelled it too late.
pub const WITHDRAWN: &str = "nodeodm.withdrawn";

pub fn of_task(uuid: String, note: String, reporter: Option<NodeId>) -> Labels {
    let labels =
        [(UUID, uuid), (NOTE, note)].into_iter().chain(reporter.map(|node| (REPORTER, node.to_string())));
    labels.map(|(label, value)| (label.into(), value)).collect()
}

pub fn mark(label: &str) -> Labels {
    [(label.into(), String::new())].into()
}

/// All tasks share one queue.
pub fn queue(width: u16, turn: u64) -> Extensions {
    Extensions::default().with(&ConcurrencyGroup { name: "nodeodm".into(), width, turn })
}

/// The jobs of one task, or of all.
pub fn jobs_of(uuid: Option<String>) -> Request {
    Request::Labelled(Selector { label: UUID.into(), value: uuid, ..Selector::default() })
}

pub fn unreported() -> Request {
    Request::Labelled(Selector {
        label: REPORTER.into(),
        value: None,
        without: Some(REPORTED.into()),
        ended_only: true,
    })
}
