//! How mappers, combiners and reducers are run, well behaved or not.

use crate::support::*;

const WORDS: &str = r#"awk '{ for (i = 1; i <= NF; i++) print $i "\t1" }'"#;
const SUM: &str =
    r#"awk -F '\t' '{ sum[$1] += $2 } END { for (word in sum) print word "\t" sum[word] | "sort" }'"#;

fn numbers(count: u32) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_combiner_runs_on_each_mappers_output() {
    let files: [(&str, &[u8]); 2] = [("one", b"a b a\n"), ("two", b"b a\n")];
    let with = |reducer| try_run(&files, &["-mapper", WORDS, "-combiner", SUM, "-reducer", reducer]).unwrap();
    assert_eq!(with("cat").part(0), "a\t1\na\t2\nb\t1\nb\t1\n");
    assert_eq!(with(SUM).part(0), "a\t3\nb\t2\n");
    assert_eq!(with("NONE").part(0), "a\t1\nb\t1\na\t1\n");
}

#[test]
fn a_combiner_keeps_a_key_of_several_fields() {
    let flags = [
        ORDER_BY_FIELDS,
        "-Dmapred.text.key.comparator.options=-k2n",
        "-Dstream.num.map.output.key.fields=2",
    ];
    let ran = run("a\t10\tx\nb\t9\ty\n", &[&flags[..], &["-combiner", "cat"]].concat());
    assert_eq!(ran.part(0), "b\t9\ty\na\t10\tx\n");
}

#[test]
fn only_a_reducer_loses_its_output_for_having_no_input() {
    let ran = run("", &["-mapper", "echo a", "-reducer", "wc -l", "--reducers", "2"]);
    assert_eq!((ran.part(0), ran.part(1)), ("1\t\n", ""));
}

#[test]
fn a_program_may_stop_early_never_read_or_write_first() {
    let text = numbers(200_000);
    assert_eq!(run(&text, &["-mapper", "head -n 2", "-reducer", "head -n 1"]).part(0), "0\t\n");
    assert_eq!(run(&text, &["-reducer", "true"]).part(0), "");
    let ran = run(&text, &["-mapper", "sh -c 'seq 100000; seq 30000 >&2; cat'", "-reducer", "wc -l"]);
    assert_eq!(ran.part(0), "300000\t\n");
}

#[test]
fn a_program_sees_its_settings_by_new_and_old_names() {
    let show = "sh -c 'echo $mapreduce_map_input_file $map_input_start $map_input_length $mapreduce_task_ismap \
                $mapred_task_is_map $mapreduce_task_partition $mapred_reduce_tasks $my_own_1 $GREETING \
                ${mapreduce_task_attempt_id#attempt_*_*_} ${mapred_job_id%%_*}'";
    let flags = ["-mapper", show, "-reducer", "NONE", "-cmdenv", "GREETING=a b=c", "-jobconf", "my.own-1=x"];
    let ran =
        try_run(&[("d/f", b"1234\n678\n")], &[&flags[..], &["-Dmapred.max.split.size=5"]].concat()).unwrap();
    assert_eq!(ran.part(1), "d/f 5 4 true true 1 0 x a b=c m_000001_0 job\t\n");
    let ran = run("a", &["-reducer", "sh -c 'echo $mapreduce_task_ismap ${mapreduce_task_id#task_*_*_}'"]);
    assert_eq!(ran.part(0), "false r_000000\t\n");
}

#[test]
fn counters_are_summed_over_the_attempts_that_passed() {
    let count = "sh -c 'cat; printf \"reporter:counter:g,n,5\\nreporter:counter:g,5\\nreporter:counter:g,low,-1\" >&2; \
                 test ${mapreduce_task_attempt_id##*_} = 1'";
    let ran = try_run(&[("a", b"a"), ("b", b"b")], &["-mapper", count, "-reducer", count]).unwrap();
    assert_eq!((ran.part(0), ran.tallies["g.n"]), ("a\t\nb\t\n", 15));
    assert!(ran.notes.contains(&"the counter g.low ended at -3".into()), "{:?}", ran.notes);
}

