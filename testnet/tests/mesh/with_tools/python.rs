//! The Python package, as pip has installed it.

use std::process::Command;

use mesh_testnet::{Node, mesh, program_path, run, run_unlimited};

use crate::support::*;

fn python(node: &Node) -> Command {
    let mut python = node.with_tools(program_path("../peers/bin/python"));
    python.env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

/// pytest fails if it finds no test.
fn pass(files: &[&str]) -> Result {
    let nodes = mesh(2, ONE_SLOT)?;
    let mut pytest = python(&nodes[0]);
    let output =
        run_unlimited(pytest.args(["-m", "pytest"]).args(files).current_dir(repository("python/tests")))?;
    assert_eq!(output.code, Some(0), "{}{}", String::from_utf8_lossy(&output.stdout), output.stderr);
    Ok(())
}

#[test]
#[ignore = "needs the Python package in target/peers"]
fn the_tests_of_jobs_and_of_the_executor_pass() -> Result {
    pass(&["test_mesh.py", "test_contract.py", "test_calls.py"])
}

#[test]
#[ignore = "needs the Python package in target/peers"]
fn the_tests_of_joblib_and_dask_pass() -> Result {
    pass(&["test_joblib.py", "test_dask.py"])
}

#[test]
#[ignore = "needs the Python package in target/peers"]
fn the_tests_of_snakemake_pass() -> Result {
    pass(&["test_snakemake.py"])
}

#[test]
#[ignore = "needs the Python package in target/peers"]
fn the_death_of_a_node_changes_no_answer() -> Result {
    let mut nodes = mesh(2, ONE_SLOT)?;
    let kinds = [("serial", "50"), ("trivial", "5000"), ("graph", "5"), ("array", "10"), ("search", "100")];
    for (turn, (work, size)) in kinds.into_iter().enumerate() {
        nodes.push(nodes[0].invite(ONE_SLOT)?);
        nodes.iter().try_for_each(|node| node.await_alive(3))?;
        // Every other victim is the node that the program talks to.
        let victim = nodes.remove(turn % 2);
        let mut program = python(if turn % 2 == 0 { &victim } else { &nodes[0] });
        program.arg(repository("testnet/peers/python_work.py"));
        run(program.args([work, size, "meshd", &victim.pid()?.to_string()]))?.text()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the Python package in target/peers"]
fn a_program_that_knows_one_address_outlives_that_node() -> Result {
    let nodes = mesh(3, ONE_SLOT)?;
    let script = "import meshd, os, sys
job = meshd.Mesh(url=sys.argv[1], token=sys.argv[2]).submit('exec', range='1..2', command='echo {}')
os.kill(int(sys.argv[3]), 9)
print(list(job.wait().lines('stdout')))";
    let url = format!("mesh://{}", nodes[0].own()?["addresses"][0].as_str().unwrap());
    let mut python = python(&nodes[0]);
    python.args(["-c", script, &url, &nodes[0].access()?.1, &nodes[0].pid()?.to_string()]);
    assert_eq!(run(&mut python)?.text()?, "['1', '2']");
    Ok(())
}
