//! Finds where a submodel's photos were taken, and the points that they show.

use std::fs;

use mesh_workload::{Host, TaskError, node_fault};

use super::part::read_part;
use crate::colmap::Colmap;
use crate::colmap::database::{Database, FILE, distinct_lenses};
use crate::payload::{Links, Reconstructed, Submodel};

const MIN_PHOTOS: usize = 3;
const ADVICE: &str = "photos should overlap by about 70%";
/// Far less than COLMAP's own. Other slots may wait for it, and the whole survey is adjusted afterwards.
const EFFORT: &str = "--Mapper.ba_global_images_ratio 1.8 --Mapper.ba_global_points_ratio 1.8 --Mapper.ba_global_max_refinements 1
    --Mapper.ba_global_max_num_iterations 8 --Mapper.ba_global_function_tolerance 1e-5 --Mapper.ba_local_num_images 3
    --Mapper.ba_local_max_refinements 1 --Mapper.ba_local_max_num_iterations 2 --Mapper.ba_local_function_tolerance 1e-4";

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
    colmap.run(&command, host)?;
    host.leave_records();
    let (mut parts, mut cause) = (Vec::new(), format!("its photos cannot be joined; {ADVICE}"));
    for folder in
        (0..).map(|number| colmap.path(&format!("models/{number}"))).take_while(|folder| folder.exists())
    {
        match read_part(submodel, &folder, host)? {
            Ok(part) => parts.push(part),
            Err(fault) => cause = fault.into(),
        }
    }
    Ok(Reconstructed(if parts.is_empty() { Err(cause) } else { Ok(parts) }))
}
