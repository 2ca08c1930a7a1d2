//! Reads the XML files of OpenCV's `FileStorage`.

use roxmltree::{Document, Node as Element};

use super::{Branch, Cascade, CascadeError, Feature, Node, Stage, Tree, WeightedRect, invalid, unsupported};
use crate::Size;

/// OpenCV lowers every stage's threshold by this much.
const THRESHOLD_ALLOWANCE: f32 = 1e-5;
/// A cascade nests ten deep. The XML parser recurses, so far deeper nesting would overflow the stack.
const MAX_NESTING: usize = 32;
/// A cascade has two. The XML parser compares each with all the others of its element.
const MAX_ATTRIBUTES: usize = 1024;

type Result<T> = std::result::Result<T, CascadeError>;

pub(super) fn read(file: &[u8]) -> Result<Cascade> {
    let file = xml_bytes(file)?;
    // Licence comments are not always UTF-8, and nothing that is read lies outside ASCII.
    let text = std::str::from_utf8(file).map_or_else(|_| String::from_utf8_lossy(file), Into::into);
    let text = without_comments(&text)?;
    let document = Document::parse(&text).map_err(|error| invalid(format!("bad XML: {error}")))?;
    let storage = document.root_element();
    let root = storage.first_element_child().filter(|_| storage.has_tag_name("opencv_storage"));
    let root = root.ok_or_else(|| invalid("it has no <opencv_storage> with something in it"))?;
    if find(root, "stageType").is_none() && find(root, "size").is_some() && find(root, "stages").is_some() {
        return Err(unsupported("a cascade in the old XML layout"));
    }
    read_current_layout(root)
}

/// The file from its first tag on, unless it is in another of `FileStorage`'s formats.
fn xml_bytes(file: &[u8]) -> Result<&[u8]> {
    if file.len() > Cascade::MAX_FILE_BYTES {
        return Err(invalid(format!("the file is over {} MiB", Cascade::MAX_FILE_BYTES >> 20)));
    }
    let file = mesh_bom::strip(file).trim_ascii_start();
    let has_stages = || file.windows(6).any(|word| word == b"stages");
    match file {
        [] => Err(invalid("the file is empty")),
        [b'<', ..] => Ok(file),
        [0x1f, 0x8b, ..] => Err(invalid("the file is compressed: unpack it with gunzip")),
        [b'{', ..] if has_stages() => Err(unsupported("a cascade in JSON")),
        _ if file.starts_with(b"%YAML") && has_stages() => Err(unsupported("a cascade in YAML")),
        _ => Err(invalid("the file is not XML, nor a cascade in YAML or JSON")),
    }
}

/// Removes comments, in which OpenCV allows the `--` that XML forbids, and bounds nesting and attributes.
fn without_comments(text: &str) -> Result<String> {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, comment)) = rest.split_once("<!--") {
        let (comment, after) = comment.split_once("-->").ok_or_else(|| invalid("a comment never ends"))?;
        kept.push_str(before);
        // Line numbers in errors stay true.
        kept.extend(comment.matches('\n').chain([" "]));
        rest = after;
    }
    kept.push_str(rest);

    if kept.matches('=').count() > MAX_ATTRIBUTES {
        return Err(invalid("it has too many attributes"));
    }
    let mut depth = 0usize;
    for (index, tag) in kept.split('<').skip(1).enumerate() {
        match tag.as_bytes().first() {
            Some(b'/') => depth = depth.saturating_sub(1),
            Some(b'?') if index == 0 => {}
            Some(b'?' | b'!') => return Err(invalid("it has XML declarations that OpenCV does not read")),
            _ => depth += 1,
        }
        if depth > MAX_NESTING {
            return Err(invalid("its elements are nested too deeply"));
        }
    }
    Ok(kept)
}

fn read_current_layout(root: Element) -> Result<Cascade> {
    let stage_type = text(child(root, "stageType")?).trim_matches('"');
    if stage_type != "BOOST" {
        return Err(invalid(format!("its stage type is {stage_type:.20}, not BOOST")));
    }
    match text(child(root, "featureType")?).trim_matches('"') {
        "HAAR" => {}
        "LBP" => return Err(unsupported("an LBP cascade")),
        "HOG" => return Err(unsupported("a HOG cascade")),
        other => return Err(invalid(format!("its feature type is {other:.20}, not HAAR, LBP or HOG"))),
    }
    if find(child(root, "featureParams")?, "maxCatCount").is_some_and(|count| text(count) != "0") {
        return Err(invalid("its Haar features have categories"));
    }
    let window = Size::new(whole(text(child(root, "width")?))?, whole(text(child(root, "height")?))?);
    let stages = items(child(root, "stages")?).map(read_stage).collect::<Result<Vec<_>>>()?;
    let features = items(child(root, "features")?).map(read_feature).collect::<Result<_>>()?;
    Cascade::new(window, stages, features)
}

