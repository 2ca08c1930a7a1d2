//! Comparisons with the real GNU parallel.

use std::process::{Command, Output};
use std::time::{Duration, SystemTime};

use mesh_parallel::{Entry, Joblog, Tally, Verdict};

use crate::{prepare, scripts, typed};

const LIST: &[u8] = b"x,y\n1, 2.c\nd/3,e f\n";
const LINES: &str = r#"echo ::: "a'b" "'a'" '' a+b_c-d.e/f a=b é "a''b" "'" '$x'
'echo {.} {/} {//} {/.}' ::: .rc a/.rc a/b/ /a / a.b/c a. '' a//b.c.d
'echo {} x{}y {.} {3} {-1} {-2/.} {0} {#}' ::: a.x b ::: 'b c.y' d
'echo {#}' ::: a b
'echo "{}" ${1} {a,b} {print}' ::: a
::: 'echo a' ::: 'b c'
'{} x' ::: 'echo a'
'A={} echo {}' ::: 'a b'
bash -c ::: 'echo a'
-n2 'echo x{}y {1} {2} {#}' ::: a b c
-N2 'echo x{}y {1} {2}' ::: a b c
-N2 'echo {1} {3} {}' ::: a b ::: c d
-N0 echo ::: a b
-X -j2 'echo x{}y "{.}" p{}-{/}q' ::: a b c d e
-X -j4 echo ::: a b c d e
-X -n2 -j1 'echo x{}' ::: a b c d e
echo ::: a b c :::+ 1 2 ::: x y
echo :::: FILE FILE ::::+ FILE
-a FILE echo ::: z
echo ::: ::: a
echo :::
-0 echo :::: FILE
-C, 'echo {2} {1/} {}' :::: FILE
--colsep '[,/] *' echo :::: FILE
-C, echo ::: a,,b,, ''
-C, --header : 'echo {x/} {y.} {1} {}' :::: FILE
--header : 'echo {a} {b}' ::: a 1 2 ::: b 3
--header : 'echo {a} {b}' ::: 'a	b' '1	2'
-I @@ 'echo @@ {} {.} {1}' ::: a.b
-q echo 'a b' 'x {} y' '{}' '$x' '' ::: 'c d' "e'"
-q echo 'x{}' ::: c ::: d
-q echo 'a b' ::: 'c d'"#;

fn parallel(flags: &[&str], words: &[String]) -> Output {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new("parallel");
    command.env("PARALLEL_HOME", home.path()).env("PARALLEL_SHELL", "bash").args(["--plain", "--will-cite"]);
    command.args(flags).args(words).output().unwrap()
}

#[test]
#[ignore = "needs GNU parallel"]
fn commands_are_those_of_gnu_parallel() {
    let differs = |line: &str| {
        let (words, _file) = typed(line, LIST);
        let theirs = String::from_utf8(parallel(&["-k", "--dry-run"], &words).stdout).unwrap();
        let ours = scripts(&words);
        (ours.as_ref() != Ok(&theirs)).then(|| format!("{line}\nours: {ours:?}\ntheirs: {theirs:?}\n"))
    };
    let differences = String::from_iter(LINES.lines().filter_map(differs));
    assert!(differences.is_empty(), "{differences}");
}

#[test]
#[ignore = "needs GNU parallel"]
fn the_job_log_and_exit_status_are_those_of_gnu_parallel() {
    for halt in [
        "never",
        "now,fail=1",
        "soon,fail=2",
        "now,fail=50%",
        "now,fail=90%",
        "now,success=2",
        "now,done=1",
        "now,done=50%",
        "30%",
    ] {
        let (words, file) = typed(&format!("-j1 --joblog FILE --halt {halt} exit ::: 3 4 0 5 0 6"), b"");
        let status = parallel(&[], &words).status.code();
        let theirs = std::fs::read_to_string(&file).unwrap();
        let (options, commands) = prepare(&words).unwrap();
        let mut log = Joblog::open(&options.joblog.unwrap()).unwrap();
        let mut tally = Tally::new(options.halt, commands.total());
        // Only the times are taken from their log.
        let mut rows = theirs.lines().skip(1);
        for command in commands.map(Result::unwrap) {
            let mut times = rows
                .next()
                .unwrap()
                .split('\t')
                .skip(2)
                .map(|time| Duration::from_secs_f64(time.trim().parse().unwrap()));
            let (start, took) = (SystemTime::UNIX_EPOCH + times.next().unwrap(), times.next().unwrap());
            let (number, script, status) =
                (command.number, &command.script[..], i32::from(command.tag[0] - b'0'));
            log.add(&Entry {
                number,
                host: ":",
                start,
                took,
                sent: 0,
                received: 0,
                status,
                signal: 0,
                script,
            })
            .unwrap();
            if tally.add(status) != Verdict::GoOn {
                break;
            }
        }
        log.flush().unwrap();
        assert_eq!(std::fs::read_to_string(&file).unwrap(), theirs, "{halt}");
        assert_eq!(Some(tally.exit_status().into()), status, "{halt}");
    }
}
