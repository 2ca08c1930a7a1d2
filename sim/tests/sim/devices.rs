//! CPUs and GPUs together. The checkers see to it that no core is handed out twice.

use mesh_protocols::job::{DeviceChoice, JobSpec, Policy, Scheduling};
use mesh_protocols::membership::Timing;
use mesh_protocols::worker::{Device, DeviceKind};
use mesh_sim::program;
use mesh_sim::study::{Outcome, Study};
use mesh_sim::world::Shape;

use crate::support::*;

fn outcome(study: Study) -> Outcome {
    study.run().unwrap_or_else(|journal| panic!("{study:?}\n{journal}"))
}

fn node(slots: u16, gpus: u16) -> Shape {
    Shape { slots, gpus, ..Shape::default() }
}

/// The settings are the best that `mesh-sim --study` finds.
#[test]
fn stealing_is_near_the_bound_and_ahead_of_the_studys_policies() {
    let stealing = outcome(Study::new(0));
    assert!((1.0..1.05).contains(&stealing.ratio()), "{}", stealing.ratio());
    for (policy, gain, threshold_percent) in
        [(Policy::Static, 3600, 100), (Policy::Interleave, 3200, 100), (Policy::Threshold, 1, 110)]
    {
        let scheduling = Scheduling { policy, gpu_gain_percent: Some(gain), threshold_percent };
        let dealt = outcome(Study { scheduling, ..Study::new(0) });
        assert!(dealt.took > stealing.took && dealt.ratio() < 1.2, "{policy:?}: {}", dealt.ratio());
    }
}

#[test]
fn stealing_needs_no_tuning_for_a_slow_gpu_or_a_latecomer() {
    for study in [Study::new(1).with_slow_gpu(), Study::new(2).with_latecomer()] {
        let ratio = outcome(study).ratio();
        assert!((1.0..1.1).contains(&ratio), "{ratio}");
    }
}

#[test]
fn unlike_nodes_and_several_gpus_are_all_kept_busy() {
    let nodes = vec![node(32, 0), node(1, 1), Shape { gpu_slowness: 3, ..node(8, 3) }, node(16, 0)];
    let ratios = [5, 6, 7, 8, 9, 10].map(|seed| {
        let ran = outcome(Study { sentences: 2500, nodes: nodes.clone(), ..Study::new(seed) });
        let (cpu, gpu) = (ran.progress.devices.cpu, ran.progress.devices.gpu);
        let [cpus, gpus] = [cpu, gpu].map(|work| work.busy_us as f64 / ran.took.as_micros() as f64);
        assert!((47.0..=53.0).contains(&cpus) && (3.7..=4.0).contains(&gpus), "{cpus} and {gpus}");
        assert!(cpu.records + gpu.records == 2500 && cpu.records > gpu.records, "{cpu:?} and {gpu:?}");
        ran.ratio()
    });
    // One run lies anywhere from 1.04 to 1.10, by its last tasks.
    assert!(
        ratios.iter().sum::<f64>() / 6.0 < 1.075 && ratios.iter().all(|&ratio| ratio < 1.11),
        "{ratios:?}"
    );
}

/// There is a slot for each sentence, and a long one takes a CPU half a minute.
#[test]
fn the_end_does_not_wait_for_a_long_task_on_a_cpu() {
    for nodes in [vec![node(48, 1)], vec![node(48, 0), node(1, 1)]] {
        let times = |speculates| {
            (0..6)
                .map(|seed| {
                    outcome(Study { sentences: 40, nodes: nodes.clone(), speculates, ..Study::new(seed) })
                        .took
                })
                .collect::<Vec<_>>()
        };
        let (with, without) = (times(true), times(false));
        assert!(with.iter().all(|&took| took < seconds(10)), "{with:?}");
        assert!(without.iter().any(|&took| took > seconds(15)), "{without:?}");
    }
}

#[test]
fn static_gives_the_cpus_their_fixed_share() {
    let scheduling =
        Scheduling { policy: Policy::Static, gpu_gain_percent: Some(900), ..Scheduling::default() };
    let ran = outcome(Study {
        sentences: 200,
        nodes: vec![node(4, 1), node(5, 2), node(7, 0)],
        scheduling,
        ..Study::new(0)
    });
    assert_eq!(ran.progress.devices.cpu.records, 200 * 13 / (13 + 3 * 9));
}

