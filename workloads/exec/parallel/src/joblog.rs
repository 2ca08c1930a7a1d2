//! The file of `--joblog`, which `--resume` reads back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use roaring::RoaringTreemap;

use crate::Error;

const HEADER: &[u8] = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n";
/// The columns before the command fit in this many times over.
const MAX_READ_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoblogOptions {
    /// `-` is standard output.
    pub path: PathBuf,
    pub appends: bool,
    pub resume: Resume,
}

/// Which commands run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    No,
    Unfinished,
    /// And the unfinished.
    Failed,
}

pub struct Entry<'a> {
    pub number: u64,
    pub host: &'a str,
    pub start: SystemTime,
    pub took: Duration,
    pub sent: u64,
    pub received: u64,
    /// 0 if a signal ended the command.
    pub status: i32,
    pub signal: i32,
    pub script: &'a [u8],
}

pub struct Joblog {
    out: BufWriter<Box<dyn Write + Send + Sync>>,
    done: RoaringTreemap,
}

impl Joblog {
    /// Empties the file, unless it is appended to or resumed from.
    pub fn open(options: &JoblogOptions) -> Result<Self, Error> {
        Self::try_open(options).map_err(|error| {
            let path = options.path.display();
            Error::Input(format!("the job log {path} cannot be used: {error}; give --joblog another file"))
        })
    }

    fn try_open(options: &JoblogOptions) -> io::Result<Self> {
        let (mut done, resumes) = (RoaringTreemap::new(), options.resume != Resume::No);
        let mut opening = if options.appends { &[] } else { HEADER };
        let out: Box<dyn Write + Send + Sync> = if options.path.as_os_str() == "-" {
            Box::new(io::stdout())
        } else if resumes || options.appends {
            let file = File::options().read(resumes).append(true).create(true).open(&options.path)?;
            if resumes && file.metadata()?.len() > 0 {
                let is_whole = read_done(&file, options.resume, &mut done)?;
                opening = if is_whole { b"" } else { b"\n" };
            }
            Box::new(file)
        } else {
            Box::new(File::create(&options.path)?)
        };
        let mut log = Self { out: BufWriter::new(out), done };
        log.out.write_all(opening)?;
        log.flush()?;
        Ok(log)
    }

    /// The numbers of the commands that an earlier run makes needless.
    pub fn done(&self) -> &RoaringTreemap {
        &self.done
    }

    pub fn add(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let Entry { number, host, sent, received, status, signal, .. } = entry;
        let start = entry.start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let took = entry.took.as_secs_f64();
        let mut line =
            format!("{number}\t{host}\t{start:.3}\t{took:10.3}\t{sent}\t{received}\t{status}\t{signal}\t")
                .into_bytes();
        // An entry stays on one line, as GNU parallel reads it.
        line.extend(entry.script.iter().map(|&byte| if byte == b'\n' { 0 } else { byte }));
        line.push(b'\n');
        self.out.write_all(&line)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Says whether the last line is whole. A run that was killed may have left part of one.
fn read_done(file: &File, resume: Resume, done: &mut RoaringTreemap) -> io::Result<bool> {
    let (mut reader, mut line, mut is_first, mut is_whole) = (BufReader::new(file), Vec::new(), true, true);
    while reader.by_ref().take(MAX_READ_BYTES).read_until(b'\n', &mut line)? > 0 {
        let starts_line = std::mem::replace(&mut is_whole, line.ends_with(b"\n"));
        match outcome(&line).filter(|_| starts_line) {
            Some((number, has_succeeded)) if has_succeeded || resume == Resume::Unfinished => {
                done.insert(number);
            }
            None if is_first && !mesh_bom::strip(&line).starts_with(b"Seq\t") => {
                return Err(io::Error::other("it holds something else"));
            }
            _ => {}
        }
        is_first = false;
        line.clear();
    }
    Ok(is_whole)
}

fn outcome(line: &[u8]) -> Option<(u64, bool)> {
    match line.splitn(9, |&byte| byte == b'\t').collect::<Vec<_>>()[..] {
        [number, _, _, _, _, _, status, signal, _] => {
            Some((str::from_utf8(number).ok()?.parse().ok()?, status == b"0" && signal == b"0"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_resumed_even_if_its_last_line_was_cut() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let open = |resume| Joblog::open(&JoblogOptions { path: path.clone(), appends: false, resume });
        let add = |number, status, signal| {
            let (start, took, script) = (SystemTime::now(), Duration::ZERO, &b"a\nb".repeat(3000)[..]);
            let entry =
                Entry { number, host: ":", start, took, sent: 0, received: 0, status, signal, script };
            open(Resume::Unfinished).unwrap().add(&entry).unwrap();
        };
        add(1, 0, 0);
        add(2, 1, 0);
        add(3, 0, 9);
        File::options().append(true).open(&path).unwrap().write_all(b"4\t:\t17").unwrap();
        add(5, 0, 0);
        for (resume, done) in
            [(Resume::Unfinished, &[1, 2, 3, 5][..]), (Resume::Failed, &[1, 5]), (Resume::No, &[])]
        {
            let log = open(resume).unwrap();
            assert_eq!(Vec::from_iter((1..7).filter(|&number| log.done().contains(number))), done);
        }
        std::fs::write(&path, "notes\n").unwrap();
        assert!(open(Resume::Failed).is_err());
    }
}
