//! Finds the files and folders that a command names, which travel with it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::Command;
use crate::pattern::{expand_braces, expand_glob, has_bare};
use crate::quote::MAX_NESTING;
use crate::shell::{CodeFinder, Letter, Lexer, Reader, Role, Step, Word, text};

/// Every path is relative to the current folder, and has no `.` or `..` in it. That folder itself is `.`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Named {
    /// Files and whole folders that exist. Links are followed.
    pub paths: BTreeSet<PathBuf>,
    /// Folders that exist, and that the command needs without their contents.
    pub folders_to_make: BTreeSet<PathBuf>,
    /// The targets of `>`, and the others of `>>`. They need not exist.
    pub truncated: BTreeSet<PathBuf>,
    pub appended: BTreeSet<PathBuf>,
}

struct Search<'a> {
    folder: &'a Path,
    named: Named,
    /// So that an argument which is also a word costs one look.
    missing: BTreeSet<PathBuf>,
}

/// What the arguments and the script's words name below `folder`.
pub fn named_paths(command: &Command, folder: &Path) -> Named {
    let mut search = Search { folder, named: Named::default(), missing: BTreeSet::new() };
    for argument in command.arguments.iter().filter(|argument| !argument.is_empty()) {
        if normalise(as_path(argument), |_| ()).is_some_and(|path| path.as_os_str().is_empty()) {
            search.named.paths.insert(".".into());
        }
        search.add(as_path(argument), Role::Argument);
    }
    search.script(&command.script, Some(PathBuf::new()), 0);
    search.named.appended.retain(|path| !search.named.truncated.contains(path));
    search.named
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// None if it is absolute or leaves the folder. `pass` is told each folder that `..` backs out of.
fn normalise(path: &Path, mut pass: impl FnMut(&Path)) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::CurDir => {}
            Component::ParentDir if !normal.as_os_str().is_empty() => {
                pass(&normal);
                normal.pop();
            }
            _ => return None,
        }
    }
    Some(normal)
}

