//! Where Resize looks along one axis for each output position, and with what weights.

use halfwise_kernels::resample::{Tap, Taps};

use super::cubic;
use super::fraction::Fraction;
use crate::Result;
use crate::operator::Loader;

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
#[derive(Clone, Copy)]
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
    pub scale: Fraction,
    /// The part of the input that is cropped, as shares of its length.
    pub roi: [Fraction; 2],
}

impl Stretch {
    pub fn changes(&self) -> bool {
        self.input != self.output || self.scale.value() != 1.0 || self.roi.map(Fraction::value) != [0.0, 1.0]
    }

    /// Where a crop looks for an output, as a share of the input's length, unless that is outside it.
    fn cropped_share(&self, index: usize) -> Option<Fraction> {
        let [start, end] = self.roi;
        let (x, steps) = if self.output == 1 { (1.0, 2.0) } else { (index as f64, (self.output - 1) as f64) };
        let top = start.top * end.bottom * (steps - x) + end.top * start.bottom * x;
        let share = Fraction::new(top, start.bottom * end.bottom * steps);
        // Every share of a single pixel is that pixel.
        if self.input == 1 {
            Some(Fraction::ZERO)
        } else {
            (0.0..=1.0).contains(&share.value()).then_some(share)
        }
    }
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
        let candidates = 0..if self.crops() { stretch.output } else { 0 };
        candidates.filter(|&index| stretch.cropped_share(index).is_none()).collect()
    }

    /// A position [outside](Self::outside) has none.
    pub fn taps(&self, stretch: Stretch) -> Taps {
        let mut taps = Taps::default();
        for position in (0..stretch.output).map(|index| self.position(stretch, index)) {
            let Some(position) = position else {
                taps.push([]);
                continue;
            };
            match self.mode {
                Mode::Nearest => taps.push([(self.nearest(stretch, position.value()), 1.0)]),
                Mode::Linear | Mode::Cubic => taps.push(self.neighbours(stretch, position)),
            }
        }
        taps
    }

    /// ONNX's formulas, each over one denominator: which pixel is nearest can turn on the last bit.
    fn position(&self, stretch: Stretch, index: usize) -> Option<Fraction> {
        let Stretch { input, output, scale: Fraction { top, bottom }, .. } = stretch;
        let x = index as f64;
        // Lengths in the input are counted in units of `1 / (2 * top)` pixels.
        let (centre, half_pixel) = ((2.0 * x + 1.0) * bottom, top);
        let in_units = |length| Fraction::new(length, 2.0 * top);
        Some(match self.transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if output == 1 => Fraction::ZERO,
            Transform::HalfPixel | Transform::PytorchHalfPixel => in_units(centre - half_pixel),
            Transform::HalfPixelSymmetric => {
                let offset = input as f64 * top - output as f64 * bottom;
                in_units(offset + centre - half_pixel)
            }
            Transform::TfHalfPixelForNearest => in_units(centre),
            Transform::AlignCorners => Fraction::new(x, (output - 1) as f64).times(input - 1),
            Transform::Asymmetric => Fraction::new(x * bottom, top),
            Transform::CropAndResize => stretch.cropped_share(index)?.times(input - 1),
        })
    }

    fn nearest(&self, stretch: Stretch, position: f64) -> usize {
        let rounded = match self.rounding {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Legacy if stretch.scale.value() < 1.0 => position.ceil(),
            Rounding::Floor | Rounding::Legacy => position.floor(),
            Rounding::Ceil => position.ceil(),
        };
        (rounded as usize).min(stretch.input - 1)
    }

    /// The pixels under the filter, with those beyond an edge standing for the edge.
    fn neighbours(&self, stretch: Stretch, position: Fraction) -> Vec<Tap> {
        let squeeze =
            if self.antialias && stretch.scale.value() < 1.0 { stretch.scale } else { Fraction::ONE };
        let reach = if self.mode == Mode::Cubic { 2.0 } else { 1.0 } / squeeze.value();
        let (mut taps, last) = (Vec::<Tap>::new(), stretch.input as i64 - 1);
        for pixel in (position.value() - reach).ceil() as i64..=(position.value() + reach).floor() as i64 {
            // Dividing last leaves no weight on a pixel at a zero of the filter, so an infinity there is not read.
            let offset = pixel as f64 * position.bottom - position.top;
            let distance = offset * squeeze.top / (position.bottom * squeeze.bottom);
            let index = pixel.clamp(0, last) as usize;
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