#[test]
fn timings_are_gossiped_and_set_the_share_of_a_later_job() {
    run(&[node(2, 0), node(1, 1)], async |sim| {
        finish(sim, 0, submit(sim, 100, 200, |_| {}).await).await;
        sim.sleep(seconds(3)).await;
        let profile = sim.with(|world| views(world, 0)).remove(1).profile.unwrap();
        let gpu = profile.abilities.iter().find(|able| able.device == Device::Gpu(0)).unwrap();
        let [timing @ Timing { kind: DeviceKind::Gpu, .. }] = gpu.timings[..] else { panic!("{gpu:?}") };
        // Two slots share it, and it is four times as fast as a slot.
        assert!((160..240).contains(&timing.time(2).as_millis()), "{timing:?}");
        let job = submit(sim, 600, 200, |spec| spec.scheduling.policy = Policy::Interleave).await;
        let on_gpu = finish(sim, 0, job).await.progress.devices.gpu.records;
        assert!((380..420).contains(&on_gpu), "{on_gpu}");
    });
}

#[test]
fn a_job_for_cpus_gets_the_core_that_feeds_a_gpu() {
    run(&[node(1, 1)], async |sim| {
        submit(sim, 4000, 250, |_| {}).await;
        sim.sleep(seconds(2)).await;
        let short = submit(sim, 10, 100, |spec| spec.device = DeviceChoice::Cpu).await;
        let took = time_left(sim, short).await;
        assert!(took < seconds(5), "{took:?}");
    });
}

fn program_with(gpus: u16, are_optional: bool) -> impl Fn(&mut JobSpec) {
    move |spec| {
        program::adapt(spec);
        (spec.needs.gpus, spec.needs.gpus_are_optional, spec.priority) = (gpus, are_optional, gpus.into());
    }
}

#[test]
fn an_urgent_program_that_needs_two_gpus_keeps_those_that_come_free() {
    run(&[node(2, 2)], async |sim| {
        submit(sim, 400, 250, program_with(1, false)).await;
        sim.sleep(seconds(2)).await;
        let took = time_left(sim, submit(sim, 1, 100, program_with(2, false)).await).await;
        assert!(took < seconds(3), "{took:?}");
    });
}

#[test]
fn a_program_on_the_cpu_leaves_a_slot_to_its_gpu() {
    run(&[node(2, 1)], async |sim| {
        let (job, began) = (submit(sim, 200, 100, program_with(1, true)).await, sim.now());
        let gpu = finish(sim, 0, job).await.progress.devices.gpu;
        let share = gpu.busy_us as f64 / (sim.now() - began).as_micros() as f64;
        assert!(share > 0.85, "{share}");
    });
}

/// Each job is 20 seconds of the GPU's time.
#[test]
fn kernels_and_commands_take_turns_on_a_gpu() {
    run(&[node(4, 1)], async |sim| {
        let began = sim.now();
        let kernels = submit(sim, 400, 200, |spec| spec.device = DeviceChoice::Gpu).await;
        let commands = submit(sim, 200, 100, |spec| {
            program_with(1, false)(spec);
            spec.priority = 0;
        })
        .await;
        for job in [commands, kernels] {
            finish(sim, 0, job).await;
            assert!(sim.now() - began > seconds(25), "{:?}", sim.now() - began);
        }
        assert!((seconds(40)..seconds(46)).contains(&(sim.now() - began)), "{:?}", sim.now() - began);
    });
}

#[test]
fn a_job_with_kernels_goes_on_on_cpus_while_a_command_has_the_gpu() {
    run(&[node(2, 1)], async |sim| {
        submit(sim, 1, 200_000, |spec| {
            program_with(1, false)(spec);
            spec.limits.time_ms = 300_000;
        })
        .await;
        sim.sleep(seconds(3)).await;
        let (began, job) = (sim.now(), submit(sim, 100, 100, |_| {}).await);
        assert_eq!(finish(sim, 0, job).await.progress.devices.cpu.records, 100);
        assert!(sim.now() - began < seconds(15), "{:?}", sim.now() - began);
    });
}

#[test]
fn a_gpu_that_reports_errors_is_used_again_once_they_stop() {
    run(&[node(2, 1)], async |sim| {
        sim.world().weather.gpu_faults = 1.0;
        let done = finish(sim, 0, submit(sim, 400, 200, |_| {}).await).await;
        assert_eq!(done.progress.devices.cpu.records, 400);
        sim.world().weather.gpu_faults = 0.0;
        let job = submit(sim, 100, 200, |spec| spec.device = DeviceChoice::Gpu).await;
        assert_eq!(finish(sim, 0, job).await.progress.devices.gpu.records, 100);
    });
}
