//! GNU parallel's other flags. They are parsed, so that each can be refused by name and with advice.

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::Error;

/// Advice, and the flags that it is for.
const REFUSED: [(&str, &str); 14] = [
    (
        "leave it out, since the mesh chooses the machines; --label narrows them",
        "S sshlogin sshloginfile slf ssh M controlmaster sshdelay ssh-delay filter-hosts onall nonall hostgroups hgrp",
    ),
    (
        "leave it out, since the files that a command names or makes travel by themselves; --file adds others",
        "transfer transferfile transfer-file tf return trc cleanup basefile bf rsync-opts",
    ),
    ("start the command with `cd FOLDER &&`", "workdir work-dir wd"),
    (
        "leave it out, since each command's output is printed whole when it ends",
        "group g ungroup u line-buffer line-buffered linebuffer lb latest-line ll",
    ),
    ("use --bar", "progress eta"),
    ("use -I TEXT", "i replace"),
    ("use -X", "m xargs"),
    ("use -n", "L l max-lines s max-chars"),
    ("link the sources with :::+ or ::::+", "link xapply"),
    ("use --colsep , which reads quoted cells too", "csv"),
    ("use --resume-failed with the same command line", "retry-failed"),
    ("say what each command needs with --cores and --memory", "load memfree memsuspend noswap limit"),
    (
        "split the input into files and give those as arguments, or use `meshctl submit stream`",
        "pipe spreadstdin pipepart pipe-part block block-size recstart recend round-robin cat fifo tee shard bin group-by",
    ),
    (
        "leave it out; `meshctl run --help` lists the flags that there are",
        "D debug v t verbose p interactive r no-run-if-empty d delimiter E e eof x exit o open-tty tty J profile \
         plain gnu plus rpl parens extensionreplace er basenamereplace bnr dirnamereplace dnr \
         basenameextensionreplace bner seqreplace slotreplace results result res files output-as-files tagstring \
         tag-string ctag ctagstring color color-failed delay nice shuf trim filter skip-first-line arg-sep \
         arg-file-sep tmpdir compress tmux tmuxpane termseq term-seq total-jobs process-slot-var semaphore \
         semaphorename semaphoretimeout id fg bg wait shebang shellquote shell-quote show-limits silent \
         no-keep-order template tmpl sqlmaster sqlworker sqlandworker record-env session embed regexp \
         number-of-cpus number-of-cores number-of-threads number-of-sockets use-cpus-instead-of-cores",
    ),
];

/// Each name, which is also its id, with its advice.
fn refused() -> impl Iterator<Item = (&'static str, &'static str)> {
    REFUSED.iter().flat_map(|(advice, names)| names.split_whitespace().map(move |name| (name, *advice)))
}

pub fn describe(command: Command) -> Command {
    command.args(refused().map(|(name, _)| {
        let flag = Arg::new(name).hide(true).num_args(0..=1).action(ArgAction::Append);
        let flag = flag.value_parser(value_parser!(std::ffi::OsString));
        match name.as_bytes() {
            [letter] => flag.short(char::from(*letter)),
            _ => flag.long(name),
        }
    }))
}

pub fn check(flags: &ArgMatches) -> Result<(), Error> {
    refused().find(|(name, _)| flags.contains_id(name)).map_or(Ok(()), |(name, advice)| {
        let dashes = if name.len() == 1 { "-" } else { "--" };
        Err(Error::Usage(format!("run does not have GNU parallel's {dashes}{name}: {advice}")))
    })
}
