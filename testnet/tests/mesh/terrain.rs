//! `terrain` on real daemons.

use mesh_lidar::synthetic::{Recipe, point};
use mesh_testnet::{Node, mesh, until};

use crate::support::*;

/// Tiles of 100 m, each of whose sums reach the others', and one that is cut short.
fn survey() -> Folder {
    let (folder, recipe) =
        (Folder::new(), Recipe { keys: vec![(1024, 1), (3072, 32632)], ..Recipe::default() });
    for tile in 0..100u32 {
        let one = |index: u32| {
            let [x, y] = [(tile % 10, 7919), (tile / 10, 6007)]
                .map(|(place, step)| f64::from(place * 10_000 + index * step % 9973) / 100.0);
            point(500_000.0 + x, 5_400_000.0 + y, 200.0 + x / 9.0 + f64::from(index % 5))
        };
        let file = recipe.write(&Vec::from_iter((0..11_000).map(one)));
        folder.add(format!("{tile:02}.las"), &file[..if tile == 55 { 9000 } else { file.len() }]);
    }
    folder
}

#[test]
fn one_node_and_three_with_a_kill_give_one_result() -> Result {
    let (input, out) = (survey(), Folder::new());
    let submit = ["submit", "terrain", input.path(), "--radius", "3"];
    let alone = Node::start(ONE_SLOT)?.ctl(submit.iter().chain(&["--out", out.path()]))?;
    assert_eq!((alone.code, out.files().len()), (Some(3), 10), "{alone:?}");
    assert!(alone.stderr.contains("--dtm opening") && alone.stderr.contains("99 files"), "{alone:?}");
    assert_eq!(out.lines("errors.jsonl")[0]["key"], "55.las");

    let mut nodes = mesh(3, ONE_SLOT)?;
    let (job, victim) = (nodes[0].ctl(submit.iter().chain(&["--detach"]))?.text()?, nodes[0].id()?);
    until("the first node has made some sums", || {
        let status = nodes[1].status(&job)?;
        Ok(status["records"]["done"] != 0 && !status["nodes"][&victim].is_null() || status["state"] == "done")
    })?;
    nodes[0].kill();
    let together = nodes[2].ctl(["wait", &job])?;
    assert_eq!((together.code, together.stdout), (alone.code, alone.stdout));
    Ok(())
}
