//! Tells by its name a file that a system or a photo program left among the photos.

use mesh_faces_cli::is_hidden;

/// In lower case, as are the next two.
const FILES: [&str; 7] = [
    "thumbs.db",
    "ehthumbs.db",
    "ehthumbs_vista.db",
    "desktop.ini",
    "picasa.ini",
    "zbthumbnail.info",
    "icon\r",
];
const FOLDERS: [&str; 5] = ["__macosx", "@eadir", "@__thumb", "$recycle.bin", "system volume information"];
/// Of files that hold a photo's edits or captions.
const SIDECARS: [&str; 7] = ["xmp", "aae", "json", "pp3", "dop", "on1", "arp"];

/// Why the file is not searched, if it is not.
pub fn reason_to_skip(path: &[u8]) -> Option<&'static str> {
    let path = String::from_utf8_lossy(path).to_ascii_lowercase();
    let name = path.rsplit('/').next().unwrap_or_default();
    if is_hidden(path.as_bytes()) {
        Some("it is hidden, or in a hidden folder")
    } else if FILES.contains(&name) || path.split('/').any(|part| FOLDERS.contains(&part)) {
        Some("it is a system's own file")
    } else if name.rsplit_once('.').is_some_and(|(_, extension)| SIDECARS.contains(&extension)) {
        Some("it is a sidecar file")
    } else {
        None
    }
}
