//! Many real daemons at once, and a few for a long time.

use std::time::{Duration, Instant};

use anyhow::ensure;
use mesh_testnet::{Folder, Node, files_below, mesh, noise, pause, picture, process, run_unlimited};

use crate::{MIB, ONE_SLOT, footprint};

const CROWD: usize = 50;
const TASKS_A_NODE: usize = 40;
/// What a job leaves goes within minutes, so anything that stays is a leak.
const FORGETFUL: &[&str] = &["--slots", "1", "--retention", "1m", "--grace", "10s", "--repair-delay", "5s"];
const JOB_PAUSE: Duration = Duration::from_secs(1);
const JOBS_A_KILL: u32 = 7;
const SAMPLES: u32 = 6;

pub fn fifty_daemons() -> anyhow::Result<()> {
    let began = Instant::now();
    let nodes = mesh(CROWD, ONE_SLOT)?;
    println!(
        "{CROWD} daemons, started in turn, all know each other after {:.0} s",
        began.elapsed().as_secs_f64()
    );
    let (memory, percent) = footprint::of_idle(&nodes)?;
    let files = nodes.iter().map(|node| process::open_files(node.pid()?)).sum::<anyhow::Result<usize>>()?;
    let [memory, percent, files] = [memory, percent, files as f64].map(|sum| sum / CROWD as f64);
    println!("    idle, each has {memory:.0} MiB, {percent:.2}% of a core and {files:.0} open files");

    let (range, began) = (format!("1..{}", CROWD * TASKS_A_NODE), Instant::now());
    let command = ["submit", "exec", "--json", "--range", &range, "--", "sleep 1 # {}"];
    let status = run_unlimited(nodes[0].ctl_command().args(command))?.json()?;
    ensure!(status["tallies"]["records"] == CROWD * TASKS_A_NODE, "not every record ran: {status}");
    let seconds = began.elapsed().as_secs_f64();
    let efficiency = 100.0 * TASKS_A_NODE as f64 / seconds;
    println!(
        "    {TASKS_A_NODE} one-second commands for each take {seconds:.1} s, an efficiency of {efficiency:.0}%"
    );
    Ok(())
}

/// The first node is never killed, so that its leaks add up.
pub fn soak(span: Duration) -> anyhow::Result<()> {
    let (mut nodes, began, mut jobs) = (mesh(4, FORGETFUL)?, Instant::now(), 0);
    for sample in 1..=SAMPLES {
        while began.elapsed() < span * sample / SAMPLES {
            jobs += 1;
            let input = Folder::new();
            let job = submit(&nodes[0], &input, jobs)?;
            if jobs % JOBS_A_KILL == 0 {
                let victim = &mut nodes[1 + (jobs / JOBS_A_KILL) as usize % 3];
                victim.check_running()?;
                victim.restart()?;
            }
            nodes[0].ctl(["wait", &job, "--out", &input.join("out")])?.text()?;
            pause(JOB_PAUSE)?;
        }
        let (id, minutes) = (nodes[0].pid()?, began.elapsed().as_secs_f64() / 60.0);
        let (memory, files) = (process::memory_bytes(id)? as f64 / MIB, process::open_files(id)?);
        let sizes = files_below(&nodes[0].data_dir()).into_iter().filter_map(|file| file.metadata().ok());
        let disk = sizes.map(|file| file.len()).sum::<u64>() as f64 / MIB;
        let kills = jobs / JOBS_A_KILL;
        println!(
            "{minutes:.0} minutes, {jobs} jobs, {kills} kills: {memory:.1} MiB, {files} open files, {disk:.1} MiB on disk"
        );
    }
    Ok(())
}

fn submit(node: &Node, input: &Folder, number: u32) -> anyhow::Result<String> {
    for seed in 4 * number..4 * number + 4 {
        let words = String::from_iter(noise(seed, 5000).into_iter().map(|byte| format!("{byte}\n")));
        input.add(
            format!("{seed}.pgm"),
            if number.is_multiple_of(3) { picture(seed, 100) } else { words.into() },
        );
    }
    let words: &[&str] = match number % 3 {
        0 => &["faces", mesh_testnet::CASCADE, input.path()],
        1 => &["exec", input.path(), "--", "sha256sum", "{}"],
        _ => &["stream", input.path(), "--mapper", "cat", "--reducer", "uniq -c"],
    };
    node.ctl(["submit", "--detach"].iter().chain(words))?.text()
}
