//! Photos, cameras and points. Places are in metres east, north and up from the frame's origin.

use mesh_protocols::chunk::read_value;
use mesh_protocols::pack::{Key, Record};
use mesh_protocols::{ChunkRef, DataError};
use mesh_workload::Host;
use nalgebra::{Isometry3, Point3, Vector3};
use serde::{Deserialize, Serialize};

use crate::geometry::median;
use crate::georeference::Georeference;
use crate::lens::Lens;
use crate::payload::{Placing, View};

/// Ground that is seen more obliquely than this, as the tangent of the angle, is not painted.
pub const MAX_SLANT: f64 = 1.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// A UTM zone.
    pub epsg: u32,
    pub origin: [f64; 2],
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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub position: [f32; 3],
    pub colour: [u8; 3],
    /// The first photo that sees it. Of the parts that have a point, only that which places this photo keeps it.
    pub anchor: u32,
}

/// Points of one part that lie near each other.
#[derive(Clone, Serialize, Deserialize)]
pub struct Patch {
    pub chunk: ChunkRef,
    pub points: u32,
    /// The points are counted from the middle of this ball.
    pub placing: Placing,
    pub radius: f64,
    /// The anchors of the points to keep, in order.
    pub anchors: Vec<u32>,
    /// Dense points make the cloud where there are any. The orthophoto always lies on the sparse ones.
    pub is_dense: bool,
}

impl Camera {
    pub fn centre(&self) -> Point3<f64> {
        self.pose.translation.vector.into()
    }

    pub fn height(&self) -> f64 {
        self.centre().z - self.ground
    }

    /// From under it to the furthest ground that it paints.
    pub fn reach(&self) -> f64 {
        let tilt = (self.pose * Vector3::z()).angle(&-Vector3::z());
        self.height().max(0.0) * (tilt + self.lens.corner_slant().atan()).min(MAX_SLANT.atan()).tan()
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

impl Patch {
    pub fn middle(&self) -> Point3<f64> {
        self.placing * Point3::origin()
    }

    pub fn read(
        &self,
        host: &mut dyn Host,
    ) -> Result<impl Iterator<Item = (Point3<f64>, [u8; 3])> + use<'_>, DataError> {
        let points = read_value::<Vec<Point>>(host, self.chunk.id)?.into_iter();
        let kept = points.filter(|point| self.anchors.binary_search(&point.anchor).is_ok());
        Ok(kept.map(|point| (self.placing * Point3::from(point.position).cast(), point.colour)))
    }
}