fn read_stage(stage: Element) -> Result<Stage> {
    let threshold = real(text(child(stage, "stageThreshold")?))? - THRESHOLD_ALLOWANCE;
    let trees = items(child(stage, "weakClassifiers")?).map(read_tree).collect::<Result<_>>()?;
    Ok(Stage { threshold, trees })
}

fn read_tree(tree: Element) -> Result<Tree> {
    let leaves = words(child(tree, "leafValues")?).map(real).collect::<Result<Vec<_>>>()?;
    let fields: Vec<&str> = words(child(tree, "internalNodes")?).collect();
    let (nodes, []) = fields.as_chunks() else {
        return Err(invalid("a tree's nodes are not four numbers each"));
    };
    if leaves.len() != nodes.len() + 1 {
        return Err(invalid(format!("a tree of {} nodes has {} leaves", nodes.len(), leaves.len())));
    }
    // OpenCV ignores a stump's children when every tree is a stump, and follows them otherwise.
    let unusual_stump = matches!(nodes, [[left, right, _, _]] if (*left, *right) != ("0", "-1"));
    let branch = |word: &str| match whole::<i32>(word)? {
        child @ 1.. => Ok(Branch::Node(child as usize)),
        leaf => match leaves.get(leaf.unsigned_abs() as usize) {
            Some(&vote) => Ok(Branch::Leaf(vote)),
            None => {
                Err(invalid(format!("a tree leads to leaf {}, which does not exist", leaf.unsigned_abs())))
            }
        },
    };
    let node = |&[left, right, feature, threshold]: &[&str; 4]| {
        Ok(Node {
            feature: whole(feature)?,
            threshold: real(threshold)?,
            left: branch(left)?,
            right: branch(right)?,
        })
    };
    let nodes: Vec<Node> = nodes.iter().map(node).collect::<Result<_>>()?;
    if unusual_stump && matches!((nodes[0].left, nodes[0].right), (Branch::Leaf(_), Branch::Leaf(_))) {
        return Err(unsupported("a cascade whose stumps list their leaves out of order"));
    }
    Ok(Tree { nodes })
}

fn read_feature(feature: Element) -> Result<Feature> {
    let rect = |rect: Element| {
        let [x, y, width, height, weight] = words(rect).collect::<Vec<_>>()[..] else {
            return Err(invalid("a rectangle is not five numbers"));
        };
        let [x, y, width, height] = [x, y, width, height].map(whole);
        Ok(WeightedRect { x: x?, y: y?, width: width?, height: height?, weight: real(weight)? })
    };
    let rects = items(child(feature, "rects")?).map(rect).collect::<Result<_>>()?;
    let tilted = find(feature, "tilted").map_or(Ok(0), |flag| whole::<i32>(text(flag)))? != 0;
    Ok(Feature { rects, tilted })
}

fn items<'a>(list: Element<'a, 'a>) -> impl Iterator<Item = Element<'a, 'a>> {
    list.children().filter(Element::is_element)
}

fn find<'a>(parent: Element<'a, 'a>, name: &str) -> Option<Element<'a, 'a>> {
    items(parent).find(|item| item.has_tag_name(name))
}

fn child<'a>(parent: Element<'a, 'a>, name: &str) -> Result<Element<'a, 'a>> {
    find(parent, name).ok_or_else(|| invalid(format!("<{name}> is missing")))
}

fn text<'a>(element: Element<'a, 'a>) -> &'a str {
    element.text().unwrap_or_default().trim_ascii()
}

fn words<'a>(element: Element<'a, 'a>) -> impl Iterator<Item = &'a str> {
    text(element).split_ascii_whitespace()
}

fn whole<T: std::str::FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| invalid(format!("\"{word:.30}\" is not a whole number in range")))
}

/// Rounds twice, as OpenCV does: to f64 and then to f32.
fn real(word: &str) -> Result<f32> {
    let number = word.parse::<f64>().ok().map(|number| number as f32).filter(|number| number.is_finite());
    number.ok_or_else(|| invalid(format!("\"{word:.30}\" is not a finite number")))
}
