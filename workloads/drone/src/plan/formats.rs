//! A specimen of each value that passes between nodes. Outputs are cached, so a change here needs a new version.

use mesh_drone_cli::Delivery;
use mesh_idw::Rect;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{PackInfo, Record, Span};
use mesh_protocols::{Chunk, PackId};
use nalgebra::{Isometry3, Point3, Vector3};

use super::odm::Round;
use super::*;
use crate::control::{ControlPoint, Mark, Residual, Role};
use crate::grid::Sheet;
use crate::lens::Lens;
use crate::model::*;
use crate::payload::*;
use crate::rectified::{Pieces, Rectified};

const PACK: PackId = PackId([1; 32]);
const INFO: PackInfo = PackInfo { id: PACK, records: 2, bytes: 3 };
const FRAME: Frame = Frame { epsg: 32617, origin: [4.0, 5.0], unit: 0.5, scale: 0.75 };
const GRID: Grid = Grid { cell: 1.0, pixel: 2.0, model_cell: 3.0, coarse: 4, is_dense: true };
const PIXELS: Rect = Rect { west: -1, south: 2, east: 3, north: 4 };
const PLACE: Point3<f64> = Point3::new(6.0, 7.0, 8.0);

fn line<T: Format>(value: T) -> String {
    format!("{}: {:x}\n", T::NAME, bytes::Bytes::from(codec::encode(&value)))
}

fn chunk(name: &'static str) -> ChunkRef {
    Chunk::new(name).unwrap().reference()
}

fn table(name: &str) -> Table {
    Table::write(&mut MemoryChunks::default(), [Omission(name.into(), "why".into())]).unwrap()
}

fn record() -> Record {
    let span = Span { chunk: chunk("photo"), at: 1, len: 2, digest: Digest([3; 32]), link: Some(4) };
    Record::new("a.jpg".into(), vec![span])
}

fn lens() -> Lens {
    Lens::new("camera", [40, 30], Some(50.0))
}

fn view() -> View {
    View { keypoints: chunk("keypoints"), descriptors: chunk("descriptors"), lens: lens() }
}

fn shot() -> Shot {
    Shot { record: record(), view: view(), gps: PLACE, accuracy: Some([1.0, 2.0]), home: 9 }
}

fn camera() -> Camera {
    let pose = Isometry3::new(PLACE.coords, Vector3::zeros());
    Camera {
        photo: 1,
        submodel: 2,
        lens: lens(),
        pose,
        ground: 3.0,
        points: 4,
        error: 5.0,
        gains: [6.0, 7.0, 8.0],
    }
}

fn patch() -> Patch {
    Patch { chunk: chunk("points"), corners: [[1.0, 2.0], [3.0, 4.0]] }
}

fn sheet(name: &'static str) -> Sheet {
    Sheet { cells: PIXELS, chunk: chunk(name) }
}

fn aligned() -> Aligned {
    let seams = vec![Seam { submodels: [1, 2], shared_points: 3, median_distance_m: 4.0 }];
    let [cameras, patches, residuals] = ["cameras", "patches", "residuals"].map(table);
    Aligned { cameras, patches, residuals, gps_offset: PLACE.coords, seams }
}

fn backdrop() -> Backdrop {
    Backdrop { surface: vec![sheet("surface")], ground: vec![sheet("ground")] }
}

fn payloads() -> impl Iterator<Item = TaskPayload> {
    let (blob, photos) = (Blob::Stored(chunk("output")), || vec![chunk("photo")]);
    let run = |step| OdmRun {
        label: "odm".into(),
        files: table("files"),
        seed: Some((record(), 5)),
        step,
        outputs: vec!["odm_dem".into()],
        is_essential: true,
    };
    let mosaic = || Mosaic { frame: FRAME, grid: GRID, tiles: table("tiles"), cameras: table("cameras") };
    let (lowest, rims, heights) = (vec![sheet("lowest")], vec![sheet("rims")], vec![sheet("heights")]);
    let links = vec![(blob.clone(), vec![Some([1, 2])])];
    [
        TaskPayload::Examine(record()),
        TaskPayload::Match(Matching { views: vec![view()], pairs: vec![[1, 2]] }),
        TaskPayload::Reconstruct(Submodel {
            number: 1,
            views: vec![view()],
            photos: vec![(2, PLACE)],
            links,
        }),
        TaskPayload::Align(Aligning { parts: vec![blob], shots: table("shots"), control: table("control") }),
        TaskPayload::Rectify(Rectifying { record: record(), camera: camera(), cell: 1.0 }.into()),
        TaskPayload::Measure(Measuring {
            grid: GRID,
            tile: PIXELS,
            photos: photos(),
            patches: vec![patch()],
        }),
        TaskPayload::FindGround(Region {
            grid: GRID,
            cells: PIXELS,
            around: PIXELS.grown(1),
            lowest,
            rims,
            level: 2.0,
        }),
        TaskPayload::Finish(Finishing {
            grid: GRID,
            tile: PIXELS,
            photos: photos(),
            heights,
            backdrop: backdrop(),
        }),
        TaskPayload::Locate(record()),
        TaskPayload::Odm(run(OdmStep::Pipeline(vec!["--dsm".into()]))),
        TaskPayload::Odm(run(OdmStep::Align)),
    ]
    .into_iter()
    .chain(Product::all().map(move |product| TaskPayload::Write(product, mosaic())))
}

