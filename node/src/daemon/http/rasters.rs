//! Routes that give the dashboard's map the tiles of a GeoTIFF, reading only what is in view.

use std::io::{self, BufReader};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use mesh_protocols::pack::{Key, Span, SpanFile};
use mesh_protocols::{DataError, PackId};
use serde::Deserialize;
use tiff::decoder::{ChunkType, Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{TiffError, TiffResult};
use utoipa::IntoParams;

use super::records::Keyed;
use super::storage::Binary;
use super::{Api, Handled, Shared};
use crate::api::Raster;

const MAX_TILE_SIDE: u32 = 1024;
const MAX_IMAGES: usize = 64;
const MAX_BUFFER_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;
const GDAL_METADATA: Tag = Tag::Unknown(42112);
/// The bit of `NewSubfileType` that marks a mask.
const MASK: u32 = 4;

type Tiff<'a> = Decoder<BufReader<SpanFile<'a, &'a mut dyn FnMut(&Span) -> io::Result<Bytes>>>>;

#[derive(Deserialize, IntoParams)]
pub struct Place {
    /// An index of the raster's `levels`.
    level: usize,
    column: u32,
    row: u32,
}

/// Describes a record that is a tiled GeoTIFF
#[utoipa::path(get, path = "/v1/packs/{id}/raster", params(("id" = PackId, Path), Keyed), responses((status = 200, body = Raster)))]
pub async fn raster(
    State(api): Shared,
    Path(id): Path<PackId>,
    Query(Keyed { key }): Query<Keyed>,
) -> Handled<Json<Raster>> {
    Ok(Json(api.with_tiff(id, key, |tiff| describe(tiff).map(|(raster, _)| raster)).await?))
}

/// Gives a whole square tile of a raster, at four bytes a pixel
#[utoipa::path(get, path = "/v1/packs/{id}/raster/tile", params(("id" = PackId, Path), Keyed, Place),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
pub async fn tile(
    State(api): Shared,
    Path(id): Path<PackId>,
    Query(Keyed { key }): Query<Keyed>,
    Query(place): Query<Place>,
) -> Handled<impl IntoResponse> {
    let pixels = api.with_tiff(id, key, move |tiff| read_tile(tiff, &place)).await?;
    Ok(([(header::CACHE_CONTROL, "private, max-age=3600")], pixels.into_flattened()))
}

impl Api {
    async fn with_tiff<T: Send + 'static>(
        &self,
        pack: PackId,
        key: Key,
        action: impl FnOnce(&mut Tiff<'_>) -> TiffResult<T> + Send + 'static,
    ) -> Handled<T> {
        let (record, mut limits) = (self.record(pack, key.clone()).await?, Limits::default());
        (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (MAX_BUFFER_BYTES, MAX_BUFFER_BYTES);
        let read = self.packs.read(move |source| {
            let read_span: &mut dyn FnMut(&Span) -> _ =
                &mut |span| span.read(source).map_err(io::Error::other);
            let file = BufReader::with_capacity(READ_BYTES, SpanFile::new(&record.spans, 0, read_span));
            Decoder::new(file).and_then(|tiff| action(&mut tiff.with_limits(limits))).map_err(|error| {
                let cause =
                    if let TiffError::IoError(error) = error { error } else { io::Error::other(error) };
                cause.downcast().unwrap_or_else(|cause| {
                    DataError::Invalid(format!(
                        "{key:?} cannot be shown ({cause}): download it, and open it in a GIS"
                    ))
                })
            })
        });
        Ok(read.await?)
    }
}

fn unsuited(cause: &str) -> TiffError {
    io::Error::other(cause).into()
}

/// With the index of each level's image.
fn describe(tiff: &mut Tiff<'_>) -> TiffResult<(Raster, Vec<usize>)> {
    let (tile_side, tile_height) = tiff.chunk_dimensions();
    if tiff.get_chunk_type() != ChunkType::Tile || tile_side != tile_height || tile_side > MAX_TILE_SIDE {
        return Err(unsuited("it is not cut into square tiles"));
    }
    let mut pair = |tag, at: usize| Some(*tiff.get_tag_f64_vec(tag).ok()?.get(at..)?.first_chunk()?);
    let (corner, pixel) = (
        pair(Tag::ModelTiepointTag, 3).unwrap_or([0.0; 2]),
        pair(Tag::ModelPixelScaleTag, 0).unwrap_or([1.0; 2]),
    );
    let metadata = tiff.get_tag_ascii_string(GDAL_METADATA).unwrap_or_default();
    let height_unit =
        metadata.split_once("\"HEIGHT_UNIT\">").and_then(|(_, rest)| Some(rest.split_once('<')?.0.into()));
    let has_numbers = tiff.colortype()?.bit_depth() > 8;
    let (mut levels, mut images) = (Vec::new(), Vec::new());
    for image in 0..MAX_IMAGES {
        let is_mask =
            tiff.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.is_some_and(|kind| kind & MASK != 0);
        if !is_mask && tiff.chunk_dimensions() == (tile_side, tile_side) {
            levels.push(tiff.dimensions()?.into());
            images.push(image);
        }
        if !tiff.more_images() {
            break;
        }
        tiff.next_image()?;
    }
    Ok((Raster { levels, tile_side, has_numbers, corner, pixel, height_unit }, images))
}

fn read_tile(tiff: &mut Tiff<'_>, &Place { level, column, row }: &Place) -> TiffResult<Vec<[u8; 4]>> {
    let no_data =
        tiff.get_tag_ascii_string(Tag::GdalNodata).ok().and_then(|text| text.trim().parse::<f32>().ok());
    let (Raster { levels, tile_side: side, has_numbers, .. }, images) = describe(tiff)?;
    let grid = levels.get(level).map(|size| size.map(|len| len.div_ceil(side)));
    let [columns, _] = grid
        .filter(|&[columns, rows]| column < columns && row < rows)
        .ok_or_else(|| unsuited("it has no such tile"))?;
    tiff.seek_to_image(images[level])?;
    let mut tile = vec![if has_numbers { f32::NAN.to_le_bytes() } else { [0; 4] }; (side * side) as usize];
    let index = row.saturating_mul(columns).saturating_add(column);
    // GDAL leaves out a tile that has no data.
    if tiff.get_tag_u64_vec(Tag::TileByteCounts)?.get(index as usize).is_none_or(|&len| len == 0) {
        return Ok(tile);
    }
    let number = |value: f32| if Some(value) == no_data { f32::NAN } else { value }.to_le_bytes();
    let pixels: Vec<[u8; 4]> = match (tiff.colortype()?.num_samples(), tiff.read_chunk(index)?) {
        (1, DecodingResult::F32(values)) => values.into_iter().map(number).collect(),
        (1, DecodingResult::F64(values)) => values.into_iter().map(|value| number(value as f32)).collect(),
        (1, DecodingResult::U32(values)) => values.into_iter().map(|value| number(value as f32)).collect(),
        (1, DecodingResult::U8(greys)) => greys
            .into_iter()
            .map(|grey| [grey, grey, grey, if Some(grey.into()) == no_data { 0 } else { u8::MAX }])
            .collect(),
        (3, DecodingResult::U8(bytes)) => {
            bytes.as_chunks().0.iter().map(|&[red, green, blue]| [red, green, blue, u8::MAX]).collect()
        }
        (4, DecodingResult::U8(bytes)) => bytes.as_chunks().0.to_vec(),
        _ => return Err(unsuited("it has neither heights nor 8-bit colours")),
    };
    let width = tiff.chunk_data_dimensions(index).0.clamp(1, side) as usize;
    for (padded, line) in tile.chunks_mut(side as usize).zip(pixels.chunks(width)) {
        padded[..line.len()].copy_from_slice(line);
    }
    Ok(tile)
}