#[test]
fn a_program_that_keeps_failing_fails_the_job_unless_that_is_turned_off() {
    let files: [(&str, &[u8]); 1] = [("text", b"a")];
    let fail = "sh -c 'cat; echo no luck >&2; exit 7'";
    assert_refused(try_run(&files, &["-mapper", fail]), &["mapper", "text", "4 attempts", "7", "no luck"]);
    assert_refused(
        try_run(&files, &["-reducer", fail, "-Dmapred.reduce.max.attempts=2"]),
        &["reducer", "2 attempts"],
    );
    assert_refused(try_run(&files, &["-mapper", "no-such-program"]), &["no-such-program"]);
    assert_eq!(run("a", &["-mapper", fail, "-Dstream.non.zero.exit.is.failure=false"]).part(0), "a\t\n");
}

#[test]
fn a_silent_program_is_ended_at_the_timeout() {
    let flags = ["-mapper", "sleep 600", "-Dmapreduce.task.timeout=100", "-Dmapreduce.map.maxattempts=1"];
    assert_refused(try_run(&[("text", b"a")], &flags), &["mapreduce.task.timeout"]);
}

#[test]
fn files_in_a_tasks_output_folder_join_the_result_unless_they_collide() {
    let write = |name| format!("sh -c 'cd $mapreduce_task_output_dir; mkdir side; tee side/{name}'");
    let files: [(&str, &[u8]); 2] = [("a", b"1"), ("b", b"2")];
    let ran = try_run(&files, &["-mapper", &write("$map_input_file"), "-reducer", &write("all")]).unwrap();
    assert_eq!(ran.names(), ["_SUCCESS", "part-00000", "side/a", "side/all", "side/b"]);
    assert_eq!(ran.files["side/all"], b"1\t\n2\t\n");
    assert_refused(try_run(&files, &["-mapper", &write("same")]), &["two tasks", "side/same"]);
}

#[test]
fn a_line_over_the_limit_is_refused() {
    assert_refused(
        try_run(&[("text", b"")], &["-mapper", "cat /dev/zero"]),
        &["the mapper's output", "64 MiB"],
    );
}

#[test]
fn output_that_a_programs_child_writes_after_it_has_exited_counts() {
    assert_eq!(
        run("", &["-reducer", "NONE", "-mapper", "sh -c '(sleep 0.2; echo late) &'"]).part(0),
        "late\t\n"
    );
}

#[test]
fn a_file_that_is_not_plain_lines_is_refused() {
    assert_refused(try_run(&[("text", b"\xff\xfea\0\n\0")], &[]), &["text", "UTF-16"]);
    assert_refused(
        try_run(&[("part", b"SEQ\x06\x19org.apache.hadoop.io.Text")], &[]),
        &["part", "SequenceFile"],
    );
}

#[test]
fn each_phase_gets_the_variables_of_its_setting() {
    let programs = ["-mapper", "sh -c 'echo $A$B$C'", "-reducer", "sh -c 'echo $(cat) $A$B$C'"];
    let with = |settings: &[&str]| try_run(&[("text", b"x")], &[settings, &programs].concat());
    let own = with(&["-Dmapreduce.map.env=A=1,B=2", "-Dmapreduce.map.env.C=3,4", "-Dmapred.child.env=A=5"]);
    assert_eq!(own.unwrap().part(0), "123,4 5\t\n");
    assert_eq!(with(&["-Dmapred.reduce.child.env=A=1,B=2", "-cmdenv", "A=3"]).unwrap().part(0), "3 32\t\n");
    assert_refused(with(&["-Dmapreduce.map.env=A=$A:/lib"]), &["mapreduce.map.env", "not expanded"]);
}
