//! Where `faces` gets its default detector.

use mesh_testnet::{program, run};

use crate::support::*;

const MODEL: &str = "meshd/models/yunet_n_640_640.onnx";

fn submit(input: &str, cache: &Folder, out: &Folder) -> Result<mesh_testnet::Output> {
    let words = ["submit", "faces", input, "--local", "--out", out.path()];
    run(program("meshctl").args(words).env("XDG_CACHE_HOME", cache.path()))
}

#[test]
fn without_the_model_the_job_refuses_and_says_where_to_put_it() -> Result {
    let (input, cache, out) = (Folder::of_pictures(1, 30), Folder::new(), Folder::new());
    assert_refused(&submit(input.path(), &cache, &out)?, 1, &[&cache.join(MODEL), "--cascade"]);
    assert!(out.files().is_empty());
    Ok(())
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn with_no_flag_the_model_in_the_cache_is_used() -> Result {
    let (photo, cache, out) = (test_data().join("photos/coco-253955.jpg"), Folder::new(), Folder::new());
    cache.add(MODEL, std::fs::read(test_data().join("yunet/yunet_n_640_640.onnx"))?);
    let output = submit(&photo.to_string_lossy(), &cache, &out)?;
    assert!(output.code == Some(0) && format!("{output:?}").contains(", by YuNet: "), "{output:?}");
    assert!(out.lines("faces.jsonl")[0]["faces"][0]["landmarks"].is_object());
    Ok(())
}
