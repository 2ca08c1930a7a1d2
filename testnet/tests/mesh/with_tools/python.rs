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

#[test]
#[ignore = "needs the Python package in target/peers"]
fn a_program_that_knows_one_address_outlives_that_node() -> Result {
    let nodes = mesh(3, ONE_SLOT)?;
    let script = "import meshd, os, sys
job = meshd.Mesh(url=sys.argv[1], token=sys.argv[2]).submit('exec', range='1..2', command='echo {}')
os.kill(int(sys.argv[3]), 9)
print(list(job.wait().lines('stdout')))";
    let url = format!("mesh://{}", nodes[0].own()?["addresses"][0].as_str().unwrap());
    let mut python = nodes[0].with_tools(program_path("../peers/bin/python"));
    python.args(["-c", script, &url, &nodes[0].access()?.1, &nodes[0].pid()?.to_string()]);
    assert_eq!(run(&mut python)?.text()?, "['1', '2']");
    Ok(())
}
