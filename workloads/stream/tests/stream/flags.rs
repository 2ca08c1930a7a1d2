//! Both spellings, and what is refused before anything is stored.

use crate::support::*;

#[test]
fn both_spellings_make_the_same_job() {
    let hadoop = "-D mapred.job.name=x -jobconf a=b -verbose -mapper cat -combiner sort -reducer wc \
                  -numReduceTasks 3 -cmdenv A=B -lazyOutput -io text -jt local";
    let ours = "--set mapreduce.job.name=x -Da=b --mapper cat --combiner sort --reducer wc \
                --reducers 3 --env A=B --lazy-output";
    let params = |line: &str| prepare(&Vec::from_iter(line.split(' '))).unwrap().params;
    assert_eq!(params(hadoop), params(ours));
    assert_eq!(params(ours)["settings"]["mapreduce.job.reduces"], "3");
}

#[test]
fn input_may_be_a_list_or_have_wildcards() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, comma, any] =
        ["1.txt", "2.txt", "a,b", "*.txt"].map(|name| format!("{}/{name}", folder.path().display()));
    [&first, &second, &comma].iter().for_each(|path| std::fs::write(path, "").unwrap());
    let words = respell(&["-input", &format!("file://{any},pack:old"), &comma, "-output", "out"]);
    assert_eq!(words, [&first, &second, "pack:old", &comma, "--out=out"]);
    let braces = format!("{}/{{2,{{1,3}}}}.txt,pack:old", folder.path().display());
    assert_eq!(respell(&["-input", &braces]), [&first, &second, "pack:old"]);
    assert_refused(prepare(&["-input", &"{a,b}".repeat(20)]), &["use wildcards"]);
}

#[test]
fn what_would_change_the_answer_is_refused_by_name() {
    for (flag, value) in [
        ("-mapper", "com.example.Count"),
        ("-reducer", "org.apache.hadoop.mapred.lib.LongSumReducer"),
        ("-partitioner", "org.apache.hadoop.mapred.lib.TotalOrderPartitioner"),
        ("-inputformat", "org.apache.hadoop.mapred.lib.NLineInputFormat"),
        ("-outputformat", "com.example.TextOutputFormat"),
        ("-inputreader", "StreamXmlRecordReader,begin=a"),
        ("-libjars", "mine.jar"),
        ("-io", "typedbytes"),
        ("-input", "hdfs://namenode/logs"),
        ("-file", "no-such-file"),
        ("-archives", "model.rar"),
        ("-numReduceTasks", "10001"),
        ("-D", "mapred.output.value.groupfn.class=com.example.Group"),
        ("-D", "textinputformat.record.delimiter=;"),
        ("-D", "stream.map.output=rawbytes"),
        ("-D", "mapreduce.task.timeout=soon"),
    ] {
        assert_refused(prepare(&[flag, value]), &[value]);
    }
    assert_refused(prepare(&["--memory", "32MiB"]), &["at least 48MiB"]);
    assert_refused(prepare(&["-mapper"]), &["-mapper needs a value"]);
    assert_refused(prepare(&["-Dstream.map.output.field.separator="]), &["is empty"]);
    assert_refused(prepare(&[ORDER_BY_FIELDS, "-Dmapred.text.key.comparator.options=-k1x"]), &["-k1x"]);
    prepare(&["-mapper", "count.R", "-Dmapreduce.map.memory.mb=4096", "-Dmapred.compress.map.output=true"])
        .unwrap();
}