impl Search<'_> {
    /// `here` is where `cd` has led, or None if that is outside the folder.
    fn script(&mut self, script: &[u8], mut here: Option<PathBuf>, nesting: usize) {
        let mut outer = Vec::new();
        for step in Lexer::read(script).finish() {
            match step {
                Step::Enter => outer.push(here.clone()),
                Step::Leave => here = outer.pop().flatten(),
                Step::Command(words) => here = here.and_then(|here| self.command(&words, here, nesting)),
            }
        }
    }

    /// Says where the next command starts.
    fn command(&mut self, words: &[Word], here: PathBuf, nesting: usize) -> Option<PathBuf> {
        let mut finder = CodeFinder::default();
        for word in words.iter().filter(|word| word.role != Role::Text) {
            let code = text(&word.letters);
            if word.role == Role::Argument
                && finder.take(&code) == Some(Reader::Shell)
                && nesting < MAX_NESTING
            {
                self.script(&code, Some(here.clone()), nesting + 1);
            } else if let Some(at) = word.unknown_at {
                // Only its folder is known, as in `out/$name`.
                self.add_folder_of(&here.join(as_path(&[&code[..at], b"x"].concat())));
            } else {
                expand_braces(&word.letters, |letters| self.word(letters, word.role, &here));
            }
        }
        match words {
            [program, rest @ ..] if text(&program.letters) == b"cd" => {
                let target = rest.iter().rfind(|word| word.role == Role::Argument)?;
                match target.unknown_at {
                    // To send too much is better than too little.
                    Some(_) => Some(here),
                    None if text(&target.letters) == b"-" => Some(PathBuf::new()),
                    None => normalise(&here.join(as_path(&text(&target.letters))), |_| ()),
                }
            }
            _ => Some(here),
        }
    }

    fn word(&mut self, letters: &[Letter], role: Role, here: &Path) {
        if letters.first().is_none_or(|first| first.is_bare && first.byte == b'~') {
            return;
        }
        let word = text(letters);
        if has_bare(letters, b"*?[") && !word.starts_with(b"/") {
            for path in expand_glob(letters, &self.folder.join(here)) {
                self.add(&here.join(path), role);
            }
        }
        self.add(&here.join(as_path(&word)), role);
        // As in `--opt=PATH`, `key=PATH` and `--opt=key=PATH`.
        for at in (1..word.len()).filter(|&at| word[at - 1] == b'=').take(2) {
            self.add(&here.join(as_path(&word[at..])), role);
        }
    }

    fn add(&mut self, path: &Path, role: Role) {
        let mut passed = Vec::new();
        let normal = normalise(path, |folder| passed.push(folder.to_owned()));
        let Some(normal) = normal.filter(|normal| !normal.as_os_str().is_empty()) else { return };
        self.named
            .folders_to_make
            .extend(passed.into_iter().filter(|passed| self.folder.join(passed).is_dir()));
        if matches!(role, Role::Truncated | Role::Appended) {
            self.add_folder_of(&normal);
            if role == Role::Truncated { &mut self.named.truncated } else { &mut self.named.appended }
                .insert(normal);
            return;
        }
        if self.named.paths.contains(&normal) || self.missing.contains(&normal) {
            return;
        }
        match self.folder.join(&normal).metadata() {
            Ok(found)
                if found.is_dir() || (found.is_file() && !path.as_os_str().as_bytes().ends_with(b"/")) =>
            {
                self.named.paths.insert(normal);
            }
            Ok(_) => {}
            Err(_) => {
                self.add_folder_of(&normal);
                self.missing.insert(normal);
            }
        }
    }

    /// The deepest one that exists.
    fn add_folder_of(&mut self, path: &Path) {
        let Some(path) = normalise(path, |_| ()) else { return };
        let mut folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        let found = folders
            .find(|folder| self.named.folders_to_make.contains(*folder) || self.folder.join(folder).is_dir());
        self.named.folders_to_make.extend(found.map(Path::to_owned));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_command_names_travels() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["a", "b c", "d/1.fq", "d/2.fq", "d/.3.fq", "out/old"] {
            let path = folder.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        for (script, argument, paths, folders) in [
            ("cat ./a 'b c' . .. ../a /etc/passwd '' ~/a", "", "a|b c", ""),
            ("true", "./", ".", ""),
            ("true", "d/", "d", ""),
            ("x --in=a key=d/1.fq <b\\ c", "", "a|b c|d/1.fq", ""),
            ("cat d/../a", "", "a", "d"),
            ("x >a 2>out/old", "", "", "out"),
            ("x >>out/old", "", "", "out"),
            ("x >>out/old; wc out/old", "", "out/old", "out"),
            ("x -o out/new/deep", "", "", "out"),
            ("x >out/$name.txt", "", "", "out"),
            ("cat d/*.fq '*'", "", "d/1.fq|d/2.fq", "d"),
            ("ls */", "", "d|out", ""),
            ("cat d/{1,9}.fq {a..c} d/{2..3}.fq", "", "a|d/1.fq|d/2.fq", "d"),
            ("x \"$(cat a)\" <(cat d/1.fq) `cat d/2.fq`", "", "a|d/1.fq|d/2.fq", ""),
            ("timeout 5 bash -ec 'cat \"b c\"|wc'", "", "b c", ""),
            ("cd d && cat ../a", "", "a|d", "d"),
            ("(cd /tmp; cat a); cat $PWD/d/1.fq # a", "", "d/1.fq", ""),
        ] {
            let command = Command {
                number: 1,
                script: script.into(),
                tag: Vec::new(),
                arguments: vec![argument.into()],
            };
            let named = named_paths(&command, folder.path());
            let shown = |paths: &BTreeSet<PathBuf>| {
                Vec::from_iter(paths.iter().map(|path| path.to_str().unwrap())).join("|")
            };
            assert_eq!(
                (&shown(&named.paths)[..], &shown(&named.folders_to_make)[..]),
                (paths, folders),
                "{script}"
            );
        }
    }
}
