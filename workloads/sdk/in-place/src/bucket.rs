//! Lists, reads and writes the objects of a bucket. Every call blocks.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mesh_protocols::pack::{Key, OUTAGE, Object, Original, Store};
use object_store::aws::AmazonS3;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::connect;

/// Hadoop's users write the second.
const SCHEMES: [&str; 2] = ["s3://", "s3a://"];
const CALLS_AT_ONCE: usize = 16;
const PARTS_AT_ONCE: usize = 3;
const MIN_PART_BYTES: u64 = 8 << 20;
/// S3 takes 10,000.
const MAX_PARTS: u64 = 9000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum S3Error {
    /// The fault of one object or name.
    #[error("{0}")]
    Object(String),
    /// The fault of the server, the bucket or the credentials.
    #[error("{0}")]
    Store(String),
    /// The credentials are sound, but do not allow this.
    #[error("{0}")]
    Denied(String),
}

/// A bucket, and an object or a folder in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    bucket: String,
    path: Path,
}

impl Location {
    /// `None` if the text is no S3 address.
    pub fn parse(text: &str) -> Option<Result<Self, S3Error>> {
        let (scheme, rest) = text.split_at_checked(text.find("://")? + 3)?;
        SCHEMES.iter().any(|known| scheme.eq_ignore_ascii_case(known)).then(|| {
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
            check_bucket(bucket)?;
            let path = Path::parse(path)
                .map_err(|error| S3Error::Object(format!("{text} cannot be used: {error}")))?;
            Ok(Self { bucket: bucket.into(), path })
        })
    }

    /// Its last part.
    pub fn name(&self) -> &str {
        self.path.filename().unwrap_or(&self.bucket)
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.path.prefix_matches(&self.path)
    }

    pub fn holds(&self, original: &Original) -> bool {
        original.object().is_some_and(|Object { bucket, name, .. }| {
            *bucket == self.bucket && Path::parse(name).is_ok_and(|path| path.prefix_matches(&self.path))
        })
    }
}

/// The name is not repeated, as it may be `KEY:SECRET@BUCKET`.
fn check_bucket(name: &str) -> Result<(), S3Error> {
    let is_sound = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_sound.then_some(()).ok_or_else(|| {
        S3Error::Store(
            "an S3 address is s3://BUCKET/PREFIX, with any credentials in the AWS_ variables".into(),
        )
    })
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "s3://{}/{}", self.bucket, self.path)
    }
}

#[derive(Clone)]
pub struct Bucket {
    location: Location,
    store: Arc<AmazonS3>,
    runtime: &'static Runtime,
    place: Store,
    /// Its objects were listed with credentials, and this program has none.
    lacks_keys: bool,
}

impl Bucket {
    pub fn open(location: Location) -> Result<Self, S3Error> {
        Self::at(connect::own_store().map_err(S3Error::Store)?, location)
    }

    fn at(place: Store, location: Location) -> Result<Self, S3Error> {
        let store = Arc::new(connect::client(&place, &location.bucket).map_err(S3Error::Store)?);
        let (runtime, lacks_keys) = (connect::runtime().map_err(S3Error::Store)?, !place.is_signed);
        Ok(Self { location, store, runtime, place, lacks_keys })
    }

    /// For reading what was listed there.
    pub(crate) fn named(listed: Option<&Store>, bucket: &str) -> Result<Self, S3Error> {
        check_bucket(bucket)?;
        let place = listed.map_or_else(connect::own_store, connect::as_seen_here).map_err(S3Error::Store)?;
        let mut bucket = Self::at(place, Location { bucket: bucket.into(), path: Path::default() })?;
        bucket.lacks_keys &= listed.is_none_or(|listed| listed.is_signed);
        Ok(bucket)
    }

    /// The objects below the location, by their paths there.
    pub fn list(&self) -> Result<Vec<(Key, Original)>, S3Error> {
        let listed = self.store.list(Some(&self.location.path)).map_ok(|object| self.unless_folder(object));
        let listed =
            listed.try_buffered(CALLS_AT_ONCE).try_filter_map(async |object| Ok(object)).try_collect();
        let objects: Vec<ObjectMeta> =
            self.runtime.block_on(listed).map_err(|error| self.store_error(&error))?;
        let prefix_len = self.location.path.as_ref().len();
        let keyed = objects.into_iter().filter_map(|object| {
            let key = object.location.as_ref().get(prefix_len..)?.trim_start_matches('/').into();
            Some((key, self.original(object)))
        });
        Ok(keyed.collect())
    }

    /// The object at the location itself.
    pub fn object(&self) -> Result<Option<Original>, S3Error> {
        if self.location.path.is_root() {
            return Ok(None);
        }
        match self.runtime.block_on(self.store.head(&self.location.path)) {
            Ok(object) => Ok(Some(self.original(object))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.store_error(&error)),
        }
    }

    /// As [`Self::list`], but a key that may write need not be allowed to list, and then sees nothing.
    pub fn list_if_allowed(&self) -> Result<Vec<(Key, Original)>, S3Error> {
        match self.list() {
            Err(S3Error::Denied(_)) if self.place.is_signed => Ok(Vec::new()),
            listed => listed,
        }
    }

    pub fn read(&self, object: &Object) -> Result<Bytes, S3Error> {
        self.begin_read(&object.name, object.etag.clone(), 0..object.size).wait()
    }

    pub fn remove(&self, key: &Key) -> Result<(), S3Error> {
        self.runtime
            .block_on(self.store.delete(&self.path_of(key)?))
            .map_err(|error| self.store_error(&error))
    }

    pub fn copy(&self, from: &Key, to: &Key) -> Result<(), S3Error> {
        let (from, to) = (self.path_of(from)?, self.path_of(to)?);
        self.runtime.block_on(self.store.copy(&from, &to)).map_err(|error| self.store_error(&error))
    }

