//! Photos, cameras and points. Places are in metres east, north and up from the frame's origin.

use bytes::Bytes;
use mesh_idw::Rect;
use mesh_protocols::ChunkRef;
use mesh_protocols::pack::{Key, Record};
use nalgebra::{Isometry3, Point3, Vector3};
use serde::{Deserialize, Serialize};

use crate::geometry::median;
use crate::georeference::Georeference;
use crate::lens::Lens;
use crate::payload::{Placing, View};

pub const COORDS_FILE: &str = "odm_georeferencing/coords.txt";
/// Ground that is seen more obliquely than this, as the tangent of the angle, is not painted.
const MAX_SLANT: f64 = 1.5;
const MIN_CAMERA_POINTS: u32 = 15;
/// A footprint is traced at this many steps along each edge.
const EDGE_STEPS: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub epsg: u32,
    /// In the CRS's unit, which is this many metres.
    pub origin: [f64; 2],
    pub unit: f64,
    /// What the projection makes of a metre on the ground. Heights are stretched alike until they are written.
    pub scale: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Photo {
    pub spot: Spot,
    pub view: View,
}

/// Where a photo says that it was taken.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spot {
    pub record: Record,
    /// Longitude and latitude.
    pub place: Option<[f64; 2]>,
    pub altitude: Option<f64>,
    /// Its standard errors across and up, in metres.
    pub accuracy: Option<[f64; 2]>,
}

/// Each feature's place in the photo, and its colour.
#[derive(Serialize, Deserialize)]
pub struct Keypoints(pub Vec<([f32; 2], [u8; 3])>);

/// A photo that is to be mapped.
#[derive(Clone, Serialize, Deserialize)]
pub struct Shot {
    pub record: Record,
    pub view: View,
    pub gps: Point3<f64>,
    pub accuracy: Option<[f64; 2]>,
    /// The submodel that has it before any overlap.
    pub home: u32,
}

/// A photo or a submodel that is left out, and why.
#[derive(Clone, Serialize, Deserialize)]
pub struct Omission(pub Key, pub String);

#[derive(Clone, Serialize, Deserialize)]
pub struct Camera {
    pub photo: u32,
    pub submodel: u32,
    pub lens: Lens,
    /// From the camera's own axes: right, down and ahead.
    pub pose: Isometry3<f64>,
    /// The median height of the points that it sees, their number, and their mean error in pixels.
    pub ground: f64,
    pub points: u32,
    pub error: f64,
    /// What its colours are multiplied by.
    pub gains: [f64; 3],
}

/// A sparse point of one part.
#[derive(Serialize, Deserialize)]
pub struct Track {
    pub position: Point3<f64>,
    pub sightings: Vec<Sighting>,
}

#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub photo: u32,
    pub feature: u32,
    pub pixel: [f32; 2],
    pub colour: [u8; 3],
}

/// A sparse point of the adjusted survey.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point(pub [f32; 3]);

/// [`Point`]s that lie near each other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Patch {
    pub chunk: ChunkRef,
    /// The south-west and the north-east one.
    pub corners: [[f64; 2]; 2],
}

#[derive(Serialize, Deserialize)]
pub struct CloudPoint {
    pub position: [f32; 3],
    pub colour: [u8; 3],
    pub is_ground: bool,
}

/// Of one tile.
#[derive(Serialize, Deserialize)]
pub struct Mesh {
    /// Each with its place in the texture, as shares of that from its top left corner.
    pub vertices: Vec<([f32; 3], [f32; 2])>,
    pub triangles: Vec<[u32; 3]>,
    /// A JPEG.
    pub texture: Bytes,
}

impl Frame {
    /// In the CRS.
    pub fn place(&self, place: Point3<f64>) -> [f64; 3] {
        let [x, y, z] = self.in_units(place.into());
        [x + self.origin[0], y + self.origin[1], z]
    }

