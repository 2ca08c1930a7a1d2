//! What tasks are given, and what they give back.

use mesh_idw::Rect;
use mesh_protocols::codec::Format;
use mesh_protocols::job::{Row, Table, Task};
use mesh_protocols::pack::{Key, PackInfo, Record, Span};
use mesh_protocols::{Blob, ChunkRef, PackId};
use mesh_workload::{Computation, Host, TaskError};
use nalgebra::{Point3, Similarity3};
use serde::{Deserialize, Serialize};

use crate::lens::Lens;
use crate::model::{Camera, Frame, Omission, Patch, Photo, Shot, Spot};

#[derive(Serialize, Deserialize)]
pub enum TaskPayload {
    Examine(Record),
    Match(Matching),
    Reconstruct(Submodel),
    Adjust(Adjusting),
    Align(Aligning),
    Paint(Painting),
    WriteOrthophoto(Mosaic),
    /// With a table of [`Patch`]es.
    WriteCloud(Frame, Table),
    /// A task of the `terrain` job that grids the cloud.
    Terrain(Computation, Task),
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
    pub views: Vec<View>,
    /// Some [`Links`], each with its pairs among the views.
    pub links: Vec<(Blob, Vec<Option<[u32; 2]>>)>,
}

/// A submodel's photos may fall into several reconstructions, or none.
#[derive(Serialize, Deserialize)]
pub struct Reconstructed(pub Result<Vec<Reconstruction>, String>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Reconstruction {
    /// COLMAP's files.
    pub files: PackId,
    /// Each as it was refined, with the number of its photos.
    pub lenses: Vec<(Lens, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Adjusting {
    pub submodel: u32,
    pub reconstruction: Reconstruction,
    /// For each of the submodel's views: its number in the survey, and the rest of what is known of it.
    pub shots: Vec<(u32, Shot)>,
    /// The calibration to take, if it is not the reconstruction's own.
    pub lenses: Option<Vec<Lens>>,
    pub is_dense: bool,
}

/// A reconstruction, fitted to its photos' GPS.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub submodel: u32,
    pub cameras: Vec<Camera>,
    pub patches: Vec<Patch>,
    /// Tables of [`Tie`]s and [`Tone`]s.
    pub ties: Table,
    pub tones: Table,
}

#[derive(Serialize, Deserialize)]
pub struct Adjusted(pub Result<Part, (u32, String)>);

/// Where a part puts one feature of one photo.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tie {
    pub feature: (u32, u32),
    pub position: Point3<f64>,
}

/// How much brighter one photo shows the same points than another, as logarithms.
#[derive(Serialize, Deserialize)]
pub struct Tone {
    pub photos: [u32; 2],
    pub excess: [f64; 3],
    pub points: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Aligning {
    /// Each holds an [`Adjusted`] with a part.
    pub parts: Vec<Blob>,
    /// A table of [`Shot`]s.
    pub shots: Table,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Aligned {
    /// Tables of [`Camera`]s, one for each photo that is mapped, and of [`Patch`]es.
    pub cameras: Table,
    pub patches: Table,
    pub seams: Vec<Seam>,
}

/// How well two submodels agree on the points that both have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Seam {
    pub submodels: [u32; 2],
    pub shared_points: usize,
    pub median_distance_m: f64,
}

/// Pixels are counted east and north from the frame's origin.
#[derive(Serialize, Deserialize)]
pub struct Painting {
    pub pixels: Rect,
    pub pixel_side: f64,
    /// How far a point bears on the ground's height.
    pub reach: f64,
    pub photos: Vec<(Record, Camera)>,
    pub patches: Vec<Patch>,
}

/// Red, green, blue and alpha, in rows from the north.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sheet {
    pub pixels: Rect,
    pub chunk: ChunkRef,
}

#[derive(Serialize, Deserialize)]
pub struct Mosaic {
    pub frame: Frame,
    pub pixel_side: f64,
    pub extent: Rect,
    /// Tables of [`Sheet`]s and [`Camera`]s.
    pub sheets: Table,
    pub cameras: Table,
}

/// Files of the result.
#[derive(Serialize, Deserialize)]
pub struct Written {
    pub packs: Vec<PackInfo>,
    /// Of the orthophoto its painted pixels, and of the cloud its points.
    pub count: u64,
    pub cameras_over_it: u64,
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
    TaskPayload = "a task of drone",
    Examined = "an examined photo",
    Located = "a photo's position",
    OdmOutputs = "the files of a run of ODM",
    Links = "the matches of photos",
    Reconstructed = "a submodel",
    Adjusted = "an adjusted submodel",
    Aligned = "the aligned submodels",
    Written = "files of a map",
    crate::model::Keypoints = "the features of a photo",
);

named!(Row, PAGE_NAME:
    ProjectFile = "a page of a project's files",
    crate::plan::OdmSubmodel = "a page of ODM's submodels",
    Tie = "a page of shared points",
    Tone = "a page of exposures",
    Sheet = "a page of an orthophoto's sheets",
    Shot = "a page of photos",
    Camera = "a page of cameras",
    Patch = "a page of a cloud's patches",
    crate::model::Point = "a patch of a cloud",
    Omission = "a page of omissions",
);
