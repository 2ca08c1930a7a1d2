//! The routes that read packs, as the dashboard uses them.

use gdal::DriverManager;
use gdal::raster::{Buffer, RasterCreationOptions};
use mesh_testnet::Node;
use serde_json::json;

use crate::support::*;

#[test]
fn records_are_listed_by_folder_and_page_and_never_served_as_a_page() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::new());
    ["a.html", "a/1", "a/2", "a/b/3", "a0", "z"].iter().for_each(|key| input.add(key, "<script>"));
    let pack = format!("/v1/packs/{}", node.ctl(["put", input.path()])?.text()?);
    let page = |query: &str| fetch_json(&node, &format!("{pack}/records?{query}")).unwrap();
    let entry = |key| json!({"key": key, "size": 8});
    assert_eq!(
        page("folders=true&limit=3"),
        json!({"records": [entry("a.html"), entry("a0")], "folders": ["a/"], "next": "z"})
    );
    assert_eq!(
        page("prefix=a/&from=a/2"),
        json!({"records": [entry("a/2"), entry("a/b/3")], "folders": [], "next": null})
    );

    let file = fetch(&node, &format!("{pack}/record?key=a.html"))?;
    let header = |name| file.headers()[name].to_str().unwrap();
    assert_eq!((&file.body()[..], header("content-type")), (&b"<script>"[..], "application/octet-stream"));
    assert!(
        header("x-content-type-options") == "nosniff"
            && header("content-security-policy").starts_with("sandbox")
    );
    assert_eq!(fetch(&node, &format!("{pack}/record?key=absent"))?.status(), 404);
    assert_eq!(fetch(&node, &format!("{pack}/raster?key=a.html"))?.status(), 400);
    Ok(())
}

#[test]
fn a_tile_has_the_pixels_that_gdal_wrote() -> Result {
    let (node, input, [width, height]) = (Node::start(NO_SLOTS)?, Folder::new(), [700, 600]);
    let value = |band: usize, at: usize| (at % width + 3 * (at / width) + 50 * band) as u8;
    let driver = |name| DriverManager::get_driver_by_name(name);
    let sources = [
        ("colour.tif", driver("MEM")?.create_with_band_type::<u8, _>("", width, height, 4)?),
        ("heights.tif", driver("MEM")?.create_with_band_type::<f32, _>("", width, height, 1)?),
    ];
    for (name, mut source) in sources {
        source.set_geo_transform(&[100.0, 0.5, 0.0, 900.0, 0.0, -0.5])?;
        for (band, mut raster) in (0..).zip(source.rasterbands().flatten()) {
            let mut values =
                Buffer::new((width, height), (0..width * height).map(|at| value(band, at)).collect());
            raster.write((0, 0), (width, height), &mut values)?;
            raster.set_no_data_value(Some(7.0))?;
        }
        let options = RasterCreationOptions::from_iter(["COMPRESS=DEFLATE", "PREDICTOR=YES"]);
        source.create_copy(&driver("COG")?, input.join(name), &options)?.close()?;
    }
    let raster = format!("/v1/packs/{}/raster", node.ctl(["put", input.path()])?.text()?);
    let described = fetch_json(&node, &format!("{raster}?key=heights.tif"))?;
    assert_eq!(
        (&described["levels"], &described["corner"]),
        (&json!([[700, 600], [350, 300]]), &json!([100.0, 900.0]))
    );
    let tile =
        |key, column| fetch(&node, &format!("{raster}/tile?key={key}.tif&level=0&column={column}&row=1"));
    let (colour, heights) = (tile("colour", 1)?.into_body(), tile("heights", 1)?.into_body());
    assert_eq!((colour.len(), tile("colour", 2)?.status().as_u16()), (4 * 512 * 512, 400));
    for (index, (colour, number)) in colour.as_chunks::<4>().0.iter().zip(heights.as_chunks().0).enumerate() {
        let (x, y) = (512 + index % 512, 512 + index / 512);
        let at = (x < width && y < height).then_some(y * width + x);
        assert_eq!(*colour, at.map_or([0; 4], |at| [0, 1, 2, 3].map(|band| value(band, at))));
        let expected = at.map(|at| f32::from(value(0, at))).filter(|&value| value != 7.0);
        assert_eq!(Some(f32::from_le_bytes(*number)).filter(|number| !number.is_nan()), expected);
    }
    Ok(())
}
