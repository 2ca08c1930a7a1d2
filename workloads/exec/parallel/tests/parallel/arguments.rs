//! Flags, sources and sheets.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use mesh_parallel::{Resume, Share};

use crate::{prepare, scripts_of, typed};

const SHEET: &str = "-C, --header : 'x {id} {reads.}; y {}' :::: FILE";

#[test]
fn flags_end_at_the_command() {
    let (words, _) =
        typed("-kj-1 --jl +log --resume-failed --retries 3 --timeout 1m30s --nn ls --tag -- ::: -a", b"");
    let (options, mut commands) = prepare(&words).unwrap();
    assert!(options.keeps_order && !options.tags);
    assert_eq!((options.share, options.tries), (Some(Share::Minus(1)), 3));
    assert_eq!(options.timeout, Some(Duration::from_secs(90)));
    assert!(options.joblog.is_some_and(|log| log.appends && log.resume == Resume::Failed));
    assert_eq!(commands.next().unwrap().unwrap().script, b"ls --tag -- -a");
}

#[test]
fn a_sheet_gives_the_same_commands_however_it_was_saved() {
    for sheet in [
        "id,reads\na,1.fq\nb,2.fq\n",
        "\u{feff}id,reads\r\na,1.fq\r\nb,2.fq",
        "id,reads\ra,1.fq\rb,2.fq\r",
        "\n,\nid,reads,,\na,1.fq,,\n , \n\nb,2.fq,,\n",
        "\"id\",\"reads\"\n \"a\" , 1.fq\u{a0}\nb,\"2.fq\"\n",
        "Samples,\nMade in March, by us\n\nID,Reads\na,1.fq\nb,2.fq\n",
        "sep=,\nid,reads\na,1.fq\nb,2.fq\n",
    ] {
        assert_eq!(
            scripts_of(SHEET, sheet.as_bytes()).unwrap(),
            "x a 1; y a 1.fq\nx b 2; y b 2.fq\n",
            "{sheet:?}"
        );
    }
    let beside = scripts_of("-C, --header : 'x {id} {arm}' :::: FILE ::: arm 1", b"no,ID\narm,id\nb\n");
    assert_eq!(beside.unwrap(), "x id 1\nx '' 1\n");
    let quoted = scripts_of("-C, x :::: FILE", b"\"a,b\",\"c\"\"\r\nd\",5\" x,\"e\" f\n");
    assert_eq!(quoted.unwrap(), "x 'a,b' 'c\"\nd' '5\" x' '\"e\" f'\n");
    assert_eq!(scripts_of("x :::: FILE", "\u{feff}a \r\n\r\n".as_bytes()).unwrap(), "x 'a '\nx ''\n");
}

#[test]
fn a_refusal_names_its_cause() {
    for (line, contents, cause) in [
        ("--eta x ::: a", &b""[..], "--eta: use --bar"),
        ("-S host x ::: a", b"", "-S:"),
        ("--results=out x ::: a", b"", "--results:"),
        ("--no-such x ::: a", b"", "--no-such"),
        ("'x {%}' ::: a", b"", "{%}"),
        ("x '{1=' s/a/b/ '=}' ::: a", b"", "{= =}"),
        ("--resume x ::: a", b"", "--joblog"),
        ("--timeout 200% x ::: a", b"", "fixed time"),
        ("-C '|' x ::: a", b"", "regular expression"),
        ("x :::: FILE.none", b"", "cannot be read"),
        ("x :::: FILE", &[b'a'; 200_000], "128 KiB"),
        ("'x {} {}' :::: FILE", &[b'a'; 100_000], "128 KiB"),
        ("x :::: FILE", b"a\0b\0", "-0"),
        (SHEET, b"\xff\xfei\0d\0", "UTF-16"),
        (SHEET, b"Samples\nid;reads\na;1,5\n", "--colsep ';'"),
        (SHEET, b"id,read\na,1\n", "no column \"reads\""),
        (SHEET, b"id,reads\r\n\"a,1\r\n", "line 2"),
        ("-C, 'x {2}' :::: FILE", b"a\tb\n", r"--colsep '\t'"),
    ] {
        let error = scripts_of(line, contents).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn a_pipes_line_gives_its_commands_before_the_next_is_written() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", reader.as_raw_fd());
    let (_, mut commands) = prepare(&["x", "::::", &path, ":::", "1", "2"]).unwrap();
    assert_eq!(commands.total(), None);
    for line in ["a", "b"] {
        writeln!(writer, "{line}").unwrap();
        for number in 1..=2 {
            assert_eq!(commands.next().unwrap().unwrap().tag, format!("{line} {number}").as_bytes());
        }
    }
    drop(writer);
    assert!(commands.next().is_none());
}

#[test]
fn many_arguments_are_packed_within_the_limit_and_shared_among_the_slots() {
    assert_eq!(scripts_of("-X 'x {}|y' ::: a b c d e", b"").unwrap(), "x a b|y\nx c d|y\nx e|y\n");
    let list = String::from_iter((0..200_000).map(|number| format!("{number}\n")));
    let scripts = scripts_of("-X x :::: FILE", list.as_bytes()).unwrap();
    assert!(scripts.split_whitespace().filter(|word| *word != "x").eq(list.lines()));
    assert!(scripts.lines().count() < 20);
}
