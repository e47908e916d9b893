//! Where things go on a chart with a column for each layer and a logarithmic scale.

use serde::Serialize;

/// The plot's size in the page's SVG units.
pub const WIDTH: f64 = 1000.0;
pub const HEIGHT: f64 = 300.0;

/// Powers of ten, from `low` at the bottom to `high` at the top. Values beyond are drawn at the edge.
#[derive(Clone, Copy)]
pub struct Scale {
    low: i32,
    high: i32,
}

#[derive(Serialize)]
pub struct Tick {
    y: f64,
    label: String,
}

impl Scale {
    /// The least scale that holds the positive, finite `values`, cut to `bounds`.
    pub fn around(values: impl Iterator<Item = f64> + Clone, bounds: [i32; 2]) -> Self {
        let powers = values.filter(|value| value.is_normal()).map(f64::log10);
        let low = (powers.clone().fold(f64::MAX, f64::min).floor() as i32).clamp(bounds[0], bounds[1] - 1);
        Self { low, high: (powers.fold(f64::MIN, f64::max).ceil() as i32).clamp(low + 1, bounds[1]) }
    }

    pub fn y(self, value: f64) -> f64 {
        let share = (value.log10() - f64::from(self.low)) / f64::from(self.high - self.low);
        rounded(HEIGHT * (1.0 - share.clamp(0.0, 1.0)))
    }

    pub fn ticks(self) -> Vec<Tick> {
        let powers = (self.low..=self.high).step_by((self.high - self.low) as usize / 10 + 1);
        powers.map(|power| Tick { y: self.y(10f64.powi(power)), label: format!("1e{power}") }).collect()
    }
}

/// Two decimals are finer than a screen, and keep the page small.
pub fn rounded(coordinate: f64) -> f64 {
    (coordinate * 100.0).round() / 100.0
}
