//! COLMAP's SQLite file. Images and cameras are numbered from 1 there, and from 0 here.

use mesh_protocols::chunk::read_value;
use mesh_workload::{Host, TaskError, node_fault};
use rusqlite::{Connection, OptionalExtension, params};

use super::Colmap;
use crate::lens::Lens;
use crate::model::Keypoints;
use crate::payload::{Link, View};

pub const FILE: &str = "db";
const OPENCV_MODEL: i64 = 4;
const MAX_IMAGES: i64 = i32::MAX as i64;
const MATCH_BYTES: usize = 8;

/// Their places, and their descriptors end to end.
type Features = (Vec<[f32; 2]>, Vec<u8>);

pub struct Database(Connection);

fn fault(error: rusqlite::Error) -> TaskError {
    node_fault("use COLMAP's database")(error)
}

fn pair_id([one, other]: [u32; 2]) -> i64 {
    (i64::from(one) + 1) * MAX_IMAGES + i64::from(other) + 1
}

/// In the order of their cameras' numbers.
pub fn distinct_lenses<'a>(views: impl IntoIterator<Item = &'a View>) -> Vec<&'a Lens> {
    let mut lenses = Vec::from_iter(views.into_iter().map(|view| &view.lens));
    lenses.sort_by_key(|lens| &lens.name);
    lenses.dedup_by_key(|lens| &lens.name);
    lenses
}

impl Database {
    pub fn open(colmap: &Colmap) -> Result<Self, TaskError> {
        let connection = Connection::open(colmap.path(FILE)).map_err(fault)?;
        connection.execute_batch("PRAGMA synchronous = OFF").map_err(fault)?;
        Ok(Self(connection))
    }

    /// With the views' cameras and keypoints.
    pub fn create(colmap: &Colmap, views: &[View], host: &mut dyn Host) -> Result<Self, TaskError> {
        colmap.run(&format!("database_creator --database_path {FILE}"), host)?;
        let (database, lenses) = (Self::open(colmap)?, distinct_lenses(views));
        for (id, Lens { size, terms, has_focal_length, .. }) in (1..).zip(&lenses) {
            let row =
                params![id, OPENCV_MODEL, size[0], size[1], bytemuck::bytes_of(terms), has_focal_length];
            database.run("INSERT INTO cameras (camera_id, model, width, height, params, prior_focal_length) VALUES (?, ?, ?, ?, ?, ?)", row)?;
        }
        for (id, view) in (1_u32..).zip(views) {
            let camera = 1 + lenses.partition_point(|lens| lens.name < view.lens.name) as i64;
            database.run(
                "INSERT INTO images (image_id, name, camera_id) VALUES (?, ?, ?)",
                params![id, (id - 1).to_string(), camera],
            )?;
            let places = Vec::from_iter(
                read_value::<Keypoints>(host, view.keypoints.id)?.0.into_iter().map(|(place, _)| place),
            );
            let row = params![id, places.len() as i64, bytemuck::cast_slice::<_, u8>(&places)];
            database.run("INSERT INTO keypoints (image_id, rows, cols, data) VALUES (?, ?, 2, ?)", row)?;
        }
        Ok(database)
    }

    /// The places and the descriptors of the one image's features, if COLMAP could read it.
    pub fn features(&self) -> Result<Option<Features>, TaskError> {
        let query = "SELECT keypoints.cols, keypoints.data, descriptors.data FROM keypoints, descriptors";
        let read = |row: &rusqlite::Row<'_>| {
            let [places, descriptors] = [1, 2].map(|column| row.get::<_, Option<Vec<u8>>>(column));
            let numbers: Vec<f32> = bytemuck::pod_collect_to_vec(&places?.unwrap_or_default());
            let places =
                numbers.chunks_exact(row.get::<_, u16>(0)?.max(2).into()).map(|row| [row[0], row[1]]);
            Ok((places.collect(), descriptors?.unwrap_or_default()))
        };
        self.0.query_row(query, [], read).optional().map_err(fault)
    }

    pub fn add_matches(&self, pair: [u32; 2], matches: &[[u32; 2]]) -> Result<(), TaskError> {
        let row = params![pair_id(pair), matches.len() as i64, bytemuck::cast_slice::<_, u8>(matches)];
        self.run("INSERT INTO matches (pair_id, rows, cols, data) VALUES (?, ?, 2, ?)", row)
    }

    pub fn link(&self, pair: [u32; 2]) -> Result<Option<Link>, TaskError> {
        let query = "SELECT data, config, F, E, H, qvec, tvec FROM two_view_geometries WHERE pair_id = ? AND rows > 0";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Link {
                matches: row.get(0)?,
                kind: row.get(1)?,
                matrices: [row.get(2)?, row.get(3)?, row.get(4)?, row.get(5)?, row.get(6)?],
            })
        };
        self.0.query_row(query, [pair_id(pair)], read).optional().map_err(fault)
    }

    pub fn add_link(&self, pair: [u32; 2], link: &Link) -> Result<(), TaskError> {
        let (Link { matches, kind, matrices: [fundamental, essential, homography, turn, shift] }, id) =
            (link, pair_id(pair));
        let row = params![
            id,
            (matches.len() / MATCH_BYTES) as i64,
            matches,
            kind,
            fundamental,
            essential,
            homography,
            turn,
            shift
        ];
        let columns = "pair_id, rows, cols, data, config, F, E, H, qvec, tvec";
        self.run(
            &format!("INSERT INTO two_view_geometries ({columns}) VALUES (?, ?, 2, ?, ?, ?, ?, ?, ?, ?)"),
            row,
        )
    }

    fn run(&self, statement: &str, row: &[&dyn rusqlite::ToSql]) -> Result<(), TaskError> {
        self.0.execute(statement, row).map(drop).map_err(fault)
    }
}
