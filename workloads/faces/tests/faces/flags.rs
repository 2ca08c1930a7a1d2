//! Flags and cascades, good and bad.

use mesh_workload::{CliError, Device, TaskError};
use opencv::core::Size;

use crate::drawn::{OPENCV_DATA, Reference, album};
use crate::support::{Outcome, boxes, prepare, prepare_exactly, run, try_run};

/// Runs the job, and checks that it finds something and just what OpenCV does.
fn run_like(flags: &str, reference: Reference) -> Outcome {
    let album = album(2);
    let outcome = run(&flags.split(' ').collect::<Vec<_>>(), &album);
    let found: Vec<_> = outcome.lines("faces.jsonl").iter().map(boxes).collect();
    assert_eq!(found, reference.boxes(&album), "{flags}");
    assert!(!found.concat().is_empty(), "{flags}");
    outcome
}

#[test]
fn each_flag_reaches_the_detector() {
    let default = Reference::DEFAULT;
    run_like(
        "--scale-factor 1.23 --min-neighbors 0",
        Reference { scale_factor: 1.23, min_neighbors: 0, ..default },
    );
    let (min_size, max_size) = (Size::new(20, 62), Size::new(75, 75));
    run_like("--min-size 20x62 --max-size 75", Reference { min_size, max_size, ..default });
    let cascade = "haarcascades/haarcascade_frontalface_alt2.xml";
    assert!(run_like("--cascade frontalface_alt2", Reference { cascade, ..default }).notes.is_empty());
}

#[test]
fn any_flag_that_only_a_cascade_has_chooses_the_usual_one() {
    let usual = prepare(&["--cascade", "frontalface_default"]).unwrap();
    assert_eq!(usual.params["method"], "the cascade frontalface_default");
    for flag in ["--scale-factor=1.1", "--min-neighbors=3"] {
        let prepared = prepare_exactly(&[flag]).unwrap();
        assert_eq!((&prepared.params, &prepared.files), (&usual.params, &usual.files));
    }
}

#[test]
fn a_shipped_cascade_has_three_spellings() {
    let path = format!("{OPENCV_DATA}/haarcascades/haarcascade_eye.xml");
    for name in ["eye", "haarcascade_eye.xml", &path] {
        assert_eq!(prepare(&["--cascade", name]).unwrap().files["cascade"], std::fs::read(&path).unwrap());
    }
}

#[test]
fn other_kinds_of_cascade_go_to_opencv_with_a_note() {
    let lbp = Reference {
        cascade: "lbpcascades/lbpcascade_frontalface.xml",
        min_neighbors: 0,
        ..Reference::DEFAULT
    };
    let notes = run_like("--cascade lbpcascade_frontalface --min-neighbors 0", lbp).notes;
    assert!(matches!(&notes[..], [note] if note.contains("LBP") && note.contains("OpenCV")), "{notes:?}");

    let outcome = run(&["--cascade", "licence_plate_rus_16stages"], &album(1));
    assert!(matches!(&outcome.notes[..], [note] if note.contains("old XML layout")), "{:?}", outcome.notes);
    assert_eq!(outcome.finish.tallies["images"], 1);
}

#[test]
fn a_bad_value_gives_one_line_that_names_its_flag() {
    let cases = [
        ("--scale-factor", &["1", "0.5", "-2", "nan", "inf", "fast", ""][..]),
        ("--min-neighbors", &["-1", "1.5", "4294967295"]),
        ("--min-size", &["-3", "30x", "x", "1x2x3", "40000", "a\nb"]),
        ("--max-size", &["29", "100x10", "big"]),
    ];
    for (flag, values) in cases {
        for value in values {
            let Err(CliError::Usage(line)) = prepare(&[flag, value]) else { panic!("{flag} {value}") };
            assert!(line.starts_with(flag) && !line.contains('\n'), "{line}");
        }
    }
}

#[test]
fn a_missing_or_bad_cascade_gives_one_line_that_says_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let whole = &prepare(&["--cascade", "eye"]).unwrap().files["cascade"];
    for (name, bytes) in [("empty", &[][..]), ("half", &whole[..whole.len() / 2]), ("text", b"no\ncascade")] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    for name in ["empty", "half", "text", "missing", "haarcascade_eye.xml", ""] {
        let path = folder.path().join(name);
        let path = path.to_str().unwrap();
        let Err(CliError::File(line)) = prepare(&["--cascade", path]) else { panic!("{name}") };
        assert!(line.contains(path) && line.contains("give --cascade") && !line.contains('\n'), "{line}");
    }
}

#[test]
fn the_plan_fails_a_job_whose_cascade_or_parameters_cannot_work() {
    let hollow_lbp = "<?xml version=\"1.0\"?>\n<opencv_storage><cascade><stageType>BOOST</stageType>\
                      <featureType>LBP</featureType></cascade></opencv_storage>\n";
    let failure = |cascade: &'static str, scale_factor: f64| {
        let mut prepared = prepare(&[]).unwrap();
        prepared.files.insert("cascade", cascade.into());
        prepared.params["scale_factor"] = scale_factor.into();
        match try_run(prepared, &album(1), Device::Cpu).err() {
            Some(TaskError::Job(line)) if !line.contains('\n') => line,
            other => panic!("{other:?}"),
        }
    };
    assert!(failure(hollow_lbp, 1.1).contains("OpenCV cannot load the cascade"));
    assert!(failure("%YAML:1.0\nstages: [", 1.1).contains("OpenCV cannot load the cascade"));
    assert!(failure("junk", 1.1).contains("not a valid cascade"));
    assert!(failure(hollow_lbp, 1.0).contains("scale factor"));
}
