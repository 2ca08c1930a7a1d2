//! The provider for Slurm, against Debian's, in a network namespace of its own.

use mesh_testnet::{Lan, Server, mesh_with, run, until};

use crate::growth::{burst, write_config};
use crate::support::*;

/// It claims more cores than it has, and trusts its callers.
const CLUSTER: &str = "
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation=HOME
SlurmdSpoolDir=HOME/spool
SlurmctldPidFile=HOME/slurmctld.pid
SlurmdPidFile=HOME/slurmd.pid
SlurmctldLogFile=HOME/slurmctld.log
SlurmdLogFile=HOME/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=4000
PartitionName=all Nodes=one Default=YES
";

#[test]
#[ignore = "needs root, iproute2 and slurm-wlm"]
fn a_burst_grows_the_mesh_by_three_batch_jobs_and_back_though_its_leader_is_killed() -> Result {
    let (lan, home) = (Lan::new(1)?, Folder::new());
    let (host, cluster) = (lan.hosts().remove(0), home.join("slurm.conf"));
    home.add("slurm.conf", CLUSTER.replace("HOME", home.path()));
    // The namespace has no control groups mounted, which only this choice lets pass.
    home.add("cgroup.conf", "CgroupPlugin=cgroup/v1");
    let slurm = |words: &[&str]| {
        let mut command = host.command(words[0]);
        command.args(&words[1..]).env("SLURM_CONF", &cluster);
        command
    };
    let _servers = [
        Server::start(&mut slurm(&["slurmctld", "-D"]))?,
        Server::start(&mut slurm(&["slurmd", "-D", "-N", "one"]))?,
    ];
    until("Slurm has its node", || {
        Ok(run(&mut slurm(&["sinfo", "--noheader", "--format=%T"]))?.stdout == b"idle\n")
    })?;

    let config = write_config(&home, "provider = 'slurm'");
    let mut nodes = mesh_with([host.clone(), host.clone()], |daemon| {
        daemon.args(["--config", &config]).env("SLURM_CONF", &cluster).env("TMPDIR", home.path())
    })?;
    let jobs = || Ok(run(&mut slurm(&["squeue", "--noheader"]))?.text()?.lines().count());
    burst(&mut nodes, jobs)?;

    let provide = |verb| {
        let variables = [
            ("MESH_MACHINE", "mesh-1"),
            ("MESH_PREFIX", "mesh-"),
            ("MESH_OPTIONS", "--hold --time=1"),
            ("MESH_GPUS", "0"),
            ("MESH_SLURM_EXPORT", "OTHER,WANTED"),
            ("WANTED", "1"),
            ("PRIVATE", "two\nlines"),
        ];
        let mut command = slurm(&[repository("configs/providers/slurm").to_str().unwrap(), verb]);
        run(command.envs(variables).env("MESH_SLOTS", "1").env("MESH_MEMORY_MIB", "9"))?.text()
    };
    assert_eq!([provide("start")?, provide("start")?, provide("list")?], ["", "", "mesh-1 PENDING"]);
    let saved = files_below(home.path().as_ref()).into_iter().filter(|path| path.ends_with("environment"));
    let saved = Vec::from_iter(
        saved.flat_map(std::fs::read).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
    );
    let held = saved.iter().find(|variables| variables.contains("MESH_MACHINE=mesh-1\0")).unwrap();
    assert!(held.contains("WANTED=1") && !held.contains("PRIVATE"), "{held}");
    assert_eq!([provide("stop")?, provide("stop")?, provide("list")?], ["", "", ""]);
    Ok(())
}
