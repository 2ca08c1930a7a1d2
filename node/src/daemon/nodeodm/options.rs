//! A task's options: which each engine offers, and what they mean to the job.

use mesh_drone_cli::odm_options::{self, OdmOption, spelled};
use mesh_drone_cli::{Engine, MAX_FEATURES, MIN_FEATURES, Params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const OF_COLMAP: [&str; 9] = [
    "dem-resolution",
    "fast-orthophoto",
    "matcher-neighbors",
    "max-concurrency",
    "min-num-features",
    "orthophoto-resolution",
    "rerun-from",
    "split",
    "split-overlap",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    name: String,
    #[serde(default)]
    value: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TaskOptions(Vec<Setting>);

fn offered(engine: Engine) -> impl Iterator<Item = &'static OdmOption> {
    odm_options::ALL.iter().filter(move |option| engine == Engine::Odm || OF_COLMAP.contains(&option.name))
}

/// pyodm raises on any key more or fewer.
pub fn described(engine: Engine) -> Vec<Value> {
    let describe = |&OdmOption { name, kind, default, domain, help }| {
        let domain = if kind == "enum" { json!(Vec::from_iter(domain.split('|'))) } else { json!(domain) };
        let default = match name {
            "min-num-features" if engine != Engine::Odm => Params::default().colmap_features().to_string(),
            _ => default.into(),
        };
        json!({"name": name, "type": kind, "value": default, "domain": domain, "help": help})
    };
    offered(engine).map(describe).collect()
}

impl TaskOptions {
    /// Those that the engine lacks are dropped, as clients count on. Values get their types.
    pub fn parse(text: &str, engine: Engine) -> Result<Self, String> {
        let text = if text.trim().is_empty() { "[]" } else { text };
        let given: Vec<Setting> = serde_json::from_str(text)
            .map_err(|error| format!("options must be a JSON array of names and values: {error}"))?;
        let (mut settings, mut faults) = (Vec::new(), Vec::new());
        for option in offered(engine) {
            let Some(Setting { value, .. }) = given.iter().rfind(|setting| setting.name == option.name)
            else {
                continue;
            };
            match option.read(&spelled(value)) {
                Ok(value) => settings.push(Setting { name: option.name.into(), value }),
                Err(fault) => {
                    faults.push(json!({"name": option.name, "error": format!("{} {fault}", option.name)}))
                }
            }
        }
        let options = faults.is_empty().then_some(Self(settings)).ok_or_else(|| json!(faults).to_string())?;
        options.params(engine).check().map(|()| options)
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|setting| setting.name == name).map(|setting| &setting.value)
    }

    /// Zero leaves it to the engine.
    pub fn count(&self, name: &str) -> Option<u32> {
        self.get(name)?.as_u64().filter(|&count| count > 0).map(|count| count.min(u32::MAX.into()) as u32)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| *value != false && value != "")
    }

    /// WebODM's presets are meant for ODM, so counts are brought into COLMAP's ranges.
    pub fn params(&self, engine: Engine) -> Params {
        let length = |name| self.get(name).and_then(Value::as_f64);
        let split = Params {
            split: self.count("split").map(|size| size.max(3)),
            split_overlap: length("split-overlap"),
            ..Params::default()
        };
        if engine == Engine::Odm {
            let passed = self
                .0
                .iter()
                .filter(|setting| odm_options::find(&setting.name).is_some_and(OdmOption::is_passed));
            return Params {
                odm_options: passed.map(|setting| (setting.name.clone(), spelled(&setting.value))).collect(),
                ..split
            };
        }
        Params {
            orthophoto_resolution: length("orthophoto-resolution"),
            dem_resolution: length("dem-resolution"),
            sparse: self.is_set("fast-orthophoto"),
            features: self.count("min-num-features").map(|count| count.clamp(MIN_FEATURES, MAX_FEATURES)),
            matcher_neighbors: self.count("matcher-neighbors").map(|count| count.clamp(2, 100) as u8),
            ..split
        }
    }
}
