//! The GPU mapper, with the host shim in place of a GPU.

use mesh_cuda::Stream;
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::{Device, TaskError, run_alone};

use crate::drawn::album;
use crate::support::{prepare, run, store_job, try_run, workload_on_shim};

#[test]
fn a_gpu_mapper_gives_the_cpus_result_id() {
    let mut input = album(4);
    input.insert("album/01-bad.jpg".into(), b"junk".to_vec());
    for flags in
        [&["--annotate", "--xml"][..], &["--cascade", "lbpcascade_frontalface", "--min-neighbors", "0"]]
    {
        let on_gpu = try_run(prepare(flags).unwrap(), &input, Device::Gpu(0)).unwrap().finish;
        assert!(on_gpu.tallies["faces"] > 0);
        assert_eq!(on_gpu.result.id, run(flags, &input).finish.result.id);
    }
}

#[test]
fn a_sound_device_passes_its_self_test() {
    assert_eq!(workload_on_shim().test_gpu(0), Some(Ok(())));
}

#[test]
fn a_missing_or_failing_gpu_is_blamed_and_not_the_job() {
    let without_kernels = mesh_faces::workload_on(|_| Ok(Stream::on_shim(&[])));
    for workload in [mesh_faces::workload(), without_kernels] {
        assert!(workload.test_gpu(u16::MAX).unwrap().is_err());
        let mut chunks = MemoryChunks::default();
        let job = store_job(prepare(&[]).unwrap(), &album(1), &mut chunks);
        let outcome = run_alone(&*workload, &job, Device::Gpu(u16::MAX), &mut chunks);
        assert!(matches!(outcome, Err(TaskError::Gpu(_))), "{outcome:?}");
    }
}
