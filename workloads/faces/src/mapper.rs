//! A map task: decodes a batch of records, finds the faces and writes its part of the result.

use mesh_faces_front::Params;
use mesh_haar::Size;
use mesh_protocols::Blob;
use mesh_protocols::job::Task;
use mesh_protocols::pack::{Key, MAX_KEY_BYTES, Record, Span};
use mesh_workload::records::{self, BatchRecord, Fragment};
use mesh_workload::{Host, Mapper, TaskError};
use serde::Serialize;

use crate::codec::{Failure, Photo, node_error};
use crate::face::Face;
use crate::finder::FaceFinder;
use crate::voc;

/// An uncompressed colour image at the pixel limit fits.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const FACES_FILE: &str = "faces.jsonl";
const ANNOTATED_FOLDER: &str = "annotated/";
const BLURRED_FOLDER: &str = "blurred/";
/// Photos wait for their boxes to be drawn until they add up to this.
const MAX_HELD_PIXELS: u64 = 8_000_000;

#[derive(Serialize)]
struct Line<'a> {
    key: &'a Key,
    width: u32,
    height: u32,
    faces: Vec<Face>,
}

/// An image that the finder has yet to answer for.
struct Waiting {
    position: u32,
    key: Key,
    size: Size,
    /// Kept only to be annotated or blurred.
    photo: Option<Photo>,
}

pub struct FacesMapper {
    params: Params,
    finder: Box<dyn FaceFinder>,
}

impl Mapper for FacesMapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let mut fragment = Fragment::default();
        fragment.append(FACES_FILE.into(), &[]);
        fragment.tally("images", 0);
        fragment.tally("faces", 0);
        let (mut waiting, batch) = (Vec::new(), records::batch(task)?);
        Span::foresee(batch.iter().flat_map(BatchRecord::spans), host)?;
        for (position, record) in (0..).zip(batch) {
            match record {
                BatchRecord::TooLarge { key, size } => {
                    let limit = MAX_FILE_BYTES >> 30;
                    fragment.fail(&key, &format!("the file has {size} bytes, over the limit of {limit} GiB"));
                }
                BatchRecord::Readable(record) => match self.submit(position, &record, host) {
                    Ok(image) => waiting.push(image),
                    Err(Failure::Record(cause)) => fragment.fail(&record.key, &cause),
                    Err(Failure::Task(error)) => return Err(error),
                },
            }
            if held_pixels(&waiting) >= MAX_HELD_PIXELS {
                self.write_results(std::mem::take(&mut waiting), &mut fragment, host)?;
            }
        }
        self.write_results(waiting, &mut fragment, host)?;
        Ok(fragment.store(host)?)
    }
}

impl FacesMapper {
    pub fn new(params: Params, finder: Box<dyn FaceFinder>) -> Self {
        Self { params, finder }
    }

    fn submit(&mut self, position: u32, record: &Record, host: &mut dyn Host) -> Result<Waiting, Failure> {
        host.enter_record(position).map_err(Failure::Record)?;
        #[cfg(debug_assertions)]
        misbehave_if_asked(&record.key);
        if record.key.as_bytes().len() + ANNOTATED_FOLDER.len() > MAX_KEY_BYTES {
            return Err(Failure::Record("the key is too long to name a file of the result".into()));
        }
        let photo = Photo::decode(&record.read(host).map_err(|error| Failure::Task(error.into()))?)?;
        self.finder.submit(&photo).map_err(Failure::Task)?;
        let (size, is_drawn) = (photo.size(), self.params.annotate || self.params.blur);
        Ok(Waiting { position, key: record.key.clone(), size, photo: is_drawn.then_some(photo) })
    }

    /// Blurring comes first, so that the result holds no clear face.
    fn write_pictures(
        &self,
        mut photo: Photo,
        key: &Key,
        faces: &[Face],
        fragment: &mut Fragment,
    ) -> opencv::Result<()> {
        if self.params.blur {
            photo.blur(faces)?;
            fragment.append(key.wrapped(BLURRED_FOLDER, ""), photo.encode(key.as_bytes())?.as_slice());
        }
        if self.params.annotate {
            photo.draw_boxes(faces)?;
            fragment.append(key.wrapped(ANNOTATED_FOLDER, ""), photo.encode(key.as_bytes())?.as_slice());
        }
        Ok(())
    }

    fn write_results(
        &mut self,
        waiting: Vec<Waiting>,
        fragment: &mut Fragment,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        host.leave_records();
        for (Waiting { position, key, size, photo }, faces) in waiting.into_iter().zip(self.finder.collect()?)
        {
            if let Some(photo) = photo {
                host.enter_record(position).map_err(TaskError::Node)?;
                self.write_pictures(photo, &key, &faces, fragment).map_err(node_error)?;
                host.leave_records();
            }
            if self.params.xml {
                fragment.append(key.wrapped("xml/", ".xml"), voc::document(&key, size, &faces).as_bytes());
            }
            fragment.tally("images", 1);
            fragment.tally("faces", faces.len() as u64);
            fragment
                .append_line(FACES_FILE, &Line { key: &key, width: size.width, height: size.height, faces });
        }
        Ok(())
    }
}

fn held_pixels(waiting: &[Waiting]) -> u64 {
    let held = waiting.iter().filter(|image| image.photo.is_some());
    held.map(|image| u64::from(image.size.width) * u64::from(image.size.height)).sum()
}

/// Lets the mesh's tests meet a decoder that really crashes, hangs or leaks.
#[cfg(debug_assertions)]
fn misbehave_if_asked(key: &Key) {
    let is_asked =
        |variable| std::env::var_os(variable).is_some_and(|name| name.as_encoded_bytes() == key.as_bytes());
    if is_asked("MESH_TEST_CRASH_ON") {
        std::process::abort();
    }
    let leaked = is_asked("MESH_TEST_LEAK_ON").then(|| std::hint::black_box(vec![1u8; 600 << 20]));
    while leaked.is_some() || is_asked("MESH_TEST_HANG_ON") {
        std::thread::park();
    }
}