fn outputs_of_photos() -> [String; 11] {
    let spot =
        Spot { record: record(), place: Some([1.0, 2.0]), altitude: Some(3.0), accuracy: Some([4.0, 5.0]) };
    let link = Link { matches: vec![1], kind: 2, matrices: [Some(vec![3]), None, None, None, None] };
    [
        line(Examined::Photo(Photo { spot: spot.clone(), view: view() }.into())),
        line(Examined::Failed("a.jpg".into(), "why".into())),
        line(Located(Ok(spot))),
        line(Located(Err(Omission("a.jpg".into(), "why".into())))),
        line(OdmOutputs(Ok(PACK))),
        line(Links(vec![Some(link)])),
        line(Reconstructed(Ok(vec![Part { submodel: 1, cameras: vec![camera()], tracks: table("tracks") }]))),
        line(Alignment(Ok(aligned()))),
        line(Keypoints(vec![([1.0, 2.0], [3, 4, 5])])),
        line(Rectified { camera: camera(), cell: 1.0, chunks: vec![(PIXELS, chunk("pieces"))] }),
        line(Pieces { whole: vec!["whole".into()], reduced: "reduced".into() }),
    ]
}

fn outputs_of_tiles() -> [String; 6] {
    let [heights, lowest, rims] = ["heights", "lowest", "rims"].map(|name| Some(sheet(name)));
    let (layers, cloud, mesh) = ([heights, None, lowest, None], Some(chunk("cloud")), Some(chunk("mesh")));
    let omission = Some(Omission("a.glb".into(), "why".into()));
    [
        line(Laid { photo: chunk("photo"), chunks: vec![(PIXELS, chunk("pieces"))] }),
        line(Measured { tile: PIXELS, heights, lowest, rims }),
        line(backdrop()),
        line(Tile { orthophoto: Some(sheet("colours")), layers, points: 1, painted: 2, cloud, mesh }),
        line(Mesh {
            vertices: vec![([1.0, 2.0, 3.0], [4.0, 5.0])],
            triangles: vec![[6, 7, 8]],
            texture: "jpeg".into(),
        }),
        line(Written { packs: vec![INFO], omission, cameras_over_orthophoto: 5 }),
    ]
}

fn pages() -> [String; 7] {
    let (contents, mark) = (
        [Content::Text(vec![1]), Content::Stored(record().spans)],
        Mark { photo: 1, pixel: [2.0, 3.0], line: 4 },
    );
    let residual = |role| Residual {
        point: ControlPoint { name: "point".into(), position: PLACE, role, marks: vec![mark] },
        miss: Some((PLACE.coords, 5.0)),
        wrong_marks: Vec::new(),
        fault: Some("why".into()),
    };
    let sighting = Sighting { photo: 1, feature: 2, pixel: [3.0, 4.0], colour: [5, 6, 7] };
    [
        line(Vec::from(contents.map(|content| ProjectFile("path".into(), content)))),
        line(vec![OdmSubmodel { number: 2, files: table("files"), made: PACK }]),
        line(vec![Track { position: PLACE, sightings: vec![sighting] }]),
        line(Vec::from([Role::Control, Role::Check, Role::Rejected].map(residual))),
        line(vec![shot()]),
        line(vec![Point([1.0, 2.0, 3.0])]),
        line(vec![CloudPoint { position: [1.0, 2.0, 3.0], colour: [4, 5, 6], is_ground: true }]),
    ]
}

fn states() -> impl Iterator<Item = PlannerState> {
    let facts = Facts {
        photos: 1,
        mapped: 2,
        frame: FRAME,
        shots: table("shots"),
        control: table("control"),
        submodels: 3,
        aligned: aligned(),
        grid: GRID,
        laid: table("laid"),
        measured: table("measured"),
        painted: 6,
        points: 8,
        warnings: vec!["why".into()],
    };
    let rounds = [
        Round::Locate,
        Round::Reconstruct(table("")),
        Round::Align(table("")),
        Round::Build(table("")),
        Round::Whole,
        Round::Merge,
    ];
    let steps = [
        Step::Examine,
        Step::Match,
        Step::Reconstruct,
        Step::Align,
        Step::Rectify,
        Step::Measure,
        Step::FindGround,
        Step::Finish,
    ];
    steps
        .into_iter()
        .chain(rounds.map(Step::Odm))
        .map(|finished| PlannerState { finished, ..PlannerState::default() })
        .chain([PlannerState { finished: Step::Write, omissions: table("omissions"), facts }])
}

#[test]
fn every_value_keeps_its_format() {
    let delivery = Some(Delivery { outputs: vec!["odm_dem".into()], max_seed_bytes: 1 });
    let params = Params { odm_options: vec![("dsm".into(), "true".into())], delivery, ..Params::default() };
    let mut text = format!("{}\n", serde_json::json!(params));
    text.extend(payloads().map(line).chain(outputs_of_photos()).chain(outputs_of_tiles()));
    text.extend(pages().into_iter().chain(states().map(line)));
    expect_test::expect_file!["../../tests/golden/values.txt"].assert_eq(&text);
}
