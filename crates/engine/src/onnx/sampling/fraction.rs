//! Scales and positions as quotients of whole numbers.

/// Up to here, float64 holds every whole number.
const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// Two whole numbers, on which sums and products are exact up to 2⁵³. Dividing last rounds only once, so
/// a position on a pixel or midway between two comes out as just that. Larger ones lose float64's last bit.
#[derive(Clone, Copy)]
pub struct Fraction {
    pub top: f64,
    pub bottom: f64,
}

impl Fraction {
    pub const ZERO: Self = Self::new(0.0, 1.0);
    pub const ONE: Self = Self::new(1.0, 1.0);

    pub const fn new(top: f64, bottom: f64) -> Self {
        Self { top, bottom }
    }

    /// The simple fraction that a stored number was rounded from: 1/3 for 0.33333334, and 7/10 for 0.7.
    /// It is the first convergent of the number's continued fraction that rounds to it.
    pub fn meant_by(stored: f64) -> Self {
        let is_float32 = f64::from(stored as f32) == stored;
        let as_stored = |value: f64| if is_float32 { f64::from(value as f32) } else { value };
        let (mut dividend, mut divisor) = (stored.abs(), 1.0);
        let (mut earlier, mut latest) = (Self::ZERO, Self::new(1.0, 0.0));
        // A NaN ends it too.
        while latest.bottom < EXACT {
            let remainder = dividend % divisor;
            let term = ((dividend - remainder) / divisor).round();
            let next = Self::new(term * latest.top + earlier.top, term * latest.bottom + earlier.bottom);
            if as_stored(next.value()) == stored.abs() {
                return Self::new(next.top.copysign(stored), next.bottom);
            }
            (dividend, divisor, earlier, latest) = (divisor, remainder, latest, next);
        }
        Self::new(stored, 1.0)
    }

    pub fn value(self) -> f64 {
        self.top / self.bottom
    }

    pub fn times(self, factor: usize) -> Self {
        Self::new(self.top * factor as f64, self.bottom)
    }
}
