//! GDAL's settings, and its complaints.

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use gdal::config::{set_config_option, set_error_handler};
use gdal::errors::CplErrType;

const SETTINGS: [(&str, &str); 7] = [
    // In megabytes. The default grows with the machine.
    ("GDAL_CACHEMAX", "8"),
    // In bytes. Rasters are written and copied in order, so more would not be faster. The overviews' cells depend on these.
    ("GDAL_OVR_CHUNK_MAX_SIZE", "1000000"),
    ("GDAL_SWATH_SIZE", "2000000"),
    ("GDAL_NUM_THREADS", "1"),
    ("GDAL_PAM_ENABLED", "NO"),
    ("GTIFF_REPORT_COMPD_CS", "YES"),
    ("COG_TMP_COMPRESSION", "NONE"),
];

thread_local! {
    static FAILURE: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn set_up() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        for (name, value) in SETTINGS {
            set_config_option(name, value).expect("the settings hold no NUL");
        }
        set_error_handler(|kind, _, message| {
            if matches!(kind, CplErrType::Failure | CplErrType::Fatal) {
                FAILURE.with_borrow_mut(|failure| _ = failure.get_or_insert_with(|| message.into()));
            }
        });
    });
}

/// Hold it while a raster is open. All threads share GDAL's cache, and one that pushes out another's blocks can change
/// the file that the other writes.
pub fn raster_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    set_up();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This thread's first failure since the last call. Closing a file reports one in no other way.
pub fn take_failure() -> Option<String> {
    FAILURE.take()
}

pub fn versions() -> String {
    let build = gdal::version::VersionInfo::build_info();
    let proj = build.get("PROJ_RUNTIME_VERSION").map_or("unknown", String::as_str);
    format!("GDAL {}, PROJ {proj}", gdal::version::VersionInfo::release_name())
}
