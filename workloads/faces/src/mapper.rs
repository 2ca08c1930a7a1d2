//! A map task: decodes a batch of records, finds the faces and writes its part of the result.

use mesh_faces_cli::Params;
use mesh_haar::Size;
use mesh_image_header::{BadImage, MAX_PAGES, Pages, is_animated_png};
use mesh_protocols::Blob;
use mesh_protocols::job::Task;
use mesh_protocols::pack::{Key, MAX_KEY_BYTES, Record, Span};
use mesh_workload::records::{self, BatchRecord, Fragment};
use mesh_workload::{Host, Mapper, TaskError};
use serde::Serialize;

use crate::codec::{Failure, Photo, node_error};
use crate::companions::reason_to_skip;
use crate::face::Face;
use crate::finder::FaceFinder;
use crate::paged::PagedFile;
use crate::voc;

/// An uncompressed colour image at the pixel limit fits.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
const FACES_FILE: &str = "faces.jsonl";
pub const SKIPPED_TALLY: &str = "skipped files";
const SKIPPED_FILE: &str = "skipped.jsonl";
/// Photos wait for their boxes to be drawn until they add up to this.
const MAX_HELD_PIXELS: u64 = 8_000_000;

#[derive(Serialize)]
struct Line<'a> {
    key: &'a Key,
    /// Of the first page.
    width: u32,
    height: u32,
    faces: Vec<Face>,
    /// The width and height of each, if there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pages: Vec<[u32; 2]>,
}

#[derive(Serialize)]
struct Skipped<'a> {
    key: &'a Key,
    reason: &'a str,
}

/// A copy of an image that the result can hold.
#[derive(Clone, Copy)]
enum Picture {
    Blurred,
    Annotated,
}

impl Picture {
    fn name(self, key: &Key) -> Key {
        key.wrapped(["blurred/", "annotated/"][self as usize], "")
    }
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
    waiting: Vec<Waiting>,
    fragment: Fragment,
}

impl Mapper for FacesMapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.fragment.append(FACES_FILE.into(), &[]);
        self.fragment.tally("images", 0);
        self.fragment.tally("faces", 0);
        let batch = records::batch(task)?;
        let searched = batch.iter().filter(|record| self.reason_to_skip(record.key()).is_none());
        Span::foresee(searched.flat_map(BatchRecord::spans), host)?;
        for (position, record) in (0..).zip(&batch) {
            match self.take(position, record, host) {
                Ok(()) => {}
                Err(Failure::Record(cause)) => self.fragment.fail(record.key(), &cause),
                Err(Failure::Task(error)) => return Err(error),
            }
            if held_pixels(&self.waiting) >= MAX_HELD_PIXELS {
                self.finish_waiting(host)?;
            }
        }
        self.finish_waiting(host)?;
        Ok(std::mem::take(&mut self.fragment).store(host)?)
    }
}

impl FacesMapper {
    pub fn new(params: Params, finder: Box<dyn FaceFinder>) -> Self {
        Self { params, finder, waiting: Vec::new(), fragment: Fragment::default() }
    }

