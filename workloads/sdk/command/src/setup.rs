//! What a job tells every node about running its programs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use mesh_protocols::PackId;
use mesh_protocols::pack::Key;
use mesh_workload::select::Address;
use mesh_workload::{CliError, Prepared};
use serde::{Deserialize, Serialize};

/// Where shipped files lie among the job's files.
pub(crate) const SHIPPED: &str = "shipped";

/// Words are keys because those are bytes that JSON can hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    pub env: Vec<(Key, Key)>,
    /// Further names for shipped paths.
    pub aliases: Vec<(Key, Key)>,
    pub timeout_ms: Option<u64>,
    /// How often a failure is tried again.
    pub retries: u32,
    /// The pack of an [`Environment`](crate::Environment), which the job pins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<PackId>,
}

pub fn word(text: impl AsRef<OsStr>) -> Key {
    Key::new(text.as_ref().as_bytes().to_vec())
}

pub fn os_text(word: &Key) -> &OsStr {
    OsStr::from_bytes(word.as_bytes())
}

impl Setup {
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }

    /// Has commands find `source` under its own name, and also as typed if that is a path below the current folder.
    pub fn ship(&mut self, prepared: &mut Prepared, source: &Path) -> Result<(), CliError> {
        let (whole, path) = (located(source)?, Address::parse(source).map_or(source, Address::path));
        let name = Path::new(path.file_name().or(whole.file_name()).unwrap_or_default());
        let typed: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        if typed.components().count() < 2 || !is_plain(&typed) {
            return Self::ship_as(prepared, source, name);
        }
        self.aliases.push((word(name), word(&typed)));
        Self::ship_as(prepared, source, &typed)
    }

    /// Warns if `command` names a script in the current folder that it will not find. Call once all is shipped.
    pub fn check_shipped(&self, prepared: &mut Prepared, command: &str) {
        const SCRIPTS: [&str; 10] = ["py", "sh", "r", "pl", "rb", "js", "jl", "m", "awk", "jar"];
        let is_script = |path: &Path| {
            SCRIPTS.iter().any(|kind| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(kind)))
        };
        let is_shipped = |path: &Path| {
            prepared.shipped.contains_key(&Path::new(SHIPPED).join(path))
                || self.aliases.iter().any(|(name, _)| *name == word(path))
        };
        let words = command.split(|letter: char| letter.is_whitespace() || "'\";|&".contains(letter));
        let mut paths = words.map(|word| Path::new(word.trim_start_matches("./")));
        let lacking = paths.find(|path| {
            is_plain(path) && is_script(path) && path.is_file() && !path.ancestors().any(is_shipped)
        });
        prepared.remarks.extend(
            lacking.map(|path| {
                format!("warning: commands run in an empty folder: add --file {}", path.display())
            }),
        );
    }

    /// Has commands find `source` as `name` in their folder.
    pub fn ship_as(prepared: &mut Prepared, source: &Path, name: &Path) -> Result<(), CliError> {
        let whole = located(source)?;
        if !is_plain(name) {
            return Err(CliError::Usage(format!(
                "{} cannot be shipped as {name:?}: give a plain name",
                source.display()
            )));
        }
        if is_marked_script(&whole) {
            prepared.remarks.push(format!(
                "warning: {} has a byte order mark, which hides its #! line: save it as plain UTF-8",
                source.display()
            ));
        }
        match prepared.shipped.insert(Path::new(SHIPPED).join(name), whole.clone()) {
            Some(other) if other != whole => Err(CliError::Usage(format!(
                "{} and {} would both be shipped as {name:?}: rename one, or ship a folder that holds both",
                other.display(),
                whole.display()
            ))),
            _ => Ok(()),
        }
    }
}

/// Whether the path stays below the folder that it is joined to.
pub fn is_plain(path: &Path) -> bool {
    path.components().next().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// The address of stored files stays as it is.
fn located(source: &Path) -> Result<PathBuf, CliError> {
    match Address::parse(source) {
        Some(_) => Ok(source.into()),
        None => source.canonicalize().map_err(|error| unreadable(source, &error)),
    }
}

fn is_marked_script(path: &Path) -> bool {
    let mut start = [0; mesh_bom::MARK.len() + 2];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && mesh_bom::strip(&start) == b"#!"
}

fn unreadable(path: &Path, error: &std::io::Error) -> CliError {
    CliError::File(format!("cannot ship {} (check the path): {error}", path.display()))
}
