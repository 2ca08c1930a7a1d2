//! What depends on the worker's process: its environment and its memory. Each test runs again in a child.

use std::env;
use std::process::Command;

use mesh_haar::Isa;
use mesh_workload::{Device, TaskError};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::drawn::album;
use crate::support::{prepare, run, try_run};

const CHILD_VARIABLE: &str = "MESH_TEST_CHILD";

/// In the parent, runs the calling test alone with `MESH_ISA` set to each name, and returns false.
fn is_child(isa_names: &[&str]) -> bool {
    if env::var_os(CHILD_VARIABLE).is_some() {
        return true;
    }
    let thread = std::thread::current();
    for name in isa_names {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread.name().unwrap()]).env(CHILD_VARIABLE, "1").env("MESH_ISA", name);
        let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
    }
    false
}

#[test]
fn a_forced_path_is_used_or_replaced_with_a_note() {
    if is_child(&["avx512", "avx2", "portable"]) {
        let isa: Isa = env::var("MESH_ISA").unwrap().parse().unwrap();
        let outcome = run(&[], &album(1));
        assert_eq!(outcome.finish.tallies["faces"], 2);
        assert_eq!(outcome.notes.len(), usize::from(!isa.is_available()), "{:?}", outcome.notes);
    }
}

#[test]
fn an_unknown_path_is_the_nodes_fault() {
    if is_child(&["mmx"]) {
        let error = try_run(prepare(&[]).unwrap(), &album(1), Device::Cpu).err();
        assert!(matches!(&error, Some(TaskError::Node(line)) if line.contains("MESH_ISA")), "{error:?}");
    }
}

#[test]
fn a_lack_of_memory_is_the_nodes_fault() {
    if is_child(&[""]) {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
        let limit = Some(pages * rustix::param::page_size() as u64 + (300 << 20));
        setrlimit(Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();
        let input = [("large.pgm".into(), b"P5 15000 16000 255 ...".to_vec())].into();
        let error = try_run(prepare(&[]).unwrap(), &input, Device::Cpu).err();
        assert!(matches!(error, Some(TaskError::Node(_))), "{error:?}");
    }
}
