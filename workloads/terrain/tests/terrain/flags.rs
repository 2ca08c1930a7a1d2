//! The flags.

use crate::support::prepare;

#[test]
fn equal_spellings_give_equal_parameters() {
    let params = |flags| prepare(flags).unwrap().params;
    assert_eq!(params(""), params("--cell 1m --surface top --dtm AUTO --window 30 --returns all"));
    for flags in ["--radius 10", "--power 2", "--surface idw --radius 10 --power 2"] {
        assert_eq!(params(flags), params("--surface idw"));
    }
    assert_eq!(
        params("--cell 50CM --crs epsg:2154 --classes 2-4,9"),
        params("--cell .5 --crs 2154 --classes 9,2,3,4")
    );
    assert_eq!(params("--dtm none"), params("--layers dsm,hillshade --layers max,min,mean,count"));
    assert_eq!(params("--bounds -5,-4,-3,2")["bounds"], serde_json::json!([-5.0, -4.0, -3.0, 2.0]));
}

#[test]
fn a_mistake_names_its_flag_and_cure() {
    for (flags, cure) in [
        ("--cell 0", "1 mm"),
        ("--radius -1", "--radius"),
        ("--window nan", "--window"),
        ("--cell 3yd", "3usft"),
        ("--cell 1cm --surface idw", "--radius may be"),
        ("--surface top --radius 3", "leave them out"),
        ("--columns x,y", "id,y,x,z"),
        ("--cell 1cm --radius 1", "--window"),
        ("--power 17", "0 to 16"),
        ("--bounds 1,2,3", "four numbers"),
        ("--bounds 0,9,5,5", "south below north"),
        ("--classes ground", "2-6,9"),
        ("--dtm none --layers hag", "--layers"),
        ("--crs utm32", "EPSG:32632"),
    ] {
        let error = prepare(flags).unwrap_err();
        assert!(error.contains(cure), "{flags}: {error}");
    }
}
