//! What is asked of the provider of rented machines, and what it answers.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Ticket;

#[derive(Clone, Debug)]
pub struct Growth {
    pub max_machines: u16,
    /// The cheapest comes first.
    pub sizes: Vec<Size>,
    /// How long work waits before a machine is started for it.
    pub patience: Duration,
    /// A machine whose node is not heard from for this long is stopped.
    pub boot_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub name: String,
    pub slots: u16,
    pub memory_bytes: u64,
    pub gpus: u16,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub enum ProviderCall {
    /// The machines whose names start so, and that have not ended.
    List {
        prefix: String,
    },
    Start {
        name: String,
        size: Size,
        ticket: Ticket,
    },
    Stop {
        name: String,
    },
}

#[derive(Clone, Debug)]
pub enum ProviderReply {
    Listed(Result<Vec<Listed>, String>),
    Started { name: String, outcome: Result<(), Denial> },
    Stopped { name: String, outcome: Result<(), String> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    /// It waits in the provider's own queue, which may take hours.
    pub is_pending: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Quota,
    Failed(String),
}
