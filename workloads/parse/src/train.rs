//! `train-grammar`: map tasks count what their files hold, and the last merge makes the grammar of the sums.

use std::collections::BTreeMap;

use bytes::Bytes;
use clap::{ArgMatches, Args, value_parser};
use mesh_grammar::text;
use mesh_protocols::Blob;
use mesh_protocols::job::{Finish, Task};
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_treebank::{Counts, Markov, Trained, Tree, read_trees};
use mesh_workload::records::{self, BatchRecord, Batching, ERRORS_FILE, Fragment, MergedParts, PerRecord};
use mesh_workload::{
    Cli, CliError, Computation, Host, Mapper, Prepared, TaskError, Workload, read_flags, read_params,
};
use serde::{Deserialize, Serialize};

pub const CLI: Cli = Cli::new("train-grammar", 2, Flags::augment_args, prepare);

const BATCHING: Batching =
    Batching { records: 64, bytes_per_record: 64 << 10, max_record_bytes: text::MAX_TEXT_BYTES };
/// In fragments alone: a line of JSON for each event and its count.
const COUNTS_FILE: &str = "counts";

/// Makes a grammar for parse from files of Penn trees
#[derive(Args, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Flags {
    /// A node's state is its label and those of N - 1 ancestors
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..=4))]
    vertical: u8,
    /// Within a long rule, how many earlier children a state remembers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(0..=16))]
    horizontal: u8,
    /// Words seen at most this often teach it about unknown ones
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    rare: u32,
}

fn prepare(matches: &ArgMatches) -> Result<Prepared, CliError> {
    let flags: Flags = read_flags(matches)?;
    Ok(Prepared { params: serde_json::json!(flags), ..Prepared::default() })
}

pub fn workload() -> Box<dyn Workload> {
    Box::new(PerRecord {
        merge,
        ..PerRecord::new(CLI, BATCHING, |job| Ok(Box::new(read_params::<Flags>(job)?)))
    })
}

fn merge(job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
    let flags: Flags = read_params(job)?;
    records::merge_with::<()>(task, host, |fragments, host| finish(flags.rare, fragments, host))
}

impl Mapper for Flags {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let (mut fragment, mut counts) = (Fragment::default(), Counts::default());
        for (position, record) in (0..).zip(records::batch(task)?) {
            let (key, bytes) = match (record, host.enter_record(position)) {
                (BatchRecord::TooLarge { key, .. }, _) => {
                    (key, Err("the file is over the limit of 1 GiB: split it".into()))
                }
                (BatchRecord::Readable(record), Err(cause)) => (record.key, Err(cause)),
                (BatchRecord::Readable(record), Ok(())) => (record.key.clone(), Ok(record.read(host)?)),
            };
            if let Err(cause) = bytes.and_then(|bytes| self.count(&key, &bytes, &mut counts, &mut fragment)) {
                fragment.fail(&key, &cause);
            }
        }
        host.leave_records();
        counts.0.iter().for_each(|entry| fragment.append_line(COUNTS_FILE, &entry));
        Ok(fragment.store(host)?)
    }
}

impl Flags {
    fn count(
        self,
        key: &Key,
        file: &[u8],
        counts: &mut Counts,
        fragment: &mut Fragment,
    ) -> Result<(), String> {
        let text = text::decode(file).map_err(|cause| format!("the file {cause}"))?;
        let (markov, mut has_trees) =
            (Markov { vertical: self.vertical, horizontal: self.horizontal }, false);
        read_trees(&text, |line, tree| {
            has_trees = true;
            let added = tree.and_then(|tree| {
                Tree::normalised(tree).map(|tree| counts.add_tree(&tree, markov)).transpose()
            });
            match added {
                Ok(words) => {
                    fragment.tally("trees", words.is_some().into());
                    fragment.tally("words", words.unwrap_or(0));
                }
                Err(cause) => fragment.fail(&key.wrapped("", &format!(":{line}")), &cause),
            }
        });
        has_trees.then_some(()).ok_or("the file has no trees: give Penn brackets, or leave it out".into())
    }
}

fn finish(rare: u32, fragments: &[Blob], host: &mut dyn Host) -> Result<Finish, TaskError> {
    let (mut parts, records::Counts { failed_records, tallies }) = MergedParts::<()>::open(host, fragments)?;
    let (mut pack, mut counts, mut unread) = (PackBuilder::default(), Counts::default(), Vec::new());
    let mut first_error = Bytes::new();
    while let Some(part) = parts.next(host)? {
        let bytes = part.body.read(host)?;
        if part.key == ERRORS_FILE.into() {
            pack.append(host, &part.key, &bytes)?;
            first_error = if first_error.is_empty() { bytes } else { first_error };
            continue;
        }
        // A part may end within a line.
        unread.extend(bytes);
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for entry in serde_json::Deserializer::from_slice(unread.drain(..whole).as_slice()).into_iter() {
            let (event, count) =
                entry.map_err(|error| TaskError::Job(format!("a task's counts are damaged: {error}")))?;
            counts.add(event, count);
        }
    }
    let failure = counts.0.is_empty().then(|| {
        let first: Option<BTreeMap<String, String>> =
            serde_json::Deserializer::from_slice(&first_error).into_iter().next().and_then(Result::ok);
        let cause = first.and_then(|line| Some(format!("; {}: {}", line.get("key")?, line.get("error")?)));
        format!("there are no trees to train on{}", cause.unwrap_or_default())
    });
    if failure.is_none() {
        let Trained { rules, lexicon, states } = mesh_treebank::train(&counts, rare);
        for (name, text) in
            [("grammar.lexicon", lexicon), ("grammar.rules", rules), ("grammar.states", states)]
        {
            pack.append(host, &name.into(), text.as_bytes())?;
        }
    }
    Ok(Finish { result: pack.finish(host)?, failed_records, tallies, failure })
}
