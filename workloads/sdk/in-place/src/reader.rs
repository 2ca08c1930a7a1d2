//! Reads links, asking for the next few objects while the present one is being worked on.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use bytes::Bytes;
use mesh_protocols::DataError;
use mesh_protocols::pack::{Link, LinkReader, Object, Original, Store};

use crate::bucket::Reading;
use crate::{Bucket, S3Error, files};

const READS_AHEAD: usize = 6;
const MAX_BUCKETS: usize = 16;

#[derive(Default)]
pub struct Reader {
    forbidden: Option<PathBuf>,
    buckets: BTreeMap<(Option<Store>, String), Bucket>,
    upcoming: VecDeque<(Link, Option<Reading>)>,
    /// Readers of lines and headers come back to the same bytes.
    last: Option<(Link, Bytes)>,
}

impl From<S3Error> for DataError {
    fn from(error: S3Error) -> Self {
        match error {
            S3Error::Object(cause) => Self::Invalid(cause),
            S3Error::Store(cause) | S3Error::Denied(cause) => Self::Unavailable(cause),
        }
    }
}

impl Reader {
    /// It reads nothing in the node's data folder.
    pub fn beside(data_folder: Option<PathBuf>) -> Self {
        Self { forbidden: data_folder, ..Self::default() }
    }

    /// `None` unless there is something to ask S3 for.
    fn begin(&mut self, link: &Link) -> Result<Option<Reading>, S3Error> {
        let (Some(Object { bucket, name, etag, .. }), 1..) = (link.original.object(), link.len) else {
            return Ok(None);
        };
        let store = if let Original::ObjectAt(store, _) = &link.original { Some(store) } else { None };
        let place = (store.cloned(), bucket.clone());
        if !self.buckets.contains_key(&place) {
            if self.buckets.len() == MAX_BUCKETS {
                self.buckets.clear();
            }
            self.buckets.insert(place.clone(), Bucket::named(store, bucket)?);
        }
        Ok(Some(self.buckets[&place].begin_read(name, etag.clone(), link.range())))
    }

    fn fetch(&mut self, link: &Link) -> Result<Bytes, S3Error> {
        let position = self.upcoming.iter().position(|(upcoming, _)| upcoming == link);
        let begun = position.and_then(|position| self.upcoming.drain(..=position).next_back()?.1);
        let reading = begun.map_or_else(|| self.begin(link), |reading| Ok(Some(reading)))?;
        for index in 0..self.upcoming.len().min(READS_AHEAD) {
            if let (link, None) = &self.upcoming[index] {
                self.upcoming[index].1 = self.begin(&link.clone())?;
            }
        }
        reading.map_or(Ok(Bytes::new()), Reading::wait)
    }
}

impl LinkReader for Reader {
    fn read(&mut self, link: &Link) -> Result<Bytes, DataError> {
        let bytes = match (self.last.take(), &link.original) {
            (Some((last, bytes)), _) if last == *link => bytes,
            (_, Original::File { path, .. }) => files::read(path, link, self.forbidden.as_deref())?,
            (_, Original::Object(_) | Original::ObjectAt(..)) => self.fetch(link)?,
        };
        self.last = Some((link.clone(), bytes.clone()));
        Ok(bytes)
    }

    fn foresee(&mut self, links: Vec<Link>) {
        self.upcoming = links.into_iter().map(|link| (link, None)).collect();
    }
}
