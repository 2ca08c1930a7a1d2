//! What tasks are given, and what they give back.

use mesh_idw::Rect;
use mesh_protocols::codec::Format;
use mesh_protocols::job::{Row, Table};
use mesh_protocols::pack::{Key, PackInfo, Record, Span};
use mesh_protocols::{Blob, ChunkRef, PackId};
use mesh_workload::{Host, TaskError};
use nalgebra::{Point3, Similarity3, Vector3};
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, Sheet};
use crate::lens::Lens;
use crate::model::{Camera, Frame, Omission, Patch, Photo, Shot, Spot};

#[derive(Serialize, Deserialize)]
pub enum TaskPayload {
    Examine(Record),
    Match(Matching),
    Reconstruct(Submodel),
    Align(Aligning),
    Rectify(Box<Rectifying>),
    Measure(Measuring),
    FindGround(Region),
    Finish(Finishing),
    Write(Product, Mosaic),
    Locate(Record),
    Odm(OdmRun),
}

#[derive(Serialize, Deserialize)]
pub struct Located(pub Result<Spot, Omission>);

#[derive(Serialize, Deserialize)]
pub struct OdmRun {
    /// Starts its lines in the job's log.
    pub label: String,
    /// A table of [`ProjectFile`]s.
    pub files: Table,
    /// An archive to unpack over them, and the most that it may hold.
    pub seed: Option<(Record, u64)>,
    pub step: OdmStep,
    /// The files and folders that it gives back.
    pub outputs: Vec<String>,
    /// Otherwise its failure only leaves a hole.
    pub is_essential: bool,
}

#[derive(Serialize, Deserialize)]
pub enum OdmStep {
    /// With these arguments.
    Pipeline(Vec<String>),
    Align,
}

/// By its path within the project.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProjectFile(pub Key, pub Content);

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    Text(Vec<u8>),
    Stored(Vec<Span>),
}

#[derive(Serialize, Deserialize)]
pub struct OdmOutputs(pub Result<PackId, String>);

#[derive(Serialize, Deserialize)]
pub enum Examined {
    Photo(Box<Photo>),
    Failed(Key, String),
}

/// A photo as matching and reconstruction see it.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    /// Holds [`crate::model::Keypoints`].
    pub keypoints: ChunkRef,
    pub descriptors: ChunkRef,
    pub lens: Lens,
}

#[derive(Serialize, Deserialize)]
pub struct Matching {
    pub views: Vec<View>,
    /// The lower number comes first.
    pub pairs: Vec<[u32; 2]>,
}

/// Of each pair of a [`Matching`], if its photos show the same ground.
#[derive(Serialize, Deserialize)]
pub struct Links(pub Vec<Option<Link>>);

/// The matches that fit one geometry, and that geometry, as COLMAP stores them.
#[derive(Serialize, Deserialize)]
pub struct Link {
    pub matches: Vec<u8>,
    pub kind: i64,
    pub matrices: [Option<Vec<u8>>; 5],
}

#[derive(Serialize, Deserialize)]
pub struct Submodel {
    pub number: u32,
    pub views: Vec<View>,
    /// For each view: its photo's number in the survey, and its GPS position.
    pub photos: Vec<(u32, Point3<f64>)>,
    /// Some [`Links`], each with its pairs among the views.
    pub links: Vec<(Blob, Vec<Option<[u32; 2]>>)>,
}

/// A submodel's photos may fall into several reconstructions, or none.
#[derive(Serialize, Deserialize)]
pub struct Reconstructed(pub Result<Vec<Part>, String>);

/// A reconstruction, fitted to its photos' GPS.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub submodel: u32,
    pub cameras: Vec<Camera>,
    /// A table of [`crate::model::Track`]s.
    pub tracks: Table,
}

#[derive(Serialize, Deserialize)]
pub struct Aligning {
    /// Each holds a [`Reconstructed`].
    pub parts: Vec<Blob>,
    /// Tables of [`Shot`]s and [`crate::control::ControlPoint`]s.
    pub shots: Table,
    pub control: Table,
}

