//! Picks an engine by what the nodes have installed, and asks for the room that it needs.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use clap::{Args, ValueEnum, value_parser};
use mesh_protocols::job::Needs;
use mesh_workload::{Fitted, Machine, parse_memory};
use serde::{Deserialize, Serialize};

use crate::{CLI, Params};

/// Nodes advertise each as a workload of its own, so tasks go only where their engine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Colmap,
    Odm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    #[default]
    Auto,
    Colmap,
    Odm,
}

#[derive(Args, Clone, Copy, Debug, Default)]
pub struct Preferences {
    /// What reconstructs the scene; auto takes odm if a node has it
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub engine: EngineChoice,
    /// The most of any one node's slots that the job takes; with odm, those of each run
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    pub cores: Option<u16>,
    /// The memory that each task is sure to have
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<ByteSize>,
}

impl Engine {
    pub fn workload(self) -> &'static str {
        match self {
            Self::Colmap => CLI.name,
            Self::Odm => "drone-odm",
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Odm { "odm" } else { "colmap" }
    }

    pub fn hosts(self, machines: &[Machine]) -> impl Iterator<Item = &Machine> {
        machines.iter().filter(move |machine| machine.workloads.contains_key(self.workload()))
    }
}

impl Preferences {
    pub fn choose(&self, machines: &[Machine]) -> Result<Engine, String> {
        let is_wanted = |engine: &Engine| match engine {
            Engine::Odm => self.engine != EngineChoice::Colmap,
            Engine::Colmap => self.engine != EngineChoice::Odm,
        };
        let mut wanted = [Engine::Odm, Engine::Colmap].into_iter().filter(is_wanted);
        let advice = match self.engine {
            EngineChoice::Odm => {
                " with odm: set MESH_ODM to OpenDroneMap's folder, or to docker:opendronemap/odm"
            }
            _ => ": install COLMAP 3.8 to 4.x, as with `apt install colmap`",
        };
        let found = wanted.find(|engine| engine.hosts(machines).next().is_some());
        found.ok_or_else(|| {
            format!("no node can run drone{advice}, and restart meshd; drained nodes do not count")
        })
    }

    pub fn fit(&self, engine: Engine, params: &Params, machines: &[Machine]) -> Result<Fitted, String> {
        let memory_bytes = self.memory.map_or(0, |size| size.as_u64());
        let roomy = engine.hosts(machines).filter(|machine| machine.memory_bytes >= memory_bytes);
        let slots = BTreeSet::from_iter(roomy.map(|machine| machine.slots));
        let Some((&fewest_slots, &most_slots)) = slots.first().zip(slots.last()) else {
            let most =
                ByteSize(engine.hosts(machines).map(|machine| machine.memory_bytes).max().unwrap_or(0));
            let (name, wanted) = (engine.name(), ByteSize(memory_bytes));
            return Err(format!(
                "the task needs {wanted} of memory, and no node with {name} has over {most}"
            ));
        };
        let needs = Needs { memory_bytes, ..Needs::default() };
        let needs = match engine {
            Engine::Colmap => Needs { max_cores: self.cores, ..needs },
            Engine::Odm => {
                let cores = self.cores.unwrap_or(fewest_slots).min(most_slots);
                Needs { cores, gpus: 1, gpus_are_optional: true, ..needs }
            }
        };
        // A second copy of a run of hours would only hold a node.
        let no_speculate = engine == Engine::Odm;
        Ok(Fitted { workload: engine.workload(), params: serde_json::json!(params), needs, no_speculate })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(slots: u16, gibibytes: u64, engines: &[Engine]) -> Machine {
        let workloads = engines.iter().map(|engine| (engine.workload().into(), String::new())).collect();
        Machine { slots, memory_bytes: gibibytes << 30, gpus: 0, workloads }
    }

    #[test]
    fn the_fullest_engine_that_a_node_can_run_is_chosen() {
        let auto = Preferences::default();
        let machines = [machine(4, 8, &[Engine::Colmap]), machine(4, 8, &[Engine::Odm])];
        assert_eq!(
            [1, 2].map(|count| auto.choose(&machines[..count]).unwrap()),
            [Engine::Colmap, Engine::Odm]
        );
        assert_eq!(
            Preferences { engine: EngineChoice::Colmap, ..auto }.choose(&machines),
            Ok(Engine::Colmap)
        );
        assert!(
            Preferences { engine: EngineChoice::Odm, ..auto }
                .choose(&machines[..1])
                .unwrap_err()
                .contains("MESH_ODM")
        );
    }

    #[test]
    fn a_run_of_odm_takes_cores_that_a_node_with_its_memory_has() {
        let machines = [machine(4, 8, &[Engine::Odm]), machine(16, 64, &[Engine::Odm])];
        let cores = |cores, gibibytes| {
            let preferences =
                Preferences { cores, memory: Some(ByteSize::gib(gibibytes)), ..Preferences::default() };
            preferences.fit(Engine::Odm, &Params::default(), &machines).map(|fitted| fitted.needs.cores)
        };
        assert_eq!(
            [cores(None, 1), cores(None, 9), cores(Some(2), 9), cores(Some(99), 1)],
            [4, 16, 2, 16].map(Ok)
        );
        assert!(cores(None, 65).unwrap_err().contains("65.0 GiB"));
    }
}
