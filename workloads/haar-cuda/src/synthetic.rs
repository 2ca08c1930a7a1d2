//! Seeded images and cascades, so that the kernels can be checked with no data files.

use mesh_haar::{Cascade, GreyImage, ImageError, Size};

const FEATURES: u32 = 96;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % u64::from(limit)) as u32
    }

    /// From `-reach` to `reach`.
    fn within(&mut self, reach: f64) -> f64 {
        reach * (f64::from(self.below(20_001)) / 10_000.0 - 1.0)
    }
}

/// A grey image that owns its pixels.
#[derive(Clone)]
pub struct Picture {
    pixels: Vec<u8>,
    size: Size,
}

impl Picture {
    pub fn new(pixels: Vec<u8>, size: Size) -> Result<Self, ImageError> {
        GreyImage::new(&pixels, size.width, size.height)?;
        Ok(Self { pixels, size })
    }

    /// A patchwork of flat, faint and loud noise, so that windows fall on both sides of the variance test.
    pub fn generate(seed: u64, size: Size) -> Self {
        const PATCH_SIDE: u32 = 29;
        let mut noise = Random(seed);
        let mut pixel = |x: u32, y: u32| {
            let mut patch = Random(seed ^ u64::from(x / PATCH_SIDE) << 40 ^ u64::from(y / PATCH_SIDE) << 20);
            let spread = [1, 36, 128, 256][patch.below(4) as usize];
            (patch.below(257 - spread) + noise.below(spread)) as u8
        };
        let places = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (x, y)));
        Self { pixels: places.map(|(x, y)| pixel(x, y)).collect(), size }
    }

    pub fn view(&self) -> GreyImage<'_> {
        GreyImage::new(&self.pixels, self.size.width, self.size.height)
            .expect("a picture has its size's pixels")
    }
}

/// What a generated cascade is made of.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// At least 8 by 8.
    pub window: Size,
    pub stages: u32,
    /// 1 makes stumps.
    pub max_tree_nodes: u32,
    pub tilted: bool,
}

impl Recipe {
    /// A cascade each of whose stages passes about two windows in three. Late stages have over 32 trees.
    pub fn generate(self, seed: u64) -> Cascade {
        let random = &mut Random(seed);
        let stages: String = (0..self.stages).map(|index| self.stage(random, 5 + 3 * index)).collect();
        let features: String = (0..FEATURES).map(|_| self.feature(random)).collect();
        let Size { width, height } = self.window;
        let xml = format!(
            "<opencv_storage><cascade><stageType>BOOST</stageType><featureType>HAAR</featureType>\
             <width>{width}</width><height>{height}</height><featureParams></featureParams>\
             <stages>{stages}</stages><features>{features}</features></cascade></opencv_storage>"
        );
        Cascade::parse(xml.as_bytes()).expect("a generated cascade is valid")
    }

    fn stage(self, random: &mut Random, trees: u32) -> String {
        let threshold = -0.25 * f64::from(trees).sqrt();
        let trees: String = (0..trees).map(|_| self.tree(random)).collect();
        format!(
            "<_><stageThreshold>{threshold}</stageThreshold><weakClassifiers>{trees}</weakClassifiers></_>"
        )
    }

    /// A chain of nodes, each with a leaf on one side.
    fn tree(self, random: &mut Random) -> String {
        let count = 1 + random.below(self.max_tree_nodes) as i32;
        let (mut nodes, mut leaves) = (String::new(), String::new());
        let vote = random.within(1.0);
        for index in 0..count {
            let (leaf, next) = (-index, if index + 1 < count { index + 1 } else { -count });
            let (left, right) = if count > 1 && random.below(2) == 0 { (next, leaf) } else { (leaf, next) };
            let threshold = random.within(0.004);
            nodes += &format!("{left} {right} {} {threshold} ", random.below(FEATURES));
            leaves += &format!("{} ", if index == 0 { vote } else { -vote * (1.0 + random.within(0.5)) });
        }
        format!("<_><internalNodes>{nodes}</internalNodes><leafValues>{leaves}{}</leafValues></_>", -vote)
    }

    /// A rectangle of two by two cells, less its left half or two opposite cells, with weights that round.
    fn feature(self, random: &mut Random) -> String {
        let tilted = self.tilted && random.below(2) == 0;
        let Size { width, height } = self.window;
        let room = if tilted { [width.min(height) / 4; 2] } else { [width / 2, height / 2] };
        let [across, down] = room.map(|room| 1 + random.below(room));
        let extent = if tilted { [2 * (across + down); 2] } else { [2 * across, 2 * down] };
        let x = random.below(width - extent[0] + 1) + if tilted { 2 * down } else { 0 };
        let y = random.below(height - extent[1] + 1);
        let far = if tilted { (x + across - down, y + across + down) } else { (x + across, y + down) };
        let weight = 1.0 + random.within(0.3);
        let rect = |(x, y), width, height, factor: f64| {
            format!("<_>{x} {y} {width} {height} {}</_>", factor * weight)
        };
        let parts = match random.below(2) {
            0 => rect((x, y), across, 2 * down, 2.0),
            _ => rect((x, y), across, down, 2.0) + &rect(far, across, down, 2.0),
        };
        let whole = rect((x, y), 2 * across, 2 * down, -1.0);
        format!("<_><rects>{whole}{parts}</rects><tilted>{}</tilted></_>", u8::from(tilted))
    }
}
