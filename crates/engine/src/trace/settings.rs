//! Reading a node's settings in a trace.

use halfwise_graph::{Element, limits};

use super::Tracer;
use crate::Result;
use crate::cpu::Setting;
use crate::cpu::numeric::copy;
use crate::ir::{Layout, Len};

impl Tracer<'_, '_> {
    /// The elements of a setting as lengths, which may vary, unless it is left out.
    pub fn lens(&mut self, setting: &Setting) -> Result<Option<Vec<Len>>> {
        let &Setting::Input(index) = setting else {
            return Ok(self
                .values::<i64>(setting)?
                .map(|values| values.into_iter().map(Len::from).collect()));
        };
        let buffer = self.buffer(index, Layout::Plain)?;
        self.trace.elements_of(buffer).map(Some)
    }

    /// Like [`lens`](Self::lens), for a setting that has at most one for each axis.
    pub fn per_axis(&mut self, setting: &Setting) -> Result<Option<Vec<Len>>> {
        limits::check_rank(self.setting_len(setting))?;
        self.lens(setting)
    }

    /// Like [`per_axis`](Self::per_axis), for axes and such. Other values need a trace of their own.
    pub fn fixed_per_axis(&mut self, setting: &Setting) -> Result<Option<Vec<i64>>> {
        Ok(self.per_axis(setting)?.map(|lens| lens.iter().map(|len| self.symbols.fix(len)).collect()))
    }

    /// The elements of a setting, cast to `T`, unless it is left out. Other values need a trace of their own.
    pub fn values<T: Element>(&mut self, setting: &Setting) -> Result<Option<Vec<T>>> {
        let tensor = match *setting {
            Setting::Absent => return Ok(None),
            Setting::Fixed(ref tensor) => tensor.clone(),
            Setting::Input(index) => {
                let buffer = self.buffer(index, Layout::Plain)?;
                let adopted = self.trace.adopt(buffer)?;
                self.trace.example.fix(adopted)?
            }
        };
        Ok(Some(copy(self.cpu, tensor.data())))
    }

    /// The value of an input that is one integer, if it is constant or follows from shapes.
    pub fn index(&self, index: usize) -> Option<Len> {
        let input = self.optional(index).filter(|input| input.shape.is_empty())?;
        let constant = self.constant(index).map(|tensor| copy::<i64>(self.cpu, tensor.data())[0].into());
        constant.or_else(|| Some(self.trace.elements.get(&input.buffer)?[0].clone()))
    }

    /// The number of a setting's elements in the example.
    pub fn setting_len(&self, setting: &Setting) -> usize {
        match setting {
            Setting::Absent => 0,
            Setting::Fixed(tensor) => tensor.len(),
            Setting::Input(index) => self.input(*index).volume().example() as usize,
        }
    }
}
