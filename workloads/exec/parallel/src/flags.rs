//! The flags that `meshctl run` shares with GNU parallel.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use regex::bytes::{Regex, RegexBuilder};

use crate::commands::{Batching, Commands};
use crate::placeholder::{self, Placeholders};
use crate::product::Product;
use crate::source::{self, Format};
use crate::template::Template;
use crate::{Error, Halt, JoblogOptions, Resume, refused};

#[derive(Clone, Debug)]
pub struct Options {
    /// The command as it was typed.
    pub title: String,
    pub keeps_order: bool,
    pub tags: bool,
    /// None without `-j`, and for `-j 0`.
    pub share: Option<Share>,
    pub joblog: Option<JoblogOptions>,
    pub halt: Halt,
    /// In all, so at least 1.
    pub tries: u32,
    pub timeout: Option<Duration>,
    pub is_dry: bool,
    pub has_bar: bool,
}

/// How many commands a node runs at once: a number, or one relative to its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Count(u32),
    Percent(u32),
    Plus(u32),
    Minus(u32),
}

impl Share {
    /// At least 1.
    pub fn of(self, slots: u64) -> u64 {
        let count = match self {
            Self::Count(count) => count.into(),
            Self::Percent(part) => slots.saturating_mul(part.into()) / 100,
            Self::Plus(more) => slots.saturating_add(more.into()),
            Self::Minus(fewer) => slots.saturating_sub(fewer.into()),
        };
        count.max(1)
    }
}

/// Adds the flags, and the words that follow them.
pub fn describe(command: Command) -> Command {
    let named = |name, help| Arg::new(name).long(name).help(help).overrides_with(name);
    let flag = |name, value, help| named(name, help).value_name(value).allow_hyphen_values(true);
    let switch = |name, help| named(name, help).action(ArgAction::SetTrue);
    let bytes = value_parser!(OsString);
    refused::describe(command.args([
        Arg::new("words")
            .value_name("COMMAND")
            .help("With {} for the argument, then ::: ARG... or :::: FILE...; by default, standard input's lines")
            .num_args(1..)
            .trailing_var_arg(true)
            .value_parser(bytes.clone()),
        Arg::new("arg-file").long("arg-file").short('a').alias("argfile").value_name("FILE")
            .help("Read arguments from this file, as :::: does").action(ArgAction::Append).value_parser(bytes.clone()),
        switch("null", "Arguments end with a zero byte, as from find -print0").short('0'),
        flag("colsep", "REGEX", "Split each line into {1}, {2} and so on").short('C').alias("col-sep").value_parser(separator),
        flag("header", ":", "The first line names the columns, for {NAME}").value_parser([":"]).hide_possible_values(true),
        flag("placeholder", "TEXT", "Use this in place of {}").long(None).short('I').value_parser(bytes.clone()),
        switch("quote", "Take the command's words as they are, not as shell code").short('q'),
        flag("max-args", "N", "Give each command N arguments").short('n').alias("maxargs").value_parser(value_parser!(usize)),
        flag("max-replace-args", "N", "As -n, and repeat a word with {} for each argument").short('N').alias("maxreplaceargs").value_parser(value_parser!(usize)),
        switch("spread", "Share the arguments out, with many to a command").long(None).short('X'),
        switch("keep-order", "Print output in the order of the arguments").short('k').alias("keeporder"),
        switch("tag", "Start each line of output with the arguments"),
        flag("jobs", "N", "How many commands a node runs at once: N, N%, +N or -N").short('j').short_alias('P').aliases(["max-procs", "maxprocs"]).value_parser(share),
        flag("joblog", "FILE", "Record each command that ends; +FILE appends").alias("jl").value_parser(bytes),
        switch("resume", "Skip the commands that are in the job log"),
        switch("resume-failed", "Skip the commands that succeeded in the job log").alias("resumefailed"),
        flag("halt", "WHEN,WHY", "Stop early, as in now,fail=1 or soon,fail=10%").aliases(["halt-on-error", "haltonerror"]).value_parser(value_parser!(Halt)),
        flag("retries", "N", "Try a command up to N times in all").value_parser(value_parser!(u32)),
        flag("timeout", "TIME", "Kill a command after this long, as in 90 or 1h30m").value_parser(duration),
        switch("dry-run", "Print the commands, and run nothing").aliases(["dryrun", "dr"]),
        switch("bar", "Show a progress bar"),
        switch("will-cite", "Does nothing").aliases(["willcite", "no-notice", "nonotice", "nn"]).hide(true),
    ]))
}