#[derive(Serialize, Deserialize)]
pub struct Alignment(pub Result<Aligned, String>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Aligned {
    /// Tables of [`Camera`]s, one for each photo that is mapped, of [`Patch`]es, and of [`crate::control::Residual`]s.
    pub cameras: Table,
    pub patches: Table,
    pub residuals: Table,
    /// From the photos' GPS to the control points.
    pub gps_offset: Vector3<f64>,
    pub seams: Vec<Seam>,
}

/// How well two submodels agree on the points that both have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seam {
    pub submodels: [u32; 2],
    pub shared_points: usize,
    pub median_distance_m: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Rectifying {
    pub record: Record,
    pub camera: Camera,
    pub cell: f64,
}

/// A photo that has been rectified.
#[derive(Clone, Serialize, Deserialize)]
pub struct Laid {
    /// Holds a [`crate::rectified::Rectified`], as each of a tile's `photos` does.
    pub photo: ChunkRef,
    /// Its pieces, by their pixels.
    pub chunks: Vec<(Rect, ChunkRef)>,
}

#[derive(Serialize, Deserialize)]
pub struct Measuring {
    pub grid: Grid,
    pub tile: Rect,
    pub photos: Vec<ChunkRef>,
    pub patches: Vec<Patch>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Measured {
    pub tile: Rect,
    pub heights: Option<Sheet>,
    /// In large cells: a low height of each, and that of the rims of its holes.
    pub lowest: Option<Sheet>,
    pub rims: Option<Sheet>,
}

/// In large cells.
#[derive(Serialize, Deserialize)]
pub struct Region {
    pub grid: Grid,
    pub cells: Rect,
    pub around: Rect,
    pub lowest: Vec<Sheet>,
    pub rims: Vec<Sheet>,
    /// The height of what is far from anything measured.
    pub level: f32,
}

/// A height for every large cell.
#[derive(Default, Serialize, Deserialize)]
pub struct Backdrop {
    pub surface: Vec<Sheet>,
    pub ground: Vec<Sheet>,
}

#[derive(Serialize, Deserialize)]
pub struct Finishing {
    pub grid: Grid,
    pub tile: Rect,
    pub photos: Vec<ChunkRef>,
    pub heights: Vec<Sheet>,
    pub backdrop: Backdrop,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tile {
    pub orthophoto: Option<Sheet>,
    /// For each of [`Layer::ALL`].
    pub layers: [Option<Sheet>; 4],
    /// Its measured cells, each of which is a point of the cloud, and its painted ones.
    pub points: u32,
    pub painted: u32,
    /// These hold [`crate::model::CloudPoint`]s and a [`crate::model::Mesh`].
    pub cloud: Option<ChunkRef>,
    pub mesh: Option<ChunkRef>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layer {
    Surface,
    Ground,
    /// Whether each height was measured, or why not.
    Source,
    Overlap,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    Orthophoto,
    Layer(Layer),
    Cloud,
    Obj,
    Glb,
}

#[derive(Serialize, Deserialize)]
pub struct Mosaic {
    pub frame: Frame,
    pub grid: Grid,
    /// Tables of [`Tile`]s, in rows from the north, and of [`Camera`]s.
    pub tiles: Table,
    pub cameras: Table,
}

/// Files of the result.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    pub packs: Vec<PackInfo>,
    pub omission: Option<Omission>,
    pub cameras_over_orthophoto: u64,
}

impl Tile {
    pub fn chunk_of(&self, product: Product) -> Option<ChunkRef> {
        match product {
            Product::Orthophoto => Some(self.orthophoto?.chunk),
            Product::Layer(layer) => Some(self.layers[layer as usize]?.chunk),
            Product::Cloud => self.cloud,
            Product::Obj | Product::Glb => self.mesh,
        }
    }
}

impl Product {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Orthophoto, Self::Cloud, Self::Obj, Self::Glb].into_iter().chain(Layer::ALL.map(Self::Layer))
    }
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Surface, Self::Ground, Self::Source, Self::Overlap];

    pub fn has_heights(self) -> bool {
        matches!(self, Self::Surface | Self::Ground)
    }
}

impl Format for TaskPayload {
    const NAME: &'static str = "a task of drone";
    const VERSION: u8 = 2;
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Stored(spans) => spans.iter().map(|span| u64::from(span.len)).sum(),
        }
    }

    /// `take` is called at least once.
    pub fn for_each_piece(
        &self,
        host: &mut dyn Host,
        mut take: impl FnMut(&[u8], &mut dyn Host) -> Result<(), TaskError>,
    ) -> Result<(), TaskError> {
        match self {
            Self::Text(text) => take(text, host),
            Self::Stored(spans) => {
                Span::foresee(spans, host)?;
                spans.iter().try_for_each(|span| {
                    host.show_progress();
                    take(&span.read(host)?, host)
                })
            }
        }
    }
}

/// Only this moves a part's points.
pub type Placing = Similarity3<f64>;

macro_rules! named {
    ($kind:ident, $constant:ident: $($type:ty = $name:literal,)*) => {
        $(impl $kind for $type {
            const $constant: &'static str = $name;
        })*
    };
}

named!(Format, NAME:
    Examined = "an examined photo",
    Located = "a photo's position",
    OdmOutputs = "the files of a run of ODM",
    Links = "the matches of photos",
    Reconstructed = "a submodel",
    Alignment = "the aligned submodels",
    Laid = "a rectified photo's chunks",
    crate::rectified::Rectified = "a rectified photo",
    crate::rectified::Pieces = "pieces of a rectified photo",
    Measured = "a tile's heights",
    Backdrop = "a region's heights",
    Tile = "a tile of a map",
    crate::model::Mesh = "a tile's mesh",
    Written = "files of a map",
    crate::model::Keypoints = "the features of a photo",
);

named!(Row, PAGE_NAME:
    ProjectFile = "a page of a project's files",
    crate::plan::OdmSubmodel = "a page of ODM's submodels",
    crate::model::Track = "a page of a submodel's points",
    crate::control::ControlPoint = "a page of control points",
    crate::control::Residual = "a page of residuals",
    Laid = "a page of rectified photos",
    Measured = "a page of tiles' heights",
    Tile = "a page of tiles",
    crate::model::CloudPoint = "a tile's points",
    Shot = "a page of photos",
    Camera = "a page of cameras",
    Patch = "a page of a cloud's patches",
    crate::model::Point = "a patch of a cloud",
    Omission = "a page of omissions",
);
