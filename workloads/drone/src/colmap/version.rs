//! Which COLMAP is installed, and how it spells its options.

use std::io::Read;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use super::PROGRAM;

/// Major and minor.
type Version = (u32, u32);

const SUPPORTED: Range<Version> = (3, 8)..(5, 0);
const HELP_TIME: Duration = Duration::from_secs(20);
const MAX_HELP_BYTES: u64 = 64 << 10;
/// Options as 3.8 has them, with the version that renamed each and its new name.
const RENAMED: [(&str, Version, &str); 6] = [
    ("--Mapper.ba_global_images_ratio", (3, 12), "--Mapper.ba_global_frames_ratio"),
    ("--SiftExtraction.use_gpu", (3, 13), "--FeatureExtraction.use_gpu"),
    ("--SiftExtraction.num_threads", (3, 13), "--FeatureExtraction.num_threads"),
    ("--SiftMatching.use_gpu", (3, 13), "--FeatureMatching.use_gpu"),
    ("--SiftMatching.num_threads", (3, 13), "--FeatureMatching.num_threads"),
    ("--SiftExtraction.max_image_size", (4, 0), "--FeatureExtraction.max_image_size"),
];

#[derive(Debug, PartialEq)]
pub struct Installed {
    version: Version,
    /// Such as `COLMAP 3.10-dev`.
    pub name: String,
}

impl Installed {
    /// The one on the `PATH`, if it starts and is of a version that works.
    pub fn find() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Installed>> = OnceLock::new();
        FOUND.get_or_init(|| Self::of_help(&help()?)).as_ref()
    }

    fn of_help(help: &str) -> Option<Self> {
        let word = help
            .lines()
            .find_map(|line| line.trim_start().strip_prefix("COLMAP ")?.split_whitespace().next())?;
        let mut numbers = word.split(|letter: char| !letter.is_ascii_digit()).map(str::parse);
        let version =
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?)).filter(|it| SUPPORTED.contains(it))?;
        Some(Self { version, name: format!("COLMAP {word:.32}") })
    }

    pub fn spell<'a>(&self, word: &'a str) -> &'a str {
        RENAMED
            .iter()
            .find(|&&(old, since, _)| old == word && self.version >= since)
            .map_or(word, |&(.., new)| new)
    }
}

fn help() -> Option<String> {
    let mut command = Command::new(PROGRAM);
    let mut child =
        command.arg("help").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let (output, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
    let read = move || {
        let mut bytes = Vec::new();
        output?.take(MAX_HELP_BYTES).read_to_end(&mut bytes).ok()?;
        sender.send(String::from_utf8_lossy(&bytes).into_owned()).ok()
    };
    let help =
        std::thread::Builder::new().spawn(read).ok().and_then(|_| receiver.recv_timeout(HELP_TIME).ok());
    drop(child.kill().and_then(|()| child.wait()));
    help
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_its_own_spellings_and_others_are_not_offered() {
        let renamed = |version: &str| {
            let installed = Installed::of_help(&format!("COLMAP {version} -- Structure-from-Motion\n"))?;
            Some(RENAMED.iter().filter(|(old, ..)| installed.spell(old) != *old).count())
        };
        let versions = ["3.8", "3.10-dev", "3.11.1", "3.12.6", "3.13.0", "4.0.2", "4.2.0.dev0"];
        assert_eq!(versions.map(renamed), [0, 0, 0, 1, 5, 6, 6].map(Some));
        assert_eq!(["3.7", "5.0.0", "cannot", ""].map(renamed), [None; 4]);
    }
}