    fn reason_to_skip(&self, key: &Key) -> Option<&'static str> {
        self.params.skips_companions.then(|| reason_to_skip(self.params.named.rest_of(key))).flatten()
    }

    /// Blurring comes first, so that the result holds no clear face.
    fn pictures(&self) -> impl Iterator<Item = Picture> + use<> {
        let wanted = [(self.params.blur, Picture::Blurred), (self.params.annotate, Picture::Annotated)];
        wanted.into_iter().filter_map(|(is_wanted, picture)| is_wanted.then_some(picture))
    }

    fn take(&mut self, position: u32, record: &BatchRecord, host: &mut dyn Host) -> Result<(), Failure> {
        let key = record.key();
        if let Some(reason) = self.reason_to_skip(key) {
            self.fragment.append_line(SKIPPED_FILE, &Skipped { key, reason });
            self.fragment.tally(SKIPPED_TALLY, 1);
            return Ok(());
        }
        let mut file = match record {
            BatchRecord::Readable(record) => read(position, record, host)?,
            BatchRecord::TooLarge { size, .. } => {
                let limit = MAX_FILE_BYTES >> 30;
                return Err(Failure::Record(format!(
                    "the file has {size} bytes, over the limit of {limit} GiB"
                )));
            }
        };
        if self.params.all_pages {
            if is_animated_png(&file) {
                return Err(BadImage::Animated.into());
            } else if let Some(pages) = Pages::find(&mut file)? {
                check_length(&voc_name(key, MAX_PAGES))?;
                self.finish_waiting(host)?;
                host.enter_record(position).map_err(Failure::Record)?;
                return self.search_pages(key, pages, host);
            }
        }
        let photo = Photo::decode(&mut file, self.params.all_orientations)?;
        self.finder.submit(&photo)?;
        let (size, photo) = (photo.size(), self.pictures().next().map(|_| photo));
        self.waiting.push(Waiting { position, key: key.clone(), size, photo });
        Ok(())
    }

    /// Holds one page at a time. If any fails, nothing of the file is written.
    fn search_pages(&mut self, key: &Key, pages: Pages<'_>, host: &mut dyn Host) -> Result<(), Failure> {
        let mut files = Vec::from_iter(self.pictures().map(|_| PagedFile::default()));
        let mut writers = files.iter_mut().map(PagedFile::writer).collect::<Result<Vec<_>, _>>()?;
        let (count, mut found) = (pages.count(), Vec::new());
        let searched = pages.each(|file| {
            let mut page = Photo::decode(file, self.params.all_orientations)?;
            self.finder.submit(&page)?;
            let faces = self.finder.collect()?.concat();
            for (picture, writer) in self.pictures().zip(&mut writers) {
                draw(&mut page, picture, &faces)?;
                writer.add(&page)?;
            }
            found.push((page.size(), faces));
            host.show_progress();
            Ok(())
        });
        searched.map_err(|failure| match failure {
            Failure::Record(cause) => {
                Failure::Record(format!("page {} of {count}: {cause}", found.len() + 1))
            }
            other => other,
        })?;
        for (picture, file) in self.pictures().zip(files) {
            self.fragment.append(picture.name(key), file.bytes());
        }
        self.list(key, found);
        Ok(())
    }

    fn finish_waiting(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        host.leave_records();
        let answered = std::mem::take(&mut self.waiting).into_iter().zip(self.finder.collect()?);
        for (Waiting { position, key, size, photo }, faces) in answered {
            if let Some(mut photo) = photo {
                host.enter_record(position).map_err(TaskError::Node)?;
                for picture in self.pictures() {
                    let file = draw(&mut photo, picture, &faces).and_then(|()| photo.encode(key.as_bytes()));
                    self.fragment.append(picture.name(&key), file.map_err(node_error)?.as_slice());
                }
                host.leave_records();
            }
            self.list(&key, vec![(size, faces)]);
        }
        Ok(())
    }

    /// Takes the size and the faces of each page of a file.
    fn list(&mut self, key: &Key, pages: Vec<(Size, Vec<Face>)>) {
        let (Size { width, height }, has_several) = (pages[0].0, pages.len() > 1);
        let mut line = Line { key, width, height, faces: Vec::new(), pages: Vec::new() };
        for (number, (size, faces)) in (1..).zip(pages) {
            if self.params.xml {
                self.fragment.append(voc_name(key, number), voc::document(key, size, &faces).as_bytes());
            }
            line.faces
                .extend(faces.into_iter().map(|face| Face { page: has_several.then_some(number), ..face }));
            line.pages.extend(has_several.then_some([size.width, size.height]));
        }
        self.fragment.tally("images", 1);
        self.fragment.tally("faces", line.faces.len() as u64);
        self.fragment.append_line(FACES_FILE, &line);
    }
}

fn read(position: u32, record: &Record, host: &mut dyn Host) -> Result<Vec<u8>, Failure> {
    host.enter_record(position).map_err(Failure::Record)?;
    #[cfg(debug_assertions)]
    misbehave_if_asked(&record.key);
    check_length(&Picture::Annotated.name(&record.key))?;
    record.read(host).map(Vec::from).map_err(|error| Failure::Task(error.into()))
}

fn check_length(name: &Key) -> Result<(), Failure> {
    if name.as_bytes().len() > MAX_KEY_BYTES {
        return Err(Failure::Record("the key is too long to name a file of the result".into()));
    }
    Ok(())
}

fn voc_name(key: &Key, page: usize) -> Key {
    key.wrapped("xml/", &if page == 1 { ".xml".into() } else { format!(".page{page}.xml") })
}

fn draw(photo: &mut Photo, picture: Picture, faces: &[Face]) -> opencv::Result<()> {
    match picture {
        Picture::Blurred => photo.blur(faces),
        Picture::Annotated => photo.draw_boxes(faces),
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
