//! `--include` and `--exclude`.

use glob::{MatchOptions, Pattern};
use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Take only the files that match, such as '*.jpg' or 'raw/**/*.tif'; may repeat
    #[arg(long, value_name = "GLOB", global = true, value_parser = |text: &str| Glob::try_from(text.to_owned()))]
    include: Vec<Glob>,
    /// Leave out the files and folders that match; may repeat
    #[arg(long, value_name = "GLOB", global = true, value_parser = |text: &str| Glob::try_from(text.to_owned()))]
    exclude: Vec<Glob>,
}

/// As in `.gitignore`: one with a slash before its end is of a whole path, and any other of a name at any depth.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Glob {
    text: String,
    pattern: Pattern,
    is_path: bool,
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let whole = text.trim_end_matches('/');
        let pattern = Pattern::new(whole.trim_start_matches("./").trim_start_matches('/'))
            .map_err(|error| format!("{}: write it like '*.jpg' or 'raw/**/*.tif'", error.msg))?;
        Ok(Self { pattern, is_path: whole.contains('/'), text })
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.text
    }
}

impl Glob {
    /// The path itself, or a folder that it is in. A folder's path ends with a slash.
    fn matches(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        let is_file = !self.text.ends_with('/') && !path.ends_with('/');
        folders.chain(is_file.then_some(path)).any(|path| {
            let name = path.rsplit('/').next().filter(|_| !self.is_path);
            self.pattern.matches_with(name.unwrap_or(path), OPTIONS)
        })
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn takes(&self, key: &Key) -> bool {
        let is_included = || self.include.is_empty() || any_matches(&self.include, key);
        self.is_empty() || is_included() && !any_matches(&self.exclude, key)
    }

    /// Whether it takes nothing from the folder, which then need not be readable.
    pub fn excludes_folder(&self, key: &Key) -> bool {
        any_matches(&self.exclude, &key.wrapped("", "/"))
    }

    /// Drops what it does not take. It is an error if that is everything.
    pub fn apply<T>(&self, files: &mut Vec<T>, key: impl Fn(&T) -> &Key) -> Result<(), String> {
        let first = files.first().map(|file| key(file).clone());
        files.retain(|file| self.takes(key(file)));
        first.filter(|_| files.is_empty()).map_or(Ok(()), |first| Err(Self::took_nothing(&first)))
    }

    pub fn took_nothing(example: &Key) -> String {
        format!("--include and --exclude leave no file: they must match keys such as {example:?}")
    }
}

fn any_matches(globs: &[Glob], key: &Key) -> bool {
    let path = String::from_utf8_lossy(key.as_bytes());
    globs.iter().any(|glob| glob.matches(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_of_a_name_or_of_a_path() {
        let keys = ["a.jpg", "raw", "raw/b.jpg", "raw/x/c.tif", "z/raw/d.tif"];
        for (glob, wanted) in [
            ("*.jpg", "a.jpg raw/b.jpg"),
            ("./*.jpg", "a.jpg"),
            ("raw/", "raw/b.jpg raw/x/c.tif z/raw/d.tif"),
            ("/raw", "raw raw/b.jpg raw/x/c.tif"),
            ("raw/*.tif", ""),
            ("raw/**/*.tif", "raw/x/c.tif"),
        ] {
            let glob = Glob::try_from(glob.to_owned()).unwrap();
            assert_eq!(Vec::from_iter(keys.into_iter().filter(|key| glob.matches(key))).join(" "), wanted);
        }
    }
}
