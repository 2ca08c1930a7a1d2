//! An argument never becomes code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use mesh_parallel::{named_paths, plain_words};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{prepare, scripts};

/// Each prints the argument in brackets.
const PRINTERS: [&[&str]; 13] = [
    &["printf [%s]"],
    &[r#"printf %s "[{}]""#],
    &["printf %s '[{}]'"],
    &[r#"printf %s "$(printf '[%s]' "{}")""#],
    &[r#"x=`printf '[%s]' {}`; printf %s "$x""#],
    &["# it's {}\nprintf '[%s]' '{}'"],
    &["head -c -1 <<E\n[{}]\nE"],
    &[r#"sh -c 'printf "[%s]" {}'"#],
    &[r#"bash -c "sh -c 'printf %s \"[{}]\"'""#],
    &["eval printf [%s] {}"],
    &["-q", "printf", "%s", "[{}]"],
    &["-q", "bash", "-c", "printf %s '[{}]'"],
    &["-X", r#"printf %s "[{}]""#],
];

fn bytes(from: &'static [u8], lengths: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(from), lengths)
}

#[test]
fn an_odd_name_is_kept_out_of_other_code() {
    for command in
        ["python3 -c 'print(\"{}\")'", "awk '{ print \"{}\" }'", "echo $(({} + 1))", "echo \\{}", "echo ${}"]
    {
        assert!(scripts(&[command, ":::", "a'$(b)"]).unwrap_err().contains("code"), "{command}");
        assert!(scripts(&[command, ":::", "a.txt"]).is_ok(), "{command}");
    }
    assert_eq!(scripts(&["-N2", "echo \"a {}\"", ":::", "b;", "c'"]).unwrap(), "echo \"a b; c'\"\n");
    assert_eq!(scripts(&["./{}", ":::", "a;b"]).unwrap(), "./'a;b'\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bash_sees_any_name_as_one_piece_of_text(name in bytes(b"a$`'\"\\ \n*;(){}#~&|!\xff", 0..10)) {
        for printer in PRINTERS {
            let mut words = Vec::from_iter(["-0"].iter().chain(printer).chain(&[":::"]).map(OsStr::new));
            words.push(OsStr::from_bytes(&name));
            let script = prepare(&words).unwrap().1.next().unwrap().unwrap().script;
            let script = OsStr::from_bytes(&script);
            let output = Command::new("bash").arg("-c").arg(script).env("LC_ALL", "C").output().unwrap();
            prop_assert_eq!(output.stdout, [b"[", &name[..], b"]"].concat(), "{:?}", script);
        }
    }

    #[test]
    fn no_command_or_sheet_causes_a_panic(
        commands in prop::collection::vec(bytes(b"a1-$`'\"\\ \n*[];(){{}}#,./<>=\xff", 0..24), 20),
        sheet in bytes(b"a1,,\"\" \r\n\xff", 0..40),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("sheet");
        std::fs::write(&path, sheet).unwrap();
        for (command, flag) in commands.iter().zip(["-X", "-q", "-qN2", "--header=:"].iter().cycle()) {
            let words = [flag.as_bytes(), b"-C,", command, b"::::", path.as_os_str().as_bytes()].map(OsStr::from_bytes);
            for command in prepare(&words).into_iter().flat_map(|(_, commands)| commands).flatten() {
                plain_words(&command.script);
                prop_assert!(named_paths(&command, folder.path()).paths.iter().all(|path| path.is_relative()));
            }
        }
    }
}
