//! The options of each kind of run.

use std::collections::BTreeMap;

use mesh_drone_cli::{Params, odm_options};

/// Merging needs the first two. The others would make what is thrown away.
const FOR_SUBMODELS: [&str; 4] = ["dem-euclidean-map", "orthophoto-cutline", "skip-3dmodel", "skip-report"];
const FOR_THE_MERGE_ALONE: [&str; 7] = ["3d-tiles", "cog", "pc-copc", "pc-csv", "pc-ept", "pc-las", "tiles"];
/// ODM merges only elevation models that have been cropped.
const LEAST_CROP: &str = "0.015625";

pub struct Arguments(BTreeMap<String, String>);

impl Arguments {
    pub fn of(params: &Params) -> Self {
        let flags = [
            ("orthophoto-resolution", params.orthophoto_resolution),
            ("dem-resolution", params.dem_resolution),
            ("min-num-features", params.features.map(f64::from)),
            ("matcher-neighbors", params.matcher_neighbors.map(f64::from)),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.into(), value?.to_string())));
        Self(flags.chain(params.odm_options.iter().cloned()).collect())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value == "true")
    }

    pub fn ends_early(&self) -> bool {
        self.0.get("end-with").is_some_and(|stage| stage != "odm_postprocess")
    }

    pub fn merges(&self, what: &str) -> bool {
        !self.ends_early() && self.0.get("merge").is_none_or(|merged| ["all", what].contains(&&merged[..]))
    }

    pub fn makes_orthophoto(&self) -> bool {
        self.merges("orthophoto") && !self.is_on("skip-orthophoto")
    }

    /// The paths of those that are asked for.
    pub fn elevation_models(&self) -> Vec<&'static str> {
        let models = [("dsm", "odm_dem/dsm.tif"), ("dtm", "odm_dem/dtm.tif")].into_iter();
        models.filter(|(option, _)| self.is_on(option) && self.merges("dem")).map(|(_, path)| path).collect()
    }

    /// ODM does any splitting itself.
    pub fn whole(mut self, params: &Params) -> Vec<String> {
        self.0.extend(params.split.map(|size| ("split".into(), size.to_string())));
        self.0.extend(params.split_overlap.map(|metres| ("split-overlap".into(), metres.to_string())));
        self.words()
    }

    pub fn submodel(mut self) -> Vec<String> {
        self.0.retain(|name, _| !FOR_THE_MERGE_ALONE.contains(&&name[..]));
        self.0.extend(FOR_SUBMODELS.map(|name| (name.into(), "true".into())));
        if let Some(crop) = self.0.get_mut("crop").filter(|crop| crop.parse() == Ok(0.0)) {
            *crop = LEAST_CROP.into();
        }
        self.words()
    }

    /// ODM merges only if it would have split.
    pub fn merge(mut self) -> Vec<String> {
        self.0.insert("split".into(), "1".into());
        self.words()
    }

    /// A value shares its option's word, so it can never be taken for another option.
    fn words(self) -> Vec<String> {
        let word = |(name, value): (String, String)| match odm_options::find(&name)?.kind {
            "bool" => (value == "true").then(|| format!("--{name}")),
            _ => (!value.is_empty()).then(|| format!("--{name}={value}")),
        };
        self.0.into_iter().filter_map(word).collect()
    }
}
