//! Counts the lines of each file that have a word.

use clap::{Arg, ArgMatches, Command};
use mesh_protocols::Blob;
use mesh_protocols::job::Task;
use mesh_workload::records::{self, BatchRecord, Batching, Fragment, PerRecord};
use mesh_workload::{Cli, CliError, Host, Mapper, Prepared, TaskError, Workload, read_params};
use serde_json::json;

pub const CLI: Cli = Cli::new("count", 1, describe, prepare);

const BATCHING: Batching = Batching { records: 32, bytes_per_record: 1 << 20, max_record_bytes: 256 << 20 };

fn describe(command: Command) -> Command {
    let word = Arg::new("word").long("word").required(true).help("What a line must have");
    command.about("Counts the lines that have a word").arg(word)
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    Ok(Prepared { params: json!(flags.get_one::<String>("word")), ..Prepared::default() })
}

pub fn workload() -> Box<dyn Workload> {
    Box::new(PerRecord::new(CLI, BATCHING, |job| Ok(Box::new(Counter { word: read_params(job)? }))))
}

struct Counter {
    word: String,
}

impl Mapper for Counter {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let mut fragment = Fragment::default();
        for (position, record) in (0..).zip(records::batch(task)?) {
            match (record, host.enter_record(position)) {
                (BatchRecord::TooLarge { key, .. }, _) => fragment.fail(&key, "it is over 256 MiB"),
                // It has crashed a worker before.
                (BatchRecord::Readable(record), Err(error)) => fragment.fail(&record.key, &error),
                (BatchRecord::Readable(record), Ok(())) => {
                    let bytes = record.read(host)?;
                    let lines = String::from_utf8_lossy(&bytes)
                        .lines()
                        .filter(|line| line.contains(&self.word))
                        .count();
                    fragment.append_line(
                        "counts.jsonl",
                        &json!({ "key": record.key.to_string(), "lines": lines }),
                    );
                    fragment.tally("lines", lines as u64);
                }
            }
        }
        host.leave_records();
        Ok(fragment.store(host)?)
    }
}
