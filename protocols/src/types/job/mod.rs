//! What a job is, how it is cut into stages and tasks, and what is reported of it.

mod age;
mod chain;
mod cursor;
mod fact;
mod group;
mod needs;
mod open;
mod policy;
mod spec;
mod stage;
mod status;
mod table;
mod tail;
mod timeline;

pub(crate) use age::Age;
pub use chain::{Chain, Derivation, DerivedAs, DerivedFrom, result_to_follow};
pub use cursor::{Cursor, Incremental, OUTPUTS_AT_ONCE, TaskOutput};
pub use fact::{Completion, Draft, Fact, Stop, TaskId};
pub use group::{ConcurrencyGroup, Labels, Selector};
pub use needs::Needs;
pub use open::{Addition, Appended, Assembled, MAX_APPENDED_TASKS, Open};
pub use policy::{Policy, Scheduling};
pub(crate) use spec::Class;
pub use spec::{Computation, DeviceChoice, FurtherPacks, JobSpec, Limits, MAX_REPLICAS, MapParams};
pub use stage::{Finish, Heading, Output, Stage, StageKind, Task};
pub use status::{DeviceWork, Ending, IDLE, JobState, Outcome, Progress, QUEUED, RunningRecord, TaskCounts};
pub use table::{Page, Row, Table, TableWriter};
pub use tail::Tail;
pub use timeline::{Bar, BarKind, Timeline, Track};
