//! How well the ground is found.

use std::collections::BTreeMap;

use mesh_lidar::Point;
use mesh_lidar::synthetic::point;

use crate::support::*;

fn worst_error(ground: &Grid) -> f64 {
    let error = |(index, height): (usize, &f64)| {
        (height - hills(ground.centre(index).0, ground.centre(index).1)).abs()
    };
    ground.values.iter().enumerate().map(error).max_by(f64::total_cmp).unwrap()
}

#[test]
fn auto_takes_the_class_where_the_survey_has_one_and_says_so() {
    let classed = survey(30_000, 140, 70);
    let cleared = Vec::from_iter(classed.iter().map(|one| point(one.x, one.y, one.z)));
    let cases = [
        (files([("a.las", in_utm(&classed))]), "class"),
        (files([("a.las", in_utm(&cleared))]), "opening"),
        (files([("a.las", in_utm(&classed[..15_000])), ("b.las", in_utm(&cleared[15_000..]))]), "opening"),
    ];
    for (flags, (input, method)) in
        ["", "--radius 3"].into_iter().flat_map(|flags| cases.clone().map(|case| (flags, case)))
    {
        let outcome = run(flags, &input);
        assert!(outcome.notes.contains(&format!("--dtm {method}")) && outcome.report()["dtm"] == method);
        assert_eq!(
            outcome.files["dtm.tif"],
            run(&format!("{flags} --dtm {method}"), &input).files["dtm.tif"]
        );
        // Under roofs too.
        assert!(worst_error(&outcome.grid("dtm")) < 0.5, "{method}: {}", worst_error(&outcome.grid("dtm")));
    }
}

#[test]
fn only_a_tile_of_classes_0_and_1_counts_as_unclassified() {
    let tile = |class, width: u32, count: u32, rise: f64| {
        let one = |n: u32| {
            let (x, y) = (CORNER.0 + f64::from(n % width) / 5.0, CORNER.1 + f64::from(n / width) / 5.0);
            Point { class, ..point(x, y, 300.0 + rise) }
        };
        in_utm(&Vec::from_iter((0..count).map(one)))
    };
    for (flags, ground_points) in [("", 200_000), ("--radius 1", 50_000)] {
        let ground = tile(2, 500, ground_points, 0.0);
        for (class, method) in [(6, "class"), (5, "class"), (1, "opening"), (0, "opening")] {
            let input = files([("a.las", ground.clone()), ("b.las", tile(class, 100, 11_000, 9.0))]);
            assert_eq!(
                run(&format!("--layers dtm {flags}"), &input).report()["dtm"],
                method,
                "{class} {flags}"
            );
        }
    }
}

#[test]
fn stray_returns_from_below_do_not_pull_the_ground_down() {
    let sunk = |(index, one): (usize, &Point)| {
        point(one.x, one.y, one.z - if index % 1500 == 0 { 20.0 } else { 0.0 })
    };
    let points = Vec::from_iter(survey(30_000, 140, 70).iter().enumerate().map(sunk));
    let error = worst_error(&run("--radius 3", &files([("a.las", in_utm(&points))])).grid("dtm"));
    assert!(error < 0.5, "{error}");
}

