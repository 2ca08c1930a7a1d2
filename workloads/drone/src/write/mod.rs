//! Joins the tiles into the map's files. Each holds one tile at a time.

mod cloud;
mod mesh;
mod preview;
mod raster;

use mesh_workload::{Host, TaskError};

use crate::payload::{Mosaic, Product, Tile, Written};

pub fn write(product: Product, mosaic: &Mosaic, host: &mut dyn Host) -> Result<Written, TaskError> {
    let tiles = mosaic.tiles.read::<Tile>(host)?;
    let chunks = Vec::from_iter(tiles.iter().filter_map(|tile| tile.chunk_of(product)));
    match product {
        Product::Orthophoto => raster::write_orthophoto(
            mosaic,
            &Vec::from_iter(tiles.iter().filter_map(|tile| tile.orthophoto)),
            host,
        ),
        Product::Layer(layer) => raster::write_layer(
            layer,
            mosaic,
            &Vec::from_iter(tiles.iter().filter_map(|tile| tile.layers[layer as usize])),
            host,
        ),
        Product::Cloud => cloud::write_cloud(&mosaic.frame, &chunks, host),
        Product::Obj => mesh::write_obj(&mosaic.frame, &chunks, host),
        Product::Glb => mesh::write_glb(&mosaic.frame, &chunks, host),
    }
}
