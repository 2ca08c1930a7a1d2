//! A face, as `faces.jsonl` lists it.

use mesh_haar::Detection;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Face {
    pub x: u32,
    pub y: u32,
    pub w: u32,
    pub h: u32,
    pub score: Score,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landmarks: Option<Landmarks>,
    /// From 1, in a file that has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub enum Score {
    Neighbors(u32),
    Confidence(f64),
}

/// Right and left are the person's own. A point may lie outside the image.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Landmarks {
    pub right_eye: [i32; 2],
    pub left_eye: [i32; 2],
    pub nose: [i32; 2],
    pub mouth_right: [i32; 2],
    pub mouth_left: [i32; 2],
}

impl From<Detection> for Face {
    fn from(Detection { x, y, w, h, neighbors }: Detection) -> Self {
        Self { x, y, w, h, score: Score::Neighbors(neighbors), landmarks: None, page: None }
    }
}
