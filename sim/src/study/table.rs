//! Compares the policies, each at the best of a grid of settings.

use mesh_protocols::job::{Policy, Scheduling};

use super::{Outcome, Study};

const GAIN_PERCENTS: [u32; 8] = [2400, 2800, 3000, 3200, 3400, 3600, 4000, 4400];
/// Under `threshold` the CPUs pass work on, so they are to be dealt more.
const THRESHOLD_GAIN_PERCENTS: [u32; 6] = [1, 200, 400, 800, 1600, 2400];
const THRESHOLD_PERCENTS: [u32; 10] = [90, 100, 110, 120, 130, 145, 160, 200, 250, 300];

/// Gives `print` the lines of a Markdown table. A policy keeps its settings when the mesh changes.
pub fn compare(
    seed: u64,
    policies: &[Policy],
    threads: usize,
    mut print: impl FnMut(&str),
) -> Result<(), String> {
    print("| Mesh | `--policy` | Time | Bound | Over it |\n| --- | --- | ---: | ---: | ---: |");
    let mut tuned = Vec::new();
    for &policy in policies {
        let (scheduling, outcome) = best(&Study::new(seed), policy, threads)?;
        print(&row("As in the study", scheduling, &outcome));
        tuned.push(scheduling);
    }
    let changed = [
        ("One GPU at half speed", Study::new(seed).with_slow_gpu()),
        ("One node joins after 100 s", Study::new(seed).with_latecomer()),
    ];
    for (name, study) in changed {
        for &scheduling in &tuned {
            print(&row(name, scheduling, &Study { scheduling, ..study.clone() }.run()?));
        }
    }
    Ok(())
}

fn settings(policy: Policy) -> Vec<Scheduling> {
    let with =
        |gain, threshold_percent| Scheduling { policy, gpu_gain_percent: Some(gain), threshold_percent };
    match policy {
        Policy::Steal => vec![Scheduling::default()],
        Policy::Static | Policy::Interleave => GAIN_PERCENTS.map(|gain| with(gain, 100)).into(),
        Policy::Threshold => THRESHOLD_GAIN_PERCENTS
            .into_iter()
            .flat_map(|gain| THRESHOLD_PERCENTS.map(|threshold| with(gain, threshold)))
            .collect(),
    }
}

/// Runs every setting of the policy, several at once.
fn best(study: &Study, policy: Policy, threads: usize) -> Result<(Scheduling, Outcome), String> {
    let settings = settings(policy);
    let run = |&scheduling: &Scheduling| Ok((scheduling, Study { scheduling, ..study.clone() }.run()?));
    let outcomes = std::thread::scope(|scope| {
        let shares = settings.chunks(settings.len().div_ceil(threads));
        let runs =
            Vec::from_iter(shares.map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(run)))));
        runs.into_iter()
            .flat_map(|run| run.join().expect("a panic ends the program"))
            .collect::<Result<Vec<_>, String>>()
    })?;
    Ok(outcomes.into_iter().min_by_key(|(_, outcome)| outcome.took).expect("each policy has a setting"))
}

fn row(mesh: &str, scheduling: Scheduling, outcome: &Outcome) -> String {
    let factor = |percent| f64::from(percent) / 100.0;
    let mut flags = format!("{:?}", scheduling.policy).to_lowercase();
    flags.extend(scheduling.gpu_gain_percent.map(|gain| format!(" --gpu-gain {}", factor(gain))));
    flags.extend(
        (scheduling.policy == Policy::Threshold)
            .then(|| format!(" --threshold {}", factor(scheduling.threshold_percent))),
    );
    let (took, bound, excess) =
        (outcome.took.as_secs_f64(), outcome.bound.as_secs_f64(), (outcome.ratio() - 1.0) * 100.0);
    format!("| {mesh} | `{flags}` | {took:.1} s | {bound:.1} s | {excess:.1}% |")
}
