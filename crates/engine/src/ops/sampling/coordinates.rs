//! Where Resize looks along one axis for each output position, and with what weights.

use halfwise_kernels::resample::{Tap, Taps};

use super::cubic;
use crate::Result;
use crate::operator::Loader;

/// Up to this length float32 tells positions apart, halves included.
const FLOAT32_LEN: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TfHalfPixelForNearest,
    AlignCorners,
    Asymmetric,
    CropAndResize,
}

#[derive(Clone, Copy)]
enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Before opset 11: down when enlarging, and up when shrinking.
    Legacy,
}

/// The attributes that say how to interpolate.
pub struct Interpolation {
    mode: Mode,
    transform: Transform,
    rounding: Rounding,
    cubic_slope: f64,
    antialias: bool,
    exclude_outside: bool,
}

/// What happens to one axis.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub input: usize,
    pub output: usize,
    pub scale: f64,
    /// The part of the input that is cropped, as shares of its length.
    pub roi: [f64; 2],
}

impl Interpolation {
    /// As Upsample and the first Resize have it.
    pub fn legacy(node: &mut Loader) -> Result<Self> {
        use Mode::*;
        Ok(Self {
            mode: node.choice("mode", &[("nearest", Nearest), ("linear", Linear), ("bilinear", Linear)])?,
            transform: Transform::Asymmetric,
            rounding: Rounding::Legacy,
            cubic_slope: 0.0,
            antialias: false,
            exclude_outside: false,
        })
    }

    pub fn read(node: &mut Loader) -> Result<Self> {
        use Mode::*;
        use Rounding::*;
        use Transform::*;
        let transforms = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("tf_half_pixel_for_nn", TfHalfPixelForNearest),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_crop_and_resize", CropAndResize),
        ];
        let roundings = [
            ("round_prefer_floor", HalfDown),
            ("round_prefer_ceil", HalfUp),
            ("floor", Floor),
            ("ceil", Ceil),
        ];
        Ok(Self {
            mode: node.choice("mode", &[("nearest", Nearest), ("linear", Linear), ("cubic", Cubic)])?,
            transform: node.choice("coordinate_transformation_mode", &transforms)?,
            rounding: node.choice("nearest_mode", &roundings)?,
            cubic_slope: node.float("cubic_coeff_a")?.unwrap_or(-0.75).into(),
            antialias: node.flag("antialias")?,
            exclude_outside: node.flag("exclude_outside")?,
        })
    }

    pub fn crops(&self) -> bool {
        self.transform == Transform::CropAndResize
    }

    /// The output positions that fall outside the input, and so take the extrapolation value.
    pub fn outside(&self, stretch: Stretch) -> Vec<usize> {
        let inside = 0.0..=(stretch.input - 1) as f64;
        let candidates = 0..if self.crops() { stretch.output } else { 0 };
        candidates.filter(|&index| !inside.contains(&self.position(stretch, index))).collect()
    }

    pub fn taps(&self, stretch: Stretch) -> Taps {
        let mut taps = Taps::default();
        for position in (0..stretch.output).map(|index| self.position(stretch, index)) {
            // Only a crop can look far outside, and what it finds there is replaced.
            let position = if self.crops() { position.max(0.0).min(stretch.input as f64) } else { position };
            match self.mode {
                Mode::Nearest => taps.push([(self.nearest(stretch, position), 1.0)]),
                Mode::Linear | Mode::Cubic => taps.push(self.neighbours(stretch, position)),
            }
        }
        taps
    }

    fn position(&self, Stretch { input, output, scale, roi }: Stretch, index: usize) -> f64 {
        // Which pixel is nearest can turn on the last bit, and other engines work in float32.
        let in_float32 = self.mode == Mode::Nearest && input.max(output) <= FLOAT32_LEN;
        let round = |value: f64| if in_float32 { f64::from(value as f32) } else { value };
        let (x, last, scale) = (index as f64, (input - 1) as f64, round(scale));
        let centre = round((x + 0.5) / scale);
        match self.transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if output == 1 => 0.0,
            Transform::HalfPixel | Transform::PytorchHalfPixel => centre - 0.5,
            Transform::HalfPixelSymmetric => {
                round((input as f64 - output as f64 / scale) / 2.0 + centre) - 0.5
            }
            Transform::TfHalfPixelForNearest => centre,
            Transform::AlignCorners => x * last / (output - 1) as f64,
            Transform::Asymmetric => round(x / scale),
            Transform::CropAndResize => {
                let share = if output == 1 { 0.5 } else { x / (output - 1) as f64 };
                round((roi[0] * (1.0 - share) + roi[1] * share) * last)
            }
        }
    }

    fn nearest(&self, stretch: Stretch, position: f64) -> usize {
        let rounded = match self.rounding {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Legacy if stretch.scale < 1.0 => position.ceil(),
            Rounding::Floor | Rounding::Legacy => position.floor(),
            Rounding::Ceil => position.ceil(),
        };
        (rounded as usize).min(stretch.input - 1)
    }

    /// The pixels under the filter, with those beyond an edge standing for the edge.
    fn neighbours(&self, stretch: Stretch, position: f64) -> Vec<Tap> {
        let squeeze = if self.antialias { stretch.scale.min(1.0) } else { 1.0 };
        let reach = if self.mode == Mode::Cubic { 2.0 } else { 1.0 } / squeeze;
        let (mut taps, last) = (Vec::<Tap>::new(), stretch.input as i64 - 1);
        for pixel in (position - reach).ceil() as i64..=(position + reach).floor() as i64 {
            let (distance, index) = ((pixel as f64 - position) * squeeze, pixel.clamp(0, last) as usize);
            let weight = match self.mode {
                _ if self.exclude_outside && index as i64 != pixel => 0.0,
                Mode::Cubic => cubic(distance, self.cubic_slope),
                _ => (1.0 - distance.abs()).max(0.0),
            };
            match taps.last_mut() {
                Some((edge, total)) if *edge == index => *total += weight,
                _ => taps.push((index, weight)),
            }
        }
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        if total != 0.0 {
            taps.iter_mut().for_each(|(_, weight)| *weight /= total);
        }
        taps
    }
}
