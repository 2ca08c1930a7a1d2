//! Moves data between network namespaces: a big file beside `rsync` over SSH, a job's output, and with one slow link.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use mesh_testnet::{
    Folder, Host, Lan, Node, Server, files_below, mesh_on, noise, pause, run, run_unlimited, until,
};

use crate::table::Row;
use crate::{ONE_SLOT, median, put};

const FILE_MB: u64 = 1000;
const ROUNDS: usize = 3;
const SLOW_MEGABITS: u32 = 10;
const SLOW_INPUT_BYTES: usize = 200_000_000;
/// Nodes time their links soon after they meet.
const SETTLING_TIME: Duration = Duration::from_secs(15);

/// The CPU time of the whole machine, which must be idle otherwise. Much of it is the kernel's, in no process.
fn busy_seconds() -> anyhow::Result<f64> {
    let time = <procfs::KernelStats as procfs::CurrentSI>::current()?.total;
    let ticks = time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
    Ok(ticks as f64 / procfs::ticks_per_second() as f64)
}

/// By the clock, and in CPU time.
fn time(commands: impl IntoIterator<Item = Command>) -> anyhow::Result<[f64; 2]> {
    rustix::fs::sync();
    let (before, began) = (busy_seconds()?, Instant::now());
    commands.into_iter().try_for_each(|mut command| run_unlimited(&mut command)?.text().map(drop))?;
    Ok([began.elapsed().as_secs_f64(), busy_seconds()? - before])
}

fn ctl(node: &Node, words: &[&str]) -> [Command; 1] {
    let mut command = node.ctl_command();
    command.args(words);
    [command]
}

pub fn beside_rsync() -> anyhow::Result<Vec<Row>> {
    let (lan, input, keys) = (Lan::new(3)?, put::big_file(FILE_MB)?, Folder::new());
    let (hosts, file) = (lan.hosts(), input.folder.path().join("big.bin").display().to_string());
    run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &keys.join("key")]))?
        .text()?;
    let _servers = [sshd(&hosts[1], &keys)?, sshd(&hosts[2], &keys)?];
    let rsync = |from: &str, to: &str| {
        let ssh = format!(
            "ssh -F none -i {} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
            keys.join("key")
        );
        let mut command = hosts[0].command("rsync");
        command.args(["--fsync", "-e", &ssh, from, to]);
        command
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (nodes, out) = (mesh_on(hosts.clone(), &["--slots", "0"])?, Folder::new());
        let copy = |host: usize| format!("{}:{}", hosts[host].address, out.join(&host.to_string()));
        rounds.push([
            time(ctl(&nodes[0], &["put", "--name", "big", &file]))?,
            time([1, 2].map(|host| rsync(&file, &copy(host))))?,
            time(ctl(&nodes[0], &["get", "big", "--out", &out.join("got")]))?,
            time([rsync(&copy(1), &out.join("back"))])?,
        ]);
        run(Command::new("cmp").args([&file, &out.join("got/big.bin")]))?.text()?;
    }
    let figure = |step: usize, unit: usize| median(rounds.iter().map(|round| round[step][unit]).collect());
    let rows = [
        (0, "`put` of 1 GB on three nodes", "`rsync` to two hosts"),
        (2, "`get` of that", "`rsync` from one"),
    ];
    let both_units = |(step, what, peer)| {
        [(0, "s"), (1, "CPU-s")]
            .map(|(unit, name)| Row::of_times(what, name, figure(step, unit), (peer, figure(step + 1, unit))))
    };
    Ok(rows.into_iter().flat_map(both_units).collect())
}

fn sshd(host: &Host, keys: &Folder) -> anyhow::Result<Server> {
    std::fs::create_dir_all("/run/sshd")?;
    let log = keys.join(&host.address.to_string());
    let options = format!(
        "-D -f /dev/null -h {0} -o AuthorizedKeysFile={0}.pub -o StrictModes=no -o PidFile=none -E {log}",
        keys.join("key")
    );
    let server = Server::start(host.command("/usr/sbin/sshd").args(options.split(' ')))?;
    until("sshd listens", || Ok(std::fs::read_to_string(&log).is_ok_and(|log| log.contains("listening"))))?;
    Ok(server)
}

/// Two gigabytes of standard output, on three nodes.
pub fn output() -> anyhow::Result<()> {
    let (nodes, script) = (mesh_testnet::mesh(3, ONE_SLOT)?, "head -c 10000000 /dev/urandom");
    let [mut submit] = ctl(&nodes[0], &["submit", "exec", "--detach", "--range", "1..200", "--", script]);
    let (began, job) = (Instant::now(), run(&mut submit)?.text()?);
    until("all have run", || Ok(nodes[0].status(&job)?["records"]["done"] == 200))?;
    let ran = began.elapsed();
    nodes[0].ctl(["wait", &job])?.text()?;
    let took = began.elapsed();
    let size = |folder: &Path| {
        files_below(folder).iter().flat_map(|file| file.metadata()).map(|file| file.len()).sum::<u64>()
    };
    let stored: u64 = nodes.iter().map(|node| size(&node.data_dir())).sum();
    println!(
        "2 GB of output is stored {:.2} times; the job takes {took:.1?}, of which its end {:.2?}",
        stored as f64 / 2e9,
        took - ran
    );
    Ok(())
}

/// Three nodes, and then a fourth on a slow link.
pub fn with_a_slow_node() -> anyhow::Result<()> {
    for count in [3, 4] {
        let lan = Lan::new(4)?;
        lan.throttle(3, SLOW_MEGABITS)?;
        let nodes = mesh_on(lan.hosts().into_iter().take(count), ONE_SLOT)?;
        pause(SETTLING_TIME)?;
        let mut rounds = Vec::new();
        for seed in 0..ROUNDS as u32 {
            let input = Folder::new();
            (0..100).for_each(|file| {
                input.add(file.to_string(), noise(100 * seed + file, SLOW_INPUT_BYTES / 100))
            });
            let job = ["submit", "exec", "pack:input", "--", "sleep 0.1; cksum {}"];
            rounds.push([
                time(ctl(&nodes[0], &["put", "--name", "input", input.path()]))?[0],
                time(ctl(&nodes[0], &job))?[0],
            ]);
        }
        let is_named = String::from_utf8(nodes[0].ctl(["doctor"])?.stdout)?.contains("its link carries only");
        ensure!(is_named == (count == 4), "doctor is wrong about the links");
        let [put, job] = [0, 1].map(|step| median(rounds.iter().map(|round| round[step]).collect()));
        println!("{count} nodes: a put of 200 MB takes {put:.2} s, and a job on it {job:.2} s");
    }
    Ok(())
}
