//! The objects of cuDNN's graph API, all of which are lists of typed attributes.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeType_t::*;
use cudarc::cudnn::sys::*;

use super::Cudnn;
use crate::Result;
use crate::nvidia::Handle;

/// A Rust type with the layout of the attributes that cuDNN calls `TYPE`.
pub trait Attribute: Copy {
    const TYPE: cudnnBackendAttributeType_t;
}

/// A numerical note, of which newer libraries have more than the enum.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Note(pub u32);

/// A behaviour note, likewise.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Behaviour(pub u32);

macro_rules! attributes {
    ($($type:ty: $name:ident,)*) => {$(
        impl Attribute for $type {
            const TYPE: cudnnBackendAttributeType_t = $name;
        }
    )*};
}

attributes! {
    bool: CUDNN_TYPE_BOOLEAN,
    u8: CUDNN_TYPE_CHAR,
    i64: CUDNN_TYPE_INT64,
    f32: CUDNN_TYPE_FLOAT,
    *mut c_void: CUDNN_TYPE_VOID_PTR,
    cudnnHandle_t: CUDNN_TYPE_HANDLE,
    cudnnDataType_t: CUDNN_TYPE_DATA_TYPE,
    cudnnConvolutionMode_t: CUDNN_TYPE_CONVOLUTION_MODE,
    cudnnPointwiseMode_t: CUDNN_TYPE_POINTWISE_MODE,
    cudnnNanPropagation_t: CUDNN_TYPE_NAN_PROPOGATION,
    cudnnBackendHeurMode_t: CUDNN_TYPE_HEUR_MODE,
    Note: CUDNN_TYPE_NUMERICAL_NOTE,
    Behaviour: CUDNN_TYPE_BEHAVIOR_NOTE,
}

pub struct Descriptor {
    cudnn: &'static Cudnn,
    raw: Handle<c_void>,
    /// What it was made from. cuDNN may point to them for as long as it lives.
    parts: Vec<Arc<Self>>,
}

impl Descriptor {
    pub fn new(cudnn: &'static Cudnn, kind: cudnnBackendDescriptorType_t) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: it writes one handle.
        cudnn.check(unsafe { (cudnn.functions.cudnnBackendCreateDescriptor)(kind, &mut raw) })?;
        Ok(Self { cudnn, raw: Handle(raw), parts: Vec::new() })
    }

    pub fn raw(&self) -> cudnnBackendDescriptor_t {
        self.raw.0
    }

    pub fn set<T: Attribute>(self, name: cudnnBackendAttributeName_t, values: &[T]) -> Result<Self> {
        self.set_as(name, T::TYPE, values)
    }

    pub fn set_parts(mut self, name: cudnnBackendAttributeName_t, parts: &[&Arc<Self>]) -> Result<Self> {
        self.parts.extend(parts.iter().copied().cloned());
        self.set_as(
            name,
            CUDNN_TYPE_BACKEND_DESCRIPTOR,
            &parts.iter().map(|part| part.raw()).collect::<Vec<_>>(),
        )
    }

    fn set_as<T>(
        self,
        name: cudnnBackendAttributeName_t,
        kind: cudnnBackendAttributeType_t,
        values: &[T],
    ) -> Result<Self> {
        let set = self.cudnn.functions.cudnnBackendSetAttribute;
        // SAFETY: both callers give values of that kind, which cuDNN copies.
        let status = unsafe { set(self.raw(), name, kind, values.len() as i64, values.as_ptr().cast()) };
        self.cudnn.check(status).map(|()| self)
    }

    pub fn finish(self) -> Result<Arc<Self>> {
        // SAFETY: it and its parts are alive.
        self.cudnn.check(unsafe { (self.cudnn.functions.cudnnBackendFinalize)(self.raw()) })?;
        Ok(Arc::new(self))
    }

    /// Up to `most` values.
    pub fn get<T: Attribute + Default>(
        &self,
        name: cudnnBackendAttributeName_t,
        most: usize,
    ) -> Result<Vec<T>> {
        let mut values = vec![T::default(); most];
        let count = self.get_as(name, T::TYPE, &mut values)?;
        values.truncate(count);
        Ok(values)
    }

    pub fn get_text(&self, name: cudnnBackendAttributeName_t) -> Result<Vec<u8>> {
        self.get(name, self.get_as::<u8>(name, CUDNN_TYPE_CHAR, &mut [])?)
    }

    /// Up to `most` descriptors, which cuDNN fills in.
    pub fn get_parts(
        self: &Arc<Self>,
        name: cudnnBackendAttributeName_t,
        kind: cudnnBackendDescriptorType_t,
        most: usize,
    ) -> Result<Vec<Arc<Self>>> {
        let mut parts = (0..most).map(|_| Self::new(self.cudnn, kind)).collect::<Result<Vec<_>>>()?;
        parts.iter_mut().for_each(|part| part.parts.push(self.clone()));
        let mut raws: Vec<_> = parts.iter().map(Self::raw).collect();
        let count = if most == 0 { 0 } else { self.get_as(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut raws)? };
        Ok(parts.into_iter().take(count).map(Arc::new).collect())
    }

    pub fn count_parts(&self, name: cudnnBackendAttributeName_t) -> Result<usize> {
        self.get_as::<cudnnBackendDescriptor_t>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut [])
    }

    fn get_as<T>(
        &self,
        name: cudnnBackendAttributeName_t,
        kind: cudnnBackendAttributeType_t,
        room: &mut [T],
    ) -> Result<usize> {
        let (get, mut count) = (self.cudnn.functions.cudnnBackendGetAttribute, 0);
        let values = if room.is_empty() { null_mut() } else { room.as_mut_ptr().cast() };
        // SAFETY: the callers give room for values of that kind, and no more are asked for.
        self.cudnn.check(unsafe { get(self.raw(), name, kind, room.len() as i64, &mut count, values) })?;
        Ok(count.max(0) as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is ours, and whatever was made from it has gone.
        unsafe { (self.cudnn.functions.cudnnBackendDestroyDescriptor)(self.raw()) };
    }
}