    /// From the origin.
    pub fn in_units(&self, [x, y, z]: [f64; 3]) -> [f64; 3] {
        [x, y, z / self.scale].map(|at| at / self.unit)
    }

    /// The inverse of [`Self::place`], on the map.
    pub fn offset(&self, place: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (place[axis] - self.origin[axis]) * self.unit)
    }

    /// ODM's `coords.txt`, which says where the origin of its models is.
    pub fn coords(&self) -> String {
        let system = match (self.epsg / 100, self.epsg % 100) {
            (326, zone @ 1..=60) => format!("WGS84 UTM {zone}N"),
            (327, zone @ 1..=60) => format!("WGS84 UTM {zone}S"),
            _ => format!("EPSG:{}", self.epsg),
        };
        format!("{system}\n{} {}\n", self.origin[0], self.origin[1])
    }
}

impl Camera {
    pub fn centre(&self) -> Point3<f64> {
        self.pose.translation.vector.into()
    }

    pub fn height(&self) -> f64 {
        self.centre().z - self.ground
    }

    pub fn ground_pixel(&self) -> f64 {
        self.height() / self.lens.focal_length()
    }

    pub fn is_sound(&self) -> bool {
        self.points >= MIN_CAMERA_POINTS && self.height() > 0.0
    }

    pub fn project(&self, place: Point3<f64>) -> Option<[f64; 2]> {
        self.lens.project(self.pose.inverse_transform_point(&place))
    }

    /// How well it sees each place: 1 straight below and in the photo's middle, and 0 from its edge on.
    pub fn qualities(&self, places: &[Point3<f64>]) -> impl Iterator<Item = f64> {
        let (turn, halves) = (
            self.pose.rotation.inverse().to_rotation_matrix(),
            self.lens.size.map(|side| 2.0 / f64::from(side)),
        );
        places.iter().map(move |place| {
            let way = place - self.centre();
            let Some(at) = self.lens.project((turn * way).into()) else { return 0.0 };
            let inside = |axis: usize| (1.0 - (at[axis] * halves[axis] - 1.0).powi(4)).max(0.0);
            let steepness =
                (1.0 - way.xy().norm() / (MAX_SLANT * (-way.z).min(self.height()).max(0.0))).max(0.0);
            inside(0) * inside(1) * steepness * steepness
        })
    }

    pub fn quality(&self, place: Point3<f64>) -> f64 {
        self.qualities(&[place]).sum()
    }

    /// The squares of this side that it shows of the level of its ground.
    pub fn footprint(&self, side: f64) -> Rect {
        let shares = (0..=EDGE_STEPS).map(|step| f32::from(step) / f32::from(EDGE_STEPS));
        let edge = shares.flat_map(|share| [[share, 0.0], [share, 1.0], [0.0, share], [1.0, share]]);
        let square = |shares: [f32; 2]| {
            let way =
                self.pose * self.lens.ray([0, 1].map(|axis| shares[axis] * self.lens.size[axis] as f32));
            let place =
                self.centre().xy() + way.xy() * self.height() / (-way.z).max(way.xy().norm() / MAX_SLANT);
            [place.x, place.y].map(|at| (at / side).floor().clamp(-1e8, 1e8) as i32).into()
        };
        Rect::around(edge.map(square))
    }

    pub fn move_by(&mut self, placing: &Placing) {
        let (centre, below) = (self.centre(), self.centre() - Vector3::z() * self.height());
        self.pose =
            Isometry3::from_parts((placing * centre).into(), placing.isometry.rotation * self.pose.rotation);
        self.ground = (placing * below).z;
    }
}

/// How the cameras would be placed by their GPS, if that fits them.
pub fn georeference(cameras: &[Camera], shots: &[Shot]) -> Option<Georeference> {
    let fixes =
        cameras.iter().filter_map(|camera| Some((camera.pose, shots.get(camera.photo as usize)?.gps)));
    let height = median(cameras.iter().map(Camera::height))?;
    Georeference::of(&Vec::from_iter(fixes)).filter(|found| found.is_sound(height))
}
