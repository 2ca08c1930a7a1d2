//! A `--worker` program, which is started once and fed record after record. `docs/reference/worker.md` has the protocol.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use mesh_command::{Ending, ErrorLog, Event, Folder, Input, Launcher, Process, is_plain, os_text};
use mesh_protocols::pack::{Key, Span};
use mesh_workload::{Host, node_fault};

use crate::capture::{Capture, Fault};
use crate::command::{Meanwhile, OUTPUT_CHECK_PERIOD};
use crate::params::Params;

const GREETING: &str = "mesh 1";
const MAX_HEADER_BYTES: usize = 64;
/// Of a path or a message.
const MAX_TEXT_BYTES: u64 = 64 << 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// Loading a model takes longer than a record does.
const MIN_START_TIME: Duration = Duration::from_secs(60);
const SILENT_START: Duration = Duration::from_secs(10);
const EXIT_TIME: Duration = Duration::from_secs(2);

pub struct Program {
    process: Process,
    timeout: Duration,
    /// It has answered, and so may exit between records.
    has_served: bool,
}

pub enum Answer {
    Done,
    /// It said so, and lives on.
    Failed(String),
    /// It ended after its last answer, without reading this record.
    Retired,
}

impl Program {
    pub fn start(
        launcher: &Launcher,
        params: &Params,
        words: &[Key],
        host: &mut dyn Host,
    ) -> Result<Self, Fault> {
        let words: Vec<_> = words.iter().map(|word| os_text(word).into()).collect();
        let mut process = launcher.start(&words, &[], Input::Fed).map_err(Fault::unstarted)?;
        let timeout = params.setup.timeout().unwrap_or(DEFAULT_TIMEOUT);
        process.allow(Some(timeout.max(MIN_START_TIME)));
        process.wake_every(SILENT_START);
        let (mut line, mut log) = (Vec::new(), ErrorLog::new("worker".into()));
        while !line.contains(&b'\n') && line.len() <= MAX_HEADER_BYTES {
            match process.next(host)? {
                Event::Output(bytes) => line.extend(bytes.iter().take(MAX_HEADER_BYTES + 1)),
                Event::Errors(bytes) => log.add(bytes, host),
                Event::Tick => host.note(&format!(
                    "a worker has yet to write {GREETING:?} and flush, which says that it is ready"
                )),
                Event::Hungry => {}
                Event::Ended(ending) => {
                    let stderr = log.finish(host);
                    return Err(Fault::of_ending(
                        ending,
                        format!("the worker ended before it wrote {GREETING:?}. {stderr}").trim_end(),
                    ));
                }
            }
        }
        if line.trim_ascii_end() != GREETING.as_bytes() {
            let line = String::from_utf8_lossy(&line);
            return Err(Fault::because(format!(
                "the worker began with {line:?}, but this node speaks {GREETING:?}"
            )));
        }
        process.wake_every(OUTPUT_CHECK_PERIOD);
        Ok(Self { process, timeout, has_served: false })
    }

    /// After an error it is of no more use. With no spans, the key is the data too.
    pub fn serve(
        &mut self,
        folder: &Folder,
        key: &Key,
        spans: Option<&[Span]>,
        (capture, meanwhile): (&mut Capture, Meanwhile<'_>),
        host: &mut dyn Host,
    ) -> Result<Answer, Fault> {
        let text = if spans.is_some() { &[] } else { key.as_bytes() };
        let mut spans = spans.unwrap_or_default().iter();
        let len = text.len() as u64 + spans.clone().map(|span| u64::from(span.len)).sum::<u64>();
        let mut first =
            [format!("record {} {len}\n", key.as_bytes().len()).as_bytes(), key.as_bytes(), text].concat();
        first.extend(spans.next().map(|span| span.read(host)).transpose()?.unwrap_or_default());
        self.process.allow(Some(self.timeout));
        let fed_before = self.process.written_bytes();
        self.process.feed(Bytes::from(first));
        let mut reply = Reply::new(folder, capture, key);
        let mut is_fed = false;
        while !(is_fed && reply.outcome.is_some()) {
            match self.process.next(host)? {
                Event::Hungry => match spans.next() {
                    Some(span) => {
                        self.process.feed(span.read(host)?);
                        self.process.allow(Some(self.timeout));
                    }
                    None => is_fed = true,
                },
                Event::Output(bytes) => {
                    if reply.take(bytes, host)? {
                        self.process.allow(Some(self.timeout));
                    }
                }
                Event::Errors(bytes) => reply.log.add(bytes, host),
                Event::Tick => {
                    reply.capture.check(folder.output_bytes())?;
                    meanwhile(host)?;
                }
                Event::Ended(_) if reply.outcome.is_some() => break,
                Event::Ended(ending) => {
                    let has_exited = matches!(ending, Ending::Exited(_) | Ending::Signalled(_));
                    if has_exited && self.has_served && self.process.read_bytes() <= fed_before {
                        return Ok(Answer::Retired);
                    }
                    let stderr = reply.log.finish(host);
                    return Err(Fault::of_ending(
                        ending,
                        format!("the worker ended before it answered. {stderr}").trim_end(),
                    ));
                }
            }
        }
        self.has_served = true;
        reply.log.finish(host);
        Ok(match reply.outcome {
            Some(Err(message)) => Answer::Failed(message),
            _ => Answer::Done,
        })
    }

    pub fn dismiss(&mut self) {
        self.process.dismiss(EXIT_TIME);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Out,
    File,
    Progress,
    Done,
    Fail,
}

struct Frame {
    verb: Verb,
    name: Vec<u8>,
    name_left: u64,
    data_left: u64,
    /// The data, if it is a message.
    text: Vec<u8>,
    file: Option<File>,
}

/// Takes the frames that answer one record, in whatever pieces they come.
struct Reply<'a> {
    folder: &'a Folder,
    header: Vec<u8>,
    frame: Option<Frame>,
    capture: &'a mut Capture,
    file_bytes: u64,
    log: ErrorLog,
    outcome: Option<Result<(), String>>,
}

fn broken(cause: impl std::fmt::Display) -> Fault {
    Fault::because(format!("the worker broke the protocol: {cause}"))
}

impl Frame {
    fn parse(header: &[u8]) -> Result<Self, Fault> {
        let header = String::from_utf8_lossy(header);
        let unknown = || {
            broken(format_args!(
                "it wrote {header:?} where a frame should start; print only to standard error"
            ))
        };
        let [verb, name, data] = header.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(unknown());
        };
        let verb = match verb {
            "out" => Verb::Out,
            "file" => Verb::File,
            "progress" => Verb::Progress,
            "done" => Verb::Done,
            "fail" => Verb::Fail,
            _ => return Err(unknown()),
        };
        let (name_left, data_left): (u64, u64) =
            name.parse().ok().zip(data.parse().ok()).ok_or_else(unknown)?;
        if name_left > MAX_TEXT_BYTES {
            return Err(broken(format_args!("a name is over {MAX_TEXT_BYTES} bytes")));
        }
        Ok(Self { verb, name: Vec::new(), name_left, data_left, text: Vec::new(), file: None })
    }
}

