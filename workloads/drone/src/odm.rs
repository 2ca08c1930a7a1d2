//! Finds OpenDroneMap, and words the commands that run it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mesh_protocols::Digest;

use crate::payload::{OdmRun, OdmStep};

const VARIABLE: &str = "MESH_ODM";
/// Where ODM's image has it, and so where a daemon within that image finds it.
const IMAGE_ROOT: &str = "/code";
const MOUNT: &str = "/datasets";
/// WebODM stores no longer version.
const MAX_VERSION_LETTERS: usize = 32;
/// What ODM's own split stage does between its two rounds. No option runs it alone.
const ALIGN: &str = "import sys; sys.path.insert(0, sys.argv[1]); import opendm.context; \
    from opendm.osfm import OSFMContext; OSFMContext(sys.argv[2]).align_reconstructions(False)";
/// Killing `docker run` leaves its container running, but closes the container's input.
const WHILE_INPUT_IS_OPEN: &str =
    r#"exec 3<&0; "$@" & odm=$!; (cat <&3; kill -KILL $odm) >/dev/null 2>&1 & wait $odm"#;

pub enum Installation {
    Folder(PathBuf),
    Image(String),
}

/// Words, and variables to add to the environment.
pub type Invocation = (Vec<OsString>, Vec<(OsString, OsString)>);

impl Installation {
    pub fn find() -> Option<Self> {
        let named = std::env::var_os(VARIABLE).unwrap_or(IMAGE_ROOT.into());
        if let Some(image) = named.to_str().and_then(|text| text.strip_prefix("docker:")) {
            return Some(Self::Image(image.into()));
        }
        let root = std::path::absolute(named).ok()?;
        (root.join("run.sh").is_file() && root.join("opendm").is_dir()).then_some(Self::Folder(root))
    }

    pub fn version(&self) -> String {
        match self {
            Self::Folder(root) => {
                let text = std::fs::read_to_string(root.join("VERSION")).unwrap_or_default();
                format!("ODM {}", shortened(text.split_whitespace().next().unwrap_or("?")))
            }
            Self::Image(image) => format!("ODM {}", shortened(image)),
        }
    }

    /// `folder` holds the project. `gpus` are the run's own, as the driver names them.
    pub fn invocation(&self, run: &OdmRun, folder: &Path, cores: u16, gpus: &str) -> Invocation {
        let (root, projects) = match self {
            Self::Folder(root) => (&**root, folder),
            Self::Image(_) => (Path::new(IMAGE_ROOT), Path::new(MOUNT)),
        };
        let words: Vec<OsString> = match &run.step {
            OdmStep::Pipeline(options) => {
                let start =
                    ["bash".into(), root.join("run.sh").into(), format!("--max-concurrency={cores}").into()];
                let end = ["--project-path".into(), projects.into(), project_name(run).into()];
                start.into_iter().chain(options.iter().map(Into::into)).chain(end).collect()
            }
            OdmStep::Align => {
                let own = Some(root.join("venv/bin/python3"))
                    .filter(|python| matches!(self, Self::Folder(_)) && python.exists());
                let opensfm = projects.join(project_name(run)).join("opensfm");
                vec![
                    own.unwrap_or("python3".into()).into(),
                    "-c".into(),
                    ALIGN.into(),
                    root.into(),
                    opensfm.into(),
                ]
            }
        };
        let libraries =
            [std::env::var_os("LD_LIBRARY_PATH"), Some(root.join("SuperBuild/install/lib").into())];
        let libraries = Vec::from_iter(libraries.into_iter().flatten()).join(":".as_ref());
        match self {
            Self::Folder(_) => (
                words,
                vec![("ODM_NONINTERACTIVE".into(), "1".into()), ("LD_LIBRARY_PATH".into(), libraries)],
            ),
            Self::Image(image) => ([container(image, folder, gpus), words].concat(), Vec::new()),
        }
    }
}

/// ODM makes the parts of an orthophoto that a merge needs only for a submodel, which it knows by this name. It also
/// knows one by a file, but `optimize-disk-space` deletes that. A seed comes from ODM's own split-merge.
pub fn project_name(run: &OdmRun) -> String {
    let number = run.label.strip_prefix("submodel_").and_then(|number| number.parse::<u32>().ok());
    number.or(run.seed.as_ref().map(|_| 0)).map_or("project".into(), |number| format!("submodel_{number:04}"))
}

/// Keeps the end, which has an image's tag. The hash keeps versions apart in the cache.
fn shortened(version: &str) -> String {
    let letters = Vec::from_iter(version.chars());
    if letters.len() <= MAX_VERSION_LETTERS {
        return version.into();
    }
    let hash = format!("{:.8}~", Digest::of_value("odm", &version).to_string());
    hash.chars()
        .chain(letters[letters.len() - (MAX_VERSION_LETTERS - hash.len())..].iter().copied())
        .collect()
}

fn container(image: &str, folder: &Path, gpus: &str) -> Vec<OsString> {
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let fixed = format!(
        "docker run --rm --interactive --pull=never --network=none --user={user}:{group} --env=HOME=/tmp \
         --env=ODM_NONINTERACTIVE=1 --entrypoint=sh"
    );
    let mut words = Vec::from_iter(fixed.split_whitespace().map(OsString::from));
    words.push(["--volume=".as_ref(), folder.as_os_str(), ":".as_ref(), MOUNT.as_ref()].join("".as_ref()));
    // Docker refuses the flag where NVIDIA's runtime is missing, and only ODM's GPU image has a use for it.
    if image.contains("gpu") && !gpus.is_empty() {
        words.push(format!("--gpus=device={gpus}").into());
    }
    words.extend([image, "-c", WHILE_INPUT_IS_OPEN, "sh"].map(OsString::from));
    words
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn long_names_of_images_give_short_versions_that_differ() {
        let version = |host: &str| {
            Installation::Image(format!("{host}/survey-team/opendronemap/odm:3.6.0-gpu")).version()
        };
        let (one, other) = (version("one.example"), version("other.example"));
        assert!(one != other && one.ends_with("odm:3.6.0-gpu") && one.len() == "ODM ".len() + 32, "{one}");
    }

    #[test]
    fn within_a_container_odm_gives_its_status_and_ends_when_the_input_closes() {
        let status = |words: &[&str], closes: bool| {
            let mut shell = Command::new("sh");
            let mut child = shell
                .args(["-c", WHILE_INPUT_IS_OPEN, "sh"])
                .args(words)
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            let _input = child.stdin.take().filter(|_| !closes);
            child.wait().unwrap().code()
        };
        assert_eq!(
            [status(&["sh", "-c", "exit 7"], false), status(&["sleep", "100"], true)],
            [Some(7), Some(137)]
        );
    }
}
