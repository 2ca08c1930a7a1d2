//! The dashboard in headless browsers. This makes the jobs, and `node/dashboard/tests` looks at them.

use mesh_testnet::{mesh, run};
use serde_json::json;

use crate::support::*;

/// It would run if it were ever taken for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
#[ignore = "needs MESH_TEST_DATA, Chromium and npm"]
fn every_page_works_in_chromium_and_runs_nothing_that_a_user_supplied() -> Result {
    every_page_works("chromium")
}

#[test]
#[ignore = "needs MESH_TEST_DATA, Firefox and npm"]
fn every_page_works_in_firefox_too() -> Result {
    every_page_works("firefox")
}

fn every_page_works(browser: &str) -> Result {
    let (nodes, input) = (mesh(2, ONE_SLOT)?, Folder::new());
    for photo in files_below(&test_data().join("photos")) {
        input.add(format!("photos/{}", photo.file_name().unwrap().display()), std::fs::read(photo)?);
    }
    std::fs::rename(input.join("photos/coco-253955.jpg"), input.join(&format!("photos/{MARKUP}.jpg")))?;
    input.add(format!("photos/{MARKUP}.html"), MARKUP);
    let points =
        (0..600 * 40).map(|index| format!("{}.5,{}.5,{}\n", index % 600, index / 600, 100 + index % 600));
    input.add("slope.csv", points.collect::<String>());
    input.add(
        "toy.pcfg",
        "S -> N V [1.0]\nN -> 'dogs' [0.5] | '<b>cats</b>' [0.5]\nV -> 'bark' [0.5] | 'chase' N [0.5]\n",
    );
    input.add("lines.txt", "dogs bark\ndogs chase <b>cats</b>\nbark bark\n");
    let submit = |words: &[&str]| {
        run(nodes[0].ctl_command().args(["submit", "--detach"]).args(words).current_dir(input.path()))?.text()
    };
    // Its two commands wait for each other, so one has to be stolen.
    let meeting = format!("cd {}; touch {{}}; until [ -e 1 -a -e 2 ]; do sleep 0.1; done", input.path());
    let script = format!("{meeting}; echo '{MARKUP}' | tee /dev/stderr $MESH_OUT/{{}}.html");
    let jobs = json!({
        "faces": submit(&["faces", CASCADE, "photos"])?,
        "terrain": submit(&["terrain", "slope.csv", "--crs=EPSG:32632", "--radius=1.5", "--layers=dsm,count"])?,
        "parse": submit(&["parse", "lines.txt", "--grammar=toy.pcfg"])?,
        "stream": submit(&["stream", "lines.txt", "--reducers=5", "--mapper=sed s/.*/only/"])?,
        "exec": submit(&["exec", "--range=1..2", "--", &script])?,
    });
    for job in jobs.as_object().unwrap().values() {
        nodes[0].ctl(["wait", job.as_str().unwrap()])?;
    }
    let waiting = submit(&["exec", "--range=1..1", "--label=room=attic", "--", "true"])?;
    let look = |tests: &str, failing: &str| -> Result {
        let link = nodes[1].ctl(["view"])?.text()?;
        let given = json!({"browser": browser, "link": link, "jobs": jobs, "waiting": waiting, "failing": failing, "markup": MARKUP});
        let mut node = nodes[1].with_tools("node");
        let output = run(node
            .arg(repository("node/dashboard/tests").join(tests))
            .env("MESH_TEST_GIVEN", given.to_string()))?;
        assert_eq!(output.code, Some(0), "{}{}", String::from_utf8_lossy(&output.stdout), output.stderr);
        Ok(())
    };
    ["arithmetic.js", "pages.js"].into_iter().try_for_each(|tests| look(tests, ""))?;
    let script = format!(
        r#"[ {{}} = 2 ] && sleep 600; printf "\033[31mred alert\033[0m" >&2; false {} the end"#,
        "word ".repeat(60)
    );
    look("troubles.js", &submit(&["exec", "--range=1..2", "--retries=0", "--", "sh", "-c", &script])?)?;
    assert_eq!(nodes[0].status(&waiting)?["state"], "cancelled");
    Ok(())
}
