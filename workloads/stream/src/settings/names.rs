//! Hadoop's names for its settings, old and new, and those that cannot be honoured.

use std::collections::BTreeMap;

pub const REDUCERS: &str = "mapreduce.job.reduces";
pub const PARTITIONER: &str = "mapred.partitioner.class";
pub const INPUT_FORMAT: &str = "mapred.input.format.class";
pub const OUTPUT_FORMAT: &str = "mapred.output.format.class";
pub const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";

/// Each old name and its new one.
const RENAMED: &[(&str, &str)] = &[
    ("io.sort.mb", "mapreduce.task.io.sort.mb"),
    ("key.value.separator.in.input.line", "mapreduce.input.keyvaluelinerecordreader.key.value.separator"),
    ("map.input.file", "mapreduce.map.input.file"),
    ("map.input.length", "mapreduce.map.input.length"),
    ("map.input.start", "mapreduce.map.input.start"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("mapred.cache.archives", "mapreduce.job.cache.archives"),
    ("mapred.cache.files", "mapreduce.job.cache.files"),
    ("mapred.job.id", "mapreduce.job.id"),
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.linerecordreader.maxlength", "mapreduce.input.linerecordreader.line.maxlength"),
    ("mapred.map.child.env", "mapreduce.map.env"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.map.tasks", "mapreduce.job.maps"),
    ("mapred.max.map.failures.percent", "mapreduce.map.failures.maxpercent"),
    ("mapred.max.reduce.failures.percent", "mapreduce.reduce.failures.maxpercent"),
    ("mapred.max.split.size", "mapreduce.input.fileinputformat.split.maxsize"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.output.key.comparator.class", COMPARATOR),
    ("mapred.reduce.child.env", "mapreduce.reduce.env"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.reduce.tasks", REDUCERS),
    ("mapred.skip.map.max.skip.records", "mapreduce.map.skip.maxrecords"),
    ("mapred.skip.reduce.max.skip.groups", "mapreduce.reduce.skip.maxgroups"),
    ("mapred.task.id", "mapreduce.task.attempt.id"),
    ("mapred.task.is.map", "mapreduce.task.ismap"),
    ("mapred.task.partition", "mapreduce.task.partition"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("mapred.tip.id", "mapreduce.task.id"),
    ("mapred.work.output.dir", "mapreduce.task.output.dir"),
    // Hadoop's guide spells it so, although Hadoop does not.
    ("mapreduce.task.is.map", "mapreduce.task.ismap"),
];

/// Settings that would change the answer: the one value that does not, and what to do instead.
const UNSUPPORTED: &[(&str, &str, &str)] = &[
    ("aggregate.max.num.unique.values", "", "UniqValueCount counts every value"),
    ("mapreduce.admin.user.env", "", "use -cmdenv"),
    ("mapreduce.input.linerecordreader.line.maxlength", "", "skip long lines in the mapper"),
    ("mapreduce.job.cache.archives", "", "use -archives"),
    ("mapreduce.job.cache.files", "", "use -files"),
    ("mapreduce.map.failures.maxpercent", "0", "every mapper must succeed"),
    ("mapreduce.map.skip.maxrecords", "0", "skip bad lines in the mapper"),
    ("mapreduce.reduce.failures.maxpercent", "0", "every reducer must succeed"),
    ("mapreduce.reduce.skip.maxgroups", "0", "skip bad keys in the reducer"),
    ("stream.map.input", "text", "programs read and write lines of text"),
    ("stream.map.output", "text", "programs read and write lines of text"),
    ("stream.reduce.input", "text", "programs read and write lines of text"),
    ("stream.reduce.output", "text", "programs read and write lines of text"),
    ("textinputformat.record.delimiter", "", "a line ends with LF, CR or CRLF"),
];

pub fn current(name: &str) -> &str {
    RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new)
}

/// The environment variables that carry a setting.
pub fn variables(name: &str) -> impl Iterator<Item = String> {
    let old = RENAMED.iter().filter(move |(_, new)| *new == name).map(|(old, _)| *old);
    old.chain([name]).map(|name| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

/// The simple name of one of Hadoop's own classes, which may be written without its package.
pub fn hadoop_class(name: &str) -> &str {
    name.strip_prefix("org.apache.hadoop.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(name)
}

/// Any other setting only tunes Hadoop, or is the program's own.
pub fn refuse_unsupported(settings: &BTreeMap<String, String>) -> Result<(), String> {
    for (name, value) in settings {
        let known = UNSUPPORTED.iter().find(|(known, harmless, _)| known == name && harmless != value);
        let names_class = (name.starts_with("mapred") || name.starts_with("stream."))
            && name.ends_with(".class")
            && ![PARTITIONER, INPUT_FORMAT, OUTPUT_FORMAT, COMPARATOR].contains(&name.as_str())
            && !name.ends_with(".committer.class")
            && hadoop_class(value) != "Text";
        if let Some(advice) =
            known.map(|(.., advice)| *advice).or(names_class.then_some("Java classes do not run"))
        {
            return Err(format!("the setting {name}={value} is not supported: {advice}"));
        }
    }
    Ok(())
}