    fn path_of(&self, key: &Key) -> Result<Path, S3Error> {
        let name =
            str::from_utf8(key.as_bytes()).ok().filter(|name| name.split('/').all(|part| !part.is_empty()));
        let path = name.and_then(|name| Path::parse(format!("{}/{name}", self.location.path)).ok());
        path.ok_or_else(|| S3Error::Object("its key cannot name an object".into()))
    }

    /// The object appears only when whole. `next` gives its bytes, and then `None`.
    pub fn write<E: From<S3Error>>(
        &self,
        key: &Key,
        size: u64,
        mut next: impl FnMut() -> Result<Option<Bytes>, E>,
    ) -> Result<(), E> {
        let path = self.path_of(key)?;
        let part_bytes = MIN_PART_BYTES.max(size / MAX_PARTS) as usize;
        let mut writer = BufWriter::with_capacity(self.store.clone(), path, part_bytes)
            .with_max_concurrency(PARTS_AT_ONCE);
        let mut copy = || {
            while let Some(bytes) = next()? {
                self.runtime.block_on(writer.put(bytes)).map_err(|error| self.store_error(&error))?;
            }
            Ok(())
        };
        if let Err(error) = copy() {
            // Or its parts would be paid for.
            drop(self.runtime.block_on(writer.abort()));
            return Err(error);
        }
        self.runtime.block_on(writer.shutdown()).map_err(|error| match error.downcast() {
            Ok(error) => self.store_error(&error).into(),
            Err(error) => {
                S3Error::Store(format!("cannot write to {}: {}", self.location, error.kind())).into()
            }
        })
    }

    pub(crate) fn begin_read(&self, name: &str, etag: Option<String>, range: Range<u64>) -> Reading {
        let (bucket, name) = (self.clone(), name.to_owned());
        let task = self.runtime.spawn(async move {
            let options =
                GetOptions { if_match: etag, range: Some(range.clone().into()), ..GetOptions::default() };
            let read = async { bucket.store.get_opts(&Path::parse(&name)?, options).await?.bytes().await };
            let changed = |how| {
                S3Error::Object(format!(
                    "s3://{}/{name} {how} since the job was submitted",
                    bucket.location.bucket
                ))
            };
            match read.await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
                Ok(_) | Err(Error::Precondition { .. }) => Err(changed("has changed")),
                Err(error @ Error::NotFound { .. }) if connect::cause(&error) != "NoSuchBucket" => {
                    Err(changed("has been removed"))
                }
                Err(error) if connect::cause(&error) == "InvalidObjectState" => {
                    Err(S3Error::Object("the object is archived: restore it first".into()))
                }
                Err(error) => Err(match bucket.store_error(&error) {
                    S3Error::Denied(_) if !bucket.lacks_keys => S3Error::Object(format!(
                        "s3://{}/{name} may not be read (AccessDenied): allow s3:GetObject on it",
                        bucket.location.bucket
                    )),
                    other => other,
                }),
            }
        });
        Reading { task, runtime: self.runtime }
    }

    /// Consoles mark a folder with an empty object whose name ends in a slash, which the library's listing drops.
    async fn unless_folder(&self, object: ObjectMeta) -> Result<Option<ObjectMeta>, Error> {
        if object.size > 0 {
            return Ok(Some(object));
        } else if object.location == self.location.path {
            return Ok(None);
        }
        let has_more = self.store.list(Some(&object.location)).next().await.transpose()?.is_some();
        Ok((!has_more).then_some(object))
    }

    fn original(&self, ObjectMeta { location, size, e_tag, .. }: ObjectMeta) -> Original {
        let object =
            Object { bucket: self.location.bucket.clone(), name: location.into(), size, etag: e_tag };
        Original::ObjectAt(self.place.clone(), object)
    }

    fn store_error(&self, error: &Error) -> S3Error {
        let (location, cause) = (&self.location, connect::cause(error));
        let advice = match error {
            Error::InvalidPath { source } => return S3Error::Object(format!("{source}: rename the object")),
            _ if connect::is_outage(error) => {
                return S3Error::Store(format!(
                    "{location} {OUTAGE} ({cause}): check the store, and AWS_ENDPOINT_URL"
                ));
            }
            _ if self.place.is_signed => "check the bucket, and the AWS_ variables",
            _ => "set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and AWS_REGION or AWS_ENDPOINT_URL",
        };
        let text = format!("cannot use {location} ({cause}): {advice}, for both meshctl and meshd");
        if cause == "AccessDenied" { S3Error::Denied(text) } else { S3Error::Store(text) }
    }
}

/// Dropping it ends the request.
pub(crate) struct Reading {
    task: JoinHandle<Result<Bytes, S3Error>>,
    runtime: &'static Runtime,
}

impl Reading {
    pub fn wait(mut self) -> Result<Bytes, S3Error> {
        self.runtime
            .block_on(&mut self.task)
            .map_err(|_| S3Error::Store("the S3 client has failed".into()))?
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_users_type_them() {
        for text in ["s3://photos/2024/may", "S3://photos/2024/may/", "s3a://photos/2024/may"] {
            assert_eq!(Location::parse(text).unwrap().unwrap().to_string(), "s3://photos/2024/may");
        }
        assert_eq!(Location::parse("s3://photos").unwrap().unwrap().name(), "photos");
        assert!(["photos/s3", "gs://photos", "é://"].iter().all(|text| Location::parse(text).is_none()));
        for text in
            ["s3://", "s3://key:hunter2@photos/a", "s3://photos/a//b", "s3://photos/../a", "s3://../a"]
        {
            assert!(!Location::parse(text).unwrap().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
