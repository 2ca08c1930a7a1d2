//! Results as they come, and what a stopped job keeps.

use mesh_testnet::Node;

use crate::support::*;

/// Each command notes that it ran. The third waits for `$GATE/go`.
const WORK: &str = r#"work="echo {} >>$GATE/ran; [ {#} != 3 ] || until [ -e $GATE/go ]; do sleep 0.05; done; echo {} | tee {}.out";"#;

#[test]
fn a_cancelled_job_keeps_its_records_and_a_retry_runs_only_the_rest() -> Result {
    let node = Node::start(ONE_SLOT)?;
    for source in ["--range 1..5", "--range 1..5 --batch 4", "--lines list --batch 2", "in --batch 5"] {
        let script = format!(
            r#"{WORK} seq 5 >list; mkdir in; touch in/{{1..5}}; job=$(meshctl submit exec {source} --detach -- "$work")
            await "meshctl get job:$job --out early && grep 2 early/stdout"; echo early/files/*
            await "meshctl status $job | grep 'running  3, on '"
            meshctl cancel $job; meshctl get job:$job --out part; xargs <part/stdout
            again=$(meshctl retry $job --detach); await '[ $(grep -c 3 $GATE/ran) = 2 ]'; meshctl cancel $again
            meshctl get job:$again --out part; touch $GATE/go; meshctl retry $again --out whole >&2; xargs <whole/stdout; ls whole/files | xargs; sort $GATE/ran | xargs"#
        );
        let expected = "early/files/1.out early/files/2.out\n1 2\n1 2 3 4 5\n1.out 2.out 3.out 4.out 5.out\n1 2 3 3 3 4 5";
        assert_eq!(bash(&node, &Folder::new(), &script)?, expected, "{source}");
    }
    Ok(())
}

#[test]
fn a_cancel_keeps_what_a_batch_has_finished_since_its_last_checkpoint() -> Result {
    let script = r#"job=$(meshctl submit exec --range 1..300 --batch 300 --detach -- \
            "[ {} != 290 ] || { touch $GATE/there; sleep 1000; }; printf '%100000s\n' {}")
        await '[ -e $GATE/there ]'; meshctl cancel $job; meshctl get job:$job --out out; wc -l <out/stdout"#;
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "289");
    Ok(())
}

#[test]
fn out_and_logs_show_records_while_others_run() -> Result {
    let script = format!(
        r#"{WORK} meshctl submit exec --range 1..4 --out out -- "$work" >&2 & submit=$!
        await '[ -e out/files/2.out ]'; meshctl logs --follow $(meshctl jobs | awk 'END {{ print $1 }}') >log & logs=$!
        await 'grep -x 2 log'; touch $GATE/go; wait $submit; wait $logs; grep -x . log | xargs; xargs <out/stdout"#
    );
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), &script)?, "1 2 3 4\n1 2 3 4");
    Ok(())
}

#[test]
fn a_cancel_during_the_merge_command_keeps_the_collected_output() -> Result {
    let script = r#"job=$(meshctl submit exec --range 1..3 --merge "touch $GATE/began; sleep 1000" --detach -- echo {})
        await '[ -e $GATE/began ]'; meshctl cancel $job; meshctl get job:$job --out out; xargs <out/stdout"#;
    assert_eq!(bash(&Node::start(ONE_SLOT)?, &Folder::new(), script)?, "1 2 3");
    Ok(())
}
