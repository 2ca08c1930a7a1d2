//! How a job's map tasks reach CPUs and GPUs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// All but the first deal the tasks out once, and move none afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    #[default]
    Steal,
    /// Each device gets one stretch of the input, in proportion to its speed.
    Static,
    /// The tasks are sorted by cost, and dealt in turn.
    Interleave,
    /// As `Static`, but a CPU's costly tasks go to its node's GPU.
    Threshold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scheduling {
    pub policy: Policy,
    /// A GPU's speed over that of a CPU slot, if it is not to be taken from measurements.
    pub gpu_gain_percent: Option<u32>,
    /// Of the mean cost of a task.
    pub threshold_percent: u32,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self { policy: Policy::Steal, gpu_gain_percent: None, threshold_percent: 100 }
    }
}
