//! The Python package, as pip has installed it.

use mesh_testnet::{mesh, program_path, run};

use crate::support::*;

#[test]
#[ignore = "needs the Python package in target/peers"]
fn its_own_tests_pass_against_two_nodes() -> Result {
    let nodes = mesh(2, ONE_SLOT)?;
    let mut python = nodes[0].with_tools(program_path("../peers/bin/python"));
    let output = run(python.args(["-B", "-m", "unittest"]).current_dir(repository("python/tests")))?;
    assert!(output.code == Some(0) && !output.stderr.contains("Ran 0 tests"), "{}", output.stderr);
    Ok(())
}