/// The height at each centre of a triangulation of the ground points' means by cell.
pub fn triangulated(points: &[Point], grid: &Grid) -> BTreeMap<usize, f64> {
    let mut cells = BTreeMap::<_, Vec<&Point>>::new();
    points
        .iter()
        .filter(|point| point.class == 2)
        .for_each(|point| cells.entry(grid.index(point.x, point.y)).or_default().push(point));
    let mean = |points: &[&Point], axis: fn(&Point) -> f64| {
        points.iter().map(|point| axis(point)).sum::<f64>() / points.len() as f64
    };
    let means = Vec::from_iter(
        cells
            .values()
            .map(|own| point(mean(own, |one| one.x), mean(own, |one| one.y), mean(own, |one| one.z))),
    );
    let corners = Vec::from_iter(means.iter().map(|mean| delaunator::Point { x: mean.x, y: mean.y }));
    let mut heights = BTreeMap::new();
    for triangle in delaunator::triangulate(&corners).triangles.chunks(3) {
        let [a, b, c] = [0, 1, 2].map(|corner| means[triangle[corner]]);
        let first = grid.index(a.x.min(b.x).min(c.x), a.y.max(b.y).max(c.y));
        let last = grid.index(a.x.max(b.x).max(c.x), a.y.min(b.y).min(c.y));
        for index in
            (first..=last).step_by(grid.width).flat_map(|start| start..=start + (last - first) % grid.width)
        {
            let (x, y) = grid.centre(index);
            let areas = [(b, c), (c, a), (a, b)].map(|(p, q)| (p.x - x) * (q.y - y) - (q.x - x) * (p.y - y));
            let shares = areas.map(|area| area / areas.iter().sum::<f64>());
            if shares.iter().all(|&share| share >= 0.0) {
                heights.insert(index, shares[0] * a.z + shares[1] * b.z + shares[2] * c.z);
            }
        }
    }
    heights
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn opening_beats_smrf_on_surveys_whose_classes_are_cleared() {
    let (mut wins, all) = ([0; 2], read_json("reference/ground_scores.json"));
    for ((name, scores), surface) in
        all.as_object().unwrap().iter().flat_map(|one| [(one, "idw"), (one, "top")])
    {
        let metres = if name.contains("feet") { 0.3048 } else { 1.0 };
        let points =
            points_of(&read_files(name)).into_iter().filter(|point| ![7, 18, 65].contains(&point.class));
        let hundredths = |value: f64| (value * metres * 100.0).round() / 100.0;
        let points = Vec::from_iter(points.map(|one| Point {
            x: hundredths(one.x),
            y: hundredths(one.y),
            z: hundredths(one.z),
            ..one
        }));
        let cleared = Vec::from_iter(points.iter().map(|one| point(one.x, one.y, one.z)));
        let outcome = run(
            &format!("--surface {surface} --dtm opening --layers dtm,count"),
            &files([("a.las", in_utm(&cleared))]),
        );
        let (ground, count) = (outcome.grid("dtm"), outcome.grid("count"));
        let steps = Vec::from_iter(
            (-3..=3isize)
                .flat_map(|x| (-3..=3isize).map(move |y| (x, y)))
                .filter(|(x, y)| x * x + y * y <= 9),
        );
        let is_near_a_return = |index: usize| {
            let columns = 0..count.width as isize;
            let near = steps.iter().filter(|(x, _)| columns.contains(&((index % count.width) as isize + x)));
            near.filter_map(|(x, y)| count.values.get(index.checked_add_signed(y * columns.end + x)?))
                .any(|&count| count > 0.0)
        };
        let scored = triangulated(&points, &ground).into_iter().filter(|&(index, _)| is_near_a_return(index));
        let mut errors = Vec::from_iter(scored.map(|(index, height)| ground.values[index] - height));
        // The cells are those that were scored for smrf. Only the top surface may leave a few empty, beyond an edge.
        assert!((errors.len() as f64 / scores["cells"].as_f64().unwrap() - 1.0).abs() < 0.01);
        errors.retain(|error| surface == "idw" || !error.is_nan());
        let rmse = (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt();
        let theirs = scores["pdal_smrf"]["rmse"].as_f64().unwrap();
        println!(
            "{name}, {surface}: {rmse:.3} to smrf's {theirs}, over {} cells to its {}",
            errors.len(),
            scores["cells"]
        );
        assert!(errors.len() as f64 > 0.95 * scores["cells"].as_f64().unwrap() && rmse.is_finite());
        wins[usize::from(surface == "top")] += usize::from(rmse < theirs);
    }
    assert!(wins.iter().all(|&wins| wins >= 3));
}