impl<'a> Reply<'a> {
    fn new(folder: &'a Folder, capture: &'a mut Capture, key: &Key) -> Self {
        let log = ErrorLog::new(key.to_string());
        Self { folder, header: Vec::new(), frame: None, capture, file_bytes: 0, log, outcome: None }
    }

    /// Returns whether a frame was completed.
    fn take(&mut self, mut bytes: &[u8], host: &mut dyn Host) -> Result<bool, Fault> {
        let mut has_completed = false;
        while !bytes.is_empty() {
            if self.outcome.is_some() {
                return Err(broken(format_args!(
                    "it wrote {:.64?} after its answer",
                    String::from_utf8_lossy(bytes)
                )));
            }
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => {
                    let len = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
                    self.header.extend(split_front(&mut bytes, &mut (len.min(MAX_HEADER_BYTES) as u64)));
                    if !self.header.ends_with(b"\n") && self.header.len() < MAX_HEADER_BYTES {
                        break;
                    }
                    Frame::parse(&std::mem::take(&mut self.header))?
                }
            };
            frame.name.extend(split_front(&mut bytes, &mut frame.name_left));
            if frame.name_left == 0 {
                let data = split_front(&mut bytes, &mut frame.data_left);
                self.take_data(&mut frame, data)?;
            }
            if frame.name_left > 0 || frame.data_left > 0 {
                self.frame = Some(frame);
                break;
            }
            has_completed = true;
            match frame.verb {
                Verb::Progress if !frame.text.is_empty() => {
                    self.log.add(&[&frame.text[..], b"\n"].concat(), host)
                }
                Verb::Done => self.outcome = Some(Ok(())),
                Verb::Fail if frame.text.is_empty() => {
                    self.outcome = Some(Err("the worker failed it, with no message".into()))
                }
                Verb::Fail => self.outcome = Some(Err(String::from_utf8_lossy(&frame.text).into())),
                _ => {}
            }
        }
        Ok(has_completed)
    }

    fn take_data(&mut self, frame: &mut Frame, data: &[u8]) -> Result<(), Fault> {
        match frame.verb {
            Verb::Out => self.capture.add_stdout(data),
            Verb::File => {
                self.file_bytes += data.len() as u64;
                self.capture.check(self.file_bytes)?;
                let file = match &mut frame.file {
                    Some(file) => file,
                    none => none.insert(self.open(Path::new(OsStr::from_bytes(&frame.name)))?),
                };
                Ok(file.write_all(data).map_err(node_fault("spool a worker's file"))?)
            }
            Verb::Progress | Verb::Done | Verb::Fail => {
                frame.text.extend(data.iter().take(MAX_TEXT_BYTES as usize - frame.text.len()));
                Ok(())
            }
        }
    }

    fn open(&self, name: &Path) -> Result<File, Fault> {
        if !is_plain(name) {
            return Err(broken(format_args!("the file name {name:?} is not a plain relative path")));
        }
        let path = self.folder.out.join(name);
        let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = parent.and_then(|()| File::options().create(true).append(true).open(&path));
        file.map_err(|error| Fault::because(format!("its file {name:?} cannot be made: {error}")))
    }
}

/// Splits off as many of the `left` bytes as there are.
fn split_front<'a>(bytes: &mut &'a [u8], left: &mut u64) -> &'a [u8] {
    let (front, rest) = bytes.split_at((*left).min(bytes.len() as u64) as usize);
    (*bytes, *left) = (rest, *left - front.len() as u64);
    front
}
