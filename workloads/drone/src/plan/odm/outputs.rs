//! Checks what ODM's runs gave. ODM ends well even where it could not make a file, and only logs a warning.

use std::collections::BTreeSet;
use std::path::Path;

use mesh_drone_cli::IMAGES_FILE;
use mesh_protocols::job::{Output, Table};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, PackId};
use mesh_workload::TaskError;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Submodel;
use super::arguments::Arguments;
use super::layout::{CLOUD, ORTHOPHOTO, SHOTS};
use crate::payload::OdmOutputs;
use crate::plan::Planner;
use crate::plan::result::Files;
use crate::plan::submodels::submodel_key;

const MAX_LIST_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Image {
    filename: String,
    band_name: Option<String>,
}

#[derive(Deserialize)]
struct Shots {
    features: Vec<Shot>,
}

#[derive(Deserialize)]
struct Shot {
    properties: Image,
}

pub fn lack_of(path: &str) -> String {
    format!("ODM ended without making {path}: its log says why")
}

impl Planner<'_> {
    /// The submodels whose runs made the `needed` files. Any of the `wanted` that they lack is listed.
    pub(super) fn survivors(
        &mut self,
        submodels: &Table,
        outputs: &[Blob],
        needed: &[&str],
        wanted: &[&str],
    ) -> Result<Vec<Submodel>, TaskError> {
        let mut survivors = Vec::new();
        for (submodel, blob) in submodels.read::<Submodel>(self.host)?.into_iter().zip(outputs) {
            let (key, made) = (submodel_key(submodel.number), blob.decode::<OdmOutputs>(self.host)?.0);
            let files = made.as_ref().map_or(Ok(Files::new()), |&made| self.files_of(made))?;
            match (made, missing(&files, needed).first()) {
                (Err(cause), _) => self.omit(key, cause),
                (_, Some(path)) => self.omit(key, lack_of(path)),
                (Ok(made), None) => {
                    for path in missing(&files, wanted) {
                        self.omit(key.wrapped("", &format!("/{path}")), lack_of(path));
                    }
                    survivors.push(Submodel { made, ..submodel });
                }
            }
        }
        Ok(survivors)
    }

    pub(super) fn finish_odm(mut self, made: PackId, is_merged: bool) -> Result<Output, TaskError> {
        let (files, arguments, outputs) =
            (self.files_of(made)?, Arguments::of(&self.params), self.final_outputs());
        let mut expected = arguments.elevation_models();
        expected.extend(arguments.makes_orthophoto().then_some(ORTHOPHOTO));
        expected.extend((is_merged && arguments.merges("pointcloud")).then_some(CLOUD));
        expected.retain(|path| outputs.iter().any(|output| Path::new(path).starts_with(output)));
        let lacking = missing(&files, &expected);
        if lacking.contains(&ORTHOPHOTO) {
            return self.store(files, Some(lack_of(ORTHOPHOTO)));
        }
        lacking.into_iter().for_each(|path| self.omit(path.into(), lack_of(path)));
        self.list_unplaced(&files)?;
        self.store(files, None)
    }

    /// ODM leaves out the photos that it cannot join to the rest.
    fn list_unplaced(&mut self, files: &Files) -> Result<(), TaskError> {
        let (images, shots) =
            (self.read_json::<Vec<Image>>(files, IMAGES_FILE)?, self.read_json(files, SHOTS)?);
        let Some((mut images, Shots { features })) = images.zip(shots) else { return Ok(()) };
        let placed = BTreeSet::from_iter(features.into_iter().map(|shot| shot.properties.filename));
        // Of a multispectral camera's bands, it places only one.
        let bands = images.iter().filter(|image| placed.contains(&image.filename));
        let bands = BTreeSet::from_iter(bands.map(|image| image.band_name.clone()));
        let all = images.len() as u64;
        images.retain(|image| bands.is_empty() || bands.contains(&image.band_name));
        let photos_to_a_shot = all / images.len().max(1) as u64;
        for image in images.into_iter().filter(|image| !placed.contains(&image.filename)) {
            self.omit(Key::new(image.filename), "ODM could not join it to its neighbours");
            self.facts.mapped = self.facts.mapped.saturating_sub(photos_to_a_shot);
        }
        Ok(())
    }

    fn read_json<T: DeserializeOwned>(&mut self, files: &Files, path: &str) -> Result<Option<T>, TaskError> {
        let Some(content) = files.get(&path.into()).filter(|content| content.size() <= MAX_LIST_BYTES) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        content.for_each_piece(self.host, |piece, _| {
            bytes.extend(piece);
            Ok(())
        })?;
        Ok(serde_json::from_slice(&bytes).ok())
    }
}

fn missing<'a>(files: &Files, paths: &[&'a str]) -> Vec<&'a str> {
    let is_missing = |path: &&str| files.get(&Key::from(*path)).is_none_or(|content| content.size() == 0);
    paths.iter().copied().filter(is_missing).collect()
}