fn separator(text: &str) -> Result<Regex, &'static str> {
    let regex = RegexBuilder::new(text).unicode(false).build().ok();
    regex
        .filter(|regex| !regex.is_match(b""))
        .ok_or(r"give a regular expression for the separator, such as , or '\t' or '\|'")
}

fn share(text: &str) -> Result<Share, &'static str> {
    let number = |text: &str| text.parse().map_err(|_| "give a number, as in 4, 50%, +1 or -1");
    match (text.split_at_checked(1), text.strip_suffix('%')) {
        (_, Some(part)) => number(part).map(Share::Percent),
        (Some(("+", more)), _) => number(more).map(Share::Plus),
        (Some(("-", fewer)), _) => number(fewer).map(Share::Minus),
        _ => number(text).map(Share::Count),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    const UNITS: [(char, f64); 4] = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)];
    let term = |term: &str| {
        let with_unit = UNITS.iter().find_map(|&(unit, seconds)| Some((term.strip_suffix(unit)?, seconds)));
        let (number, seconds) = with_unit.unwrap_or((term, 1.0));
        Some(number.parse::<f64>().ok()? * seconds)
    };
    let seconds: Option<f64> = text.to_ascii_lowercase().split_inclusive(char::is_alphabetic).map(term).sum();
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a fixed time, as in 90, 2.5m or 1h30m")
}

/// Reads every source but a leading pipe, so that their faults show before anything runs.
/// `slots` gives the mesh's total, and is called only for `-X`.
pub fn prepare(flags: &ArgMatches, slots: impl FnOnce() -> u64) -> Result<(Options, Commands), Error> {
    refused::check(flags)?;
    let all = |name| {
        Vec::from_iter(flags.get_many::<OsString>(name).into_iter().flatten().map(|word| word.as_bytes()))
    };
    let (words, whole) = (all("words"), all("placeholder").pop().unwrap_or(b"{}"));
    if whole.is_empty() {
        return Err(Error::Usage("-I is empty: give the text to replace, as in -I @@".into()));
    }
    let (command, sources) = source::split(&words, &all("arg-file"))?;
    let text = command.join(&b' ');
    placeholder::check(&text)?;
    let options = read_options(flags, &text)?;
    let has_header = flags.contains_id("header");
    let format = Format {
        ends_with_zero: flags.get_flag("null"),
        separator: flags.get_one("colsep").cloned().or_else(|| separator(r"\t").ok().filter(|_| has_header)),
        has_header,
        wanted: placeholder::wanted(&text, sources.len() == 1),
    };
    let (product, columns) = Product::open(sources, &format, options.halt.needs_total())?;
    let repeats = flags.get_flag("spread") || flags.contains_id("max-replace-args");
    let template =
        Template::new(command, &Placeholders { whole, columns: &columns }, flags.get_flag("quote"), repeats)?;
    let batching = Batching {
        rows: flags.get_one("max-replace-args").or(flags.get_one("max-args")).copied(),
        slots: flags.get_flag("spread").then(|| match options.share {
            Some(share @ Share::Count(_)) => share.of(0),
            Some(share) => share.of(slots()),
            None => slots().max(1),
        }),
    };
    Ok((options, Commands::new(product, template, batching)?))
}

fn read_options(flags: &ArgMatches, command: &[u8]) -> Result<Options, Error> {
    let resume = match (flags.get_flag("resume-failed"), flags.get_flag("resume")) {
        (true, _) => Resume::Failed,
        (_, true) => Resume::Unfinished,
        _ => Resume::No,
    };
    let joblog = flags.get_one::<OsString>("joblog").map(|path| {
        let appended = path.as_bytes().strip_prefix(b"+").map(OsStr::from_bytes);
        JoblogOptions { path: appended.unwrap_or(path).into(), appends: appended.is_some(), resume }
    });
    if resume != Resume::No && joblog.is_none() {
        return Err(Error::Usage("--resume and --resume-failed read a job log: add --joblog FILE".into()));
    }
    Ok(Options {
        title: String::from_utf8_lossy(command).into(),
        keeps_order: flags.get_flag("keep-order"),
        tags: flags.get_flag("tag"),
        share: flags.get_one("jobs").copied().filter(|&share| share != Share::Count(0)),
        joblog,
        halt: flags.get_one("halt").copied().unwrap_or_default(),
        tries: flags.get_one("retries").copied().unwrap_or(1).max(1),
        timeout: flags.get_one::<Duration>("timeout").copied().filter(|time| !time.is_zero()),
        is_dry: flags.get_flag("dry-run"),
        has_bar: flags.get_flag("bar"),
    })
}
