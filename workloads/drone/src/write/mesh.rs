//! Writes the tiles' triangles as OBJ and as GLB. As in ODM's, z is up, and x and y count from the frame's origin.

use std::fmt::Write;

use mesh_protocols::chunk::read_value;
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_protocols::{ChunkRef, DataError};
use mesh_workload::{Host, TaskError};
use serde_json::{Value, json};

use crate::model::{Frame, Mesh, Omission};
use crate::payload::Written;

const FOLDER: &str = "odm_texturing";
const STEM: &str = "odm_textured_model_geo";
/// glTF's codes.
const FLOAT: u32 = 5126;
const UNSIGNED_INT: u32 = 5125;
const CLAMP_TO_EDGE: u32 = 33071;
const VERTICES: u32 = 34962;
const INDICES: u32 = 34963;

fn key(ending: &str) -> Key {
    Key::new(format!("{FOLDER}/{STEM}{ending}"))
}

/// In the CRS's unit.
fn read(frame: &Frame, tile: &ChunkRef, host: &mut dyn Host) -> Result<Mesh, DataError> {
    let mut mesh: Mesh = read_value(host, tile.id)?;
    for (place, _) in &mut mesh.vertices {
        *place = frame.in_units(place.map(f64::from)).map(|at| at as f32);
    }
    host.show_progress();
    Ok(mesh)
}

pub fn write_obj(frame: &Frame, tiles: &[ChunkRef], host: &mut dyn Host) -> Result<Written, TaskError> {
    let (mut pack, mut before) = (PackBuilder::default(), 1_u64);
    let texture = |number: usize| format!("_material{number:07}_map_Kd.jpg");
    for number in 0..tiles.len() {
        let material = format!(
            "newmtl material{number:07}\nKa 1 1 1\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {STEM}{}\n",
            texture(number)
        );
        pack.append(host, &key(".mtl"), material.as_bytes())?;
    }
    pack.append(host, &key(".obj"), format!("mtllib {STEM}.mtl\n").as_bytes())?;
    for (number, tile) in tiles.iter().enumerate() {
        let (Mesh { vertices, triangles, .. }, mut text) =
            (read(frame, tile, host)?, format!("usemtl material{number:07}\n"));
        for ([x, y, z], [across, down]) in &vertices {
            _ = writeln!(text, "v {x:.3} {y:.3} {z:.3}\nvt {across:.5} {:.5}", 1.0 - down);
        }
        for [a, b, c] in triangles.iter().map(|corners| corners.map(|corner| before + u64::from(corner))) {
            _ = writeln!(text, "f {a}/{a} {b}/{b} {c}/{c}");
        }
        before += vertices.len() as u64;
        pack.append(host, &key(".obj"), text.as_bytes())?;
    }
    for (number, tile) in tiles.iter().enumerate() {
        let jpeg = read(frame, tile, host)?.texture;
        pack.append(host, &key(&texture(number)), &jpeg)?;
    }
    Ok(Written { packs: vec![pack.finish(host)?], ..Written::default() })
}

/// Its places, its texture's places, its triangles and its texture.
fn buffers(Mesh { vertices, triangles, texture }: &Mesh) -> [Vec<u8>; 4] {
    [
        vertices.iter().flat_map(|(place, _)| place).flat_map(|at| at.to_le_bytes()).collect(),
        vertices.iter().flat_map(|(_, place)| place).flat_map(|at| at.to_le_bytes()).collect(),
        triangles.as_flattened().iter().flat_map(|corner| corner.to_le_bytes()).collect(),
        texture.to_vec(),
    ]
}

/// Returns the length of the buffer too.
fn describe(frame: &Frame, tiles: &[ChunkRef], host: &mut dyn Host) -> Result<(Value, usize), DataError> {
    let (mut views, mut accessors, mut len) = (Vec::new(), Vec::new(), 0);
    for tile in tiles {
        let (mesh, view) = (read(frame, tile, host)?, views.len());
        let edge = |pick: fn(f32, f32) -> f32| {
            [0, 1, 2].map(|axis| mesh.vertices.iter().map(|(place, _)| place[axis]).fold(f32::NAN, pick))
        };
        let count = mesh.vertices.len();
        accessors.extend([
            json!({"bufferView": view, "componentType": FLOAT, "type": "VEC3", "count": count, "min": edge(f32::min), "max": edge(f32::max)}),
            json!({"bufferView": view + 1, "componentType": FLOAT, "type": "VEC2", "count": count}),
            json!({"bufferView": view + 2, "componentType": UNSIGNED_INT, "type": "SCALAR", "count": 3 * mesh.triangles.len()}),
        ]);
        for (bytes, target) in
            buffers(&mesh).iter().zip([Some(VERTICES), Some(VERTICES), Some(INDICES), None])
        {
            let mut view = json!({"buffer": 0, "byteOffset": len, "byteLength": bytes.len()});
            target.into_iter().for_each(|target| view["target"] = target.into());
            views.push(view);
            len += bytes.len().next_multiple_of(4);
        }
    }
    let each = |value: fn(usize) -> Value| Vec::from_iter((0..tiles.len()).map(value));
    let primitives = each(
        |at| json!({"attributes": {"POSITION": 3 * at, "TEXCOORD_0": 3 * at + 1}, "indices": 3 * at + 2, "material": at}),
    );
    let described = json!({
        "accessors": accessors,
        "asset": {"generator": "meshd", "version": "2.0"},
        "bufferViews": views,
        "buffers": [{"byteLength": len}],
        "extensions": {"CESIUM_RTC": {"center": [frame.origin[0], frame.origin[1], 0.0]}},
        "extensionsUsed": ["CESIUM_RTC", "KHR_materials_unlit"],
        "images": each(|at| json!({"bufferView": 4 * at + 3, "mimeType": "image/jpeg"})),
        "materials": each(|at| json!({
            "doubleSided": true,
            "extensions": {"KHR_materials_unlit": {}},
            "pbrMetallicRoughness": {"baseColorTexture": {"index": at}, "metallicFactor": 0},
        })),
        "meshes": [{"primitives": primitives}],
        "nodes": [{"mesh": 0}],
        "samplers": [{"wrapS": CLAMP_TO_EDGE, "wrapT": CLAMP_TO_EDGE}],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "textures": each(|at| json!({"sampler": 0, "source": at})),
    });
    Ok((described, len))
}

pub fn write_glb(frame: &Frame, tiles: &[ChunkRef], host: &mut dyn Host) -> Result<Written, TaskError> {
    let ((described, len), key, mut pack) =
        (describe(frame, tiles, host)?, key(".glb"), PackBuilder::default());
    let mut text = described.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(4), b' ');
    let Ok(total) = u32::try_from(28 + text.len() + len) else {
        let omission =
            Some(Omission(key, "the mesh is over the 4 GiB that GLB can hold: use the OBJ".into()));
        return Ok(Written { omission, ..Written::default() });
    };
    let [version, total, text_len, len] = [2, total, text.len() as u32, len as u32].map(u32::to_le_bytes);
    pack.append(
        host,
        &key,
        &[b"glTF", &version[..], &total, &text_len, b"JSON", &text, &len, b"BIN\0"].concat(),
    )?;
    for tile in tiles {
        for mut bytes in buffers(&read(frame, tile, host)?) {
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            pack.append(host, &key, &bytes)?;
        }
    }
    Ok(Written { packs: vec![pack.finish(host)?], ..Written::default() })
}
