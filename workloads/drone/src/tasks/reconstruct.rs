//! Finds where a submodel's photos were taken, and the points that they show.

use std::fs;

use mesh_protocols::pack::PackBuilder;
use mesh_workload::{Host, TaskError, node_fault};

use crate::colmap::database::{Database, FILE, distinct_lenses};
use crate::colmap::{Colmap, sparse};
use crate::lens::Lens;
use crate::payload::{Links, Reconstructed, Reconstruction, Submodel};

const MIN_PHOTOS: usize = 3;
const ADVICE: &str = "photos should overlap by about 70%";
/// Looser than COLMAP's own, which adjusts the whole model far more often for no better map.
const EFFORT: &str = "--Mapper.ba_global_images_ratio 1.4 --Mapper.ba_global_points_ratio 1.4 --Mapper.ba_global_max_refinements 2
    --Mapper.ba_local_max_refinements 1 --Mapper.ba_local_function_tolerance 1e-5 --Mapper.ba_global_function_tolerance 1e-6";

pub fn reconstruct(
    submodel: &Submodel,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Reconstructed, TaskError> {
    // One that keeps failing, as for lack of memory, then leaves a hole and is not cached.
    if let Err(cause) = host.enter_record(0) {
        return Ok(Reconstructed(Err(cause)));
    }
    let (database, mut linked) = (Database::create(colmap, &submodel.views, host)?, 0);
    for (blob, pairs) in &submodel.links {
        for (pair, link) in
            pairs.iter().zip(blob.decode::<Links>(host)?.0).filter_map(|(pair, link)| pair.zip(link))
        {
            database.add_link(pair, &link)?;
            linked += 1;
        }
    }
    drop(database);
    if linked < MIN_PHOTOS - 1 {
        return Ok(Reconstructed(Err(format!("its photos do not overlap; {ADVICE}"))));
    }
    fs::create_dir(colmap.path("models")).map_err(node_fault("make COLMAP's folder"))?;
    // Over flat ground a refined focal length drifts, and bends the model into a bowl.
    let lenses = distinct_lenses(&submodel.views);
    let refines = u8::from(lenses.iter().any(|lens| !lens.has_focal_length));
    let command = format!(
        "mapper --database_path {FILE} --image_path models --output_path models --Mapper.num_threads 1 --Mapper.extract_colors 0
         --Mapper.min_model_size {MIN_PHOTOS} --Mapper.ba_refine_focal_length {refines} {EFFORT}"
    );
    if let Err(cause) = colmap.run_on_submodel(&command, host)? {
        return Ok(Reconstructed(Err(cause)));
    }
    let (folders, mut found) = ((0..).map(|number| colmap.path(&format!("models/{number}"))), Vec::new());
    for folder in folders.take_while(|folder| folder.exists()) {
        let (images, mut pack) = (sparse::read_images(&folder)?, PackBuilder::default());
        let refined = |calibration: sparse::Calibration| {
            let photos = images.iter().filter(|image| image.camera == calibration.camera).count() as u32;
            Some((
                Lens { terms: calibration.terms, ..(*lenses.get(calibration.camera as usize)?).clone() },
                photos,
            ))
        };
        let mut lenses = Vec::from_iter(sparse::read_calibrations(&folder)?.into_iter().filter_map(refined));
        lenses.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));
        for name in sparse::FILES {
            pack.append(
                host,
                &name.into(),
                &fs::read(folder.join(name)).map_err(node_fault("read COLMAP's model"))?,
            )?;
        }
        found.push(Reconstruction { files: pack.finish(host)?.id, lenses });
    }
    Ok(Reconstructed(if found.is_empty() {
        Err(format!("its photos cannot be joined; {ADVICE}"))
    } else {
        Ok(found)
    }))
}
