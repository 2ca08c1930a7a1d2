//! A specimen of each value that passes between nodes. Outputs are cached, so a change here needs a new version.

use mesh_drone_cli::Delivery;
use mesh_idw::Rect;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{Record, Span};
use mesh_protocols::{Chunk, PackId};
use nalgebra::{Isometry3, Point3, Vector3};

use super::odm::Round;
use super::*;
use crate::lens::Lens;
use crate::model::*;
use crate::payload::*;

const PACK: PackId = PackId([1; 32]);
const INFO: PackInfo = PackInfo { id: PACK, records: 2, bytes: 3 };
const FRAME: Frame = Frame { epsg: 32617, origin: [4.0, 5.0] };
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
    Shot { record: record(), view: view(), gps: PLACE, home: 9 }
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
    let placing = Placing::new(PLACE.coords, Vector3::zeros(), 2.0);
    Patch { chunk: chunk("points"), points: 3, placing, radius: 4.0, anchors: vec![5], is_dense: true }
}

fn reconstruction() -> Reconstruction {
    Reconstruction { files: PACK, lenses: vec![(lens(), 2)] }
}

fn aligned() -> Aligned {
    let seam = Seam { submodels: [1, 2], shared_points: 3, median_distance_m: 4.0 };
    Aligned { cameras: table("cameras"), patches: table("patches"), seams: vec![seam] }
}

fn terrain() -> Computation {
    Computation {
        workload: "terrain".into(),
        version: 1,
        params: "{}".into(),
        files: None,
        inputs: vec![PACK],
        earlier: None,
    }
}

fn payloads() -> [TaskPayload; 12] {
    let (blob, shots) = (Blob::Stored(chunk("output")), vec![(2, shot())]);
    let run = |step| OdmRun {
        label: "odm".into(),
        files: table("files"),
        seed: Some((record(), 5)),
        step,
        outputs: vec!["odm_dem".into()],
        is_essential: true,
    };
    [
        TaskPayload::Examine(record()),
        TaskPayload::Match(Matching { views: vec![view()], pairs: vec![[1, 2]] }),
        TaskPayload::Reconstruct(Submodel {
            views: vec![view()],
            links: vec![(blob.clone(), vec![Some([1, 2])])],
        }),
        TaskPayload::Adjust(Adjusting {
            submodel: 1,
            reconstruction: reconstruction(),
            shots,
            lenses: Some(vec![lens()]),
            is_dense: false,
        }),
        TaskPayload::Align(Aligning { parts: vec![blob], shots: table("shots") }),
        TaskPayload::Paint(Painting {
            pixels: PIXELS,
            pixel_side: 1.0,
            reach: 2.0,
            photos: vec![(record(), camera())],
            patches: vec![patch()],
        }),
        TaskPayload::WriteOrthophoto(Mosaic {
            frame: FRAME,
            pixel_side: 1.0,
            extent: PIXELS,
            sheets: table("sheets"),
            cameras: table("cameras"),
        }),
        TaskPayload::WriteCloud(FRAME, table("patches")),
        TaskPayload::Terrain(terrain(), task(&TaskPayload::Locate(record()), [], 1)),
        TaskPayload::Locate(record()),
        TaskPayload::Odm(run(OdmStep::Pipeline(vec!["--dsm".into()]))),
        TaskPayload::Odm(run(OdmStep::Align)),
    ]
}

fn outputs() -> [String; 12] {
    let spot = Spot { record: record(), place: Some([1.0, 2.0]), altitude: Some(3.0) };
    let link = Link { matches: vec![1], kind: 2, matrices: [Some(vec![3]), None, None, None, None] };
    let part = Part {
        submodel: 1,
        cameras: vec![camera()],
        patches: vec![patch()],
        ties: table("ties"),
        tones: table("tones"),
    };
    [
        line(Examined::Photo(Photo { spot: spot.clone(), view: view() }.into())),
        line(Examined::Failed("a.jpg".into(), "why".into())),
        line(Located(Ok(spot))),
        line(Located(Err(Omission("a.jpg".into(), "why".into())))),
        line(OdmOutputs(Ok(PACK))),
        line(Links(vec![Some(link)])),
        line(Reconstructed(Ok(vec![reconstruction()]))),
        line(Adjusted(Ok(part))),
        line(Adjusted(Err((1, "why".into())))),
        line(aligned()),
        line(Written { packs: vec![INFO], count: 4, cameras_over_it: 5 }),
        line(Keypoints(vec![([1.0, 2.0], [3, 4, 5])])),
    ]
}

fn pages() -> [String; 7] {
    let contents = [Content::Text(vec![1]), Content::Stored(record().spans)];
    [
        line(Vec::from(contents.map(|content| ProjectFile("path".into(), content)))),
        line(vec![OdmSubmodel { number: 2, files: table("files"), made: PACK }]),
        line(vec![Tie { feature: (1, 2), position: PLACE }]),
        line(vec![Tone { photos: [1, 2], excess: [3.0, 4.0, 5.0], points: 6 }]),
        line(vec![Sheet { pixels: PIXELS, chunk: chunk("sheet") }]),
        line(vec![shot()]),
        line(vec![Point { position: [1.0, 2.0, 3.0], colour: [4, 5, 6], anchor: 7 }]),
    ]
}

fn states() -> impl Iterator<Item = PlannerState> {
    let facts = Facts {
        photos: 1,
        mapped: 2,
        frame: FRAME,
        shots: table("shots"),
        submodels: 3,
        aligned: Some(aligned()),
        pixel_side: 4.0,
        spacing: 5.0,
        painted_pixels: 6,
        cameras_over_orthophoto: 7,
        points: 8,
        files: vec![INFO],
    };
    let rounds = [
        Round::Locate,
        Round::Reconstruct(table("")),
        Round::Align(table("")),
        Round::Build(table("")),
        Round::Whole,
        Round::Merge,
    ];
    let steps =
        [Step::Examine, Step::Match, Step::Reconstruct, Step::Adjust, Step::Align, Step::Paint, Step::Write];
    let full =
        PlannerState { finished: Step::Terrain(terrain(), vec![1]), omissions: table("omissions"), facts };
    steps
        .into_iter()
        .chain(rounds.map(Step::Odm))
        .map(|finished| PlannerState { finished, ..PlannerState::default() })
        .chain([full])
}

#[test]
fn every_value_keeps_its_format() {
    let delivery = Some(Delivery { outputs: vec!["odm_dem".into()], max_seed_bytes: 1 });
    let params = Params { odm_options: vec![("dsm".into(), "true".into())], delivery, ..Params::default() };
    let mut text = format!("{}\n", serde_json::json!(params));
    text.extend(payloads().map(line).into_iter().chain(outputs()).chain(pages()).chain(states().map(line)));
    expect_test::expect_file!["../../tests/golden/values.txt"].assert_eq(&text);
}
