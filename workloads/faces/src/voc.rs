//! Pascal VOC annotations.

use mesh_haar::Size;
use mesh_protocols::pack::Key;

use crate::face::Face;

/// One image's document. VOC counts pixels from 1, and a box includes its last row and column.
pub fn document(key: &Key, size: Size, faces: &[Face]) -> String {
    let path = escape(&key.to_string());
    let (folder, filename) = path.rsplit_once('/').unwrap_or(("", &path));
    let objects: String = faces.iter().map(|face| object(face, size)).collect();
    let Size { width, height } = size;
    // There is no XML declaration, as in the VOC data sets: some tools' parsers refuse one.
    format!(
        "<annotation>
  <folder>{folder}</folder>
  <filename>{filename}</filename>
  <path>{path}</path>
  <source>
    <database>Unknown</database>
  </source>
  <size>
    <width>{width}</width>
    <height>{height}</height>
    <depth>3</depth>
  </size>
  <segmented>0</segmented>
{objects}</annotation>
"
    )
}

fn object(face: &Face, size: Size) -> String {
    let (left, top, right, bottom) = (face.x + 1, face.y + 1, face.x + face.w, face.y + face.h);
    let truncated = u8::from(left == 1 || top == 1 || right == size.width || bottom == size.height);
    format!(
        "  <object>
    <name>face</name>
    <pose>Unspecified</pose>
    <truncated>{truncated}</truncated>
    <difficult>0</difficult>
    <bndbox>
      <xmin>{left}</xmin>
      <ymin>{top}</ymin>
      <xmax>{right}</xmax>
      <ymax>{bottom}</ymax>
    </bndbox>
  </object>
"
    )
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '\t' | '\n' | '\r' => escaped.push_str(&format!("&#{};", u32::from(character))),
            // XML has no way to hold these, so they are spelt as a key's stray bytes are.
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                let mut buffer = [0; 4];
                let bytes = character.encode_utf8(&mut buffer).bytes();
                escaped.extend(bytes.map(|byte| format!("{}{byte:02x}", char::REPLACEMENT_CHARACTER)));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
