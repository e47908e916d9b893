//! Fused attention as cuDNN's operation, which it has from release 9.13 on, and with masks from 9.21 on.

use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::*;
use halfwise_kernels::DType;

use super::descriptor::Descriptor;
use super::graph::{FIRST_VIRTUAL, Port};
use super::{Cudnn, Graph};
use crate::Result;

/// The axes are the batch, the heads, the rows and the columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Heads {
    pub dtype: DType,
    pub shape: [i64; 4],
    pub strides: [i64; 4],
}

/// `softmax(scale · Q Kᵀ + mask) V`. Neighbouring heads of the query may share one of the key and the value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The query, the key, the value and the output, each with a row for each token.
    pub operands: [Heads; 4],
    pub mask: Option<Heads>,
    /// Whether the score of a key that comes after the query is replaced by the fill.
    pub is_causal: bool,
}

impl Attention {
    pub const PORTS: [Port; 4] = [Port::Input, Port::Key, Port::Value, Port::Output];
}

impl Cudnn {
    /// Its engines take the scale and the fill as numbers.
    pub fn attention(&'static self, attention: &Attention) -> Result<Graph> {
        let names = [
            CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,
            CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
            CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
            CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
        ];
        let mut operation = Descriptor::new(self, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)?
            .set_parts(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, &[&self.number(Port::Scale)?])?;
        for ((name, port), heads) in names.into_iter().zip(Attention::PORTS).zip(attention.operands) {
            operation = operation.set_parts(name, &[&self.heads(port, heads)?])?;
        }
        let masking = self.masking(attention)?;
        let dtype = attention.operands[0].dtype;
        if !masking.is_empty() {
            operation = operation
                .set_parts(
                    CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH,
                    &[&Graph::new(self, &masking, dtype)?.descriptor],
                )?
                .set(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, &[FIRST_VIRTUAL])?
                .set(
                    CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID,
                    &[FIRST_VIRTUAL + masking.len() as i64],
                )?;
        }
        Graph::new(self, &[operation.finish()?], dtype)
    }

    /// The operations on the scaled scores. Each takes one virtual tensor to the next.
    fn masking(&'static self, attention: &Attention) -> Result<Vec<Arc<Descriptor>>> {
        let [[batch, heads, queries, _], [_, _, keys, _], ..] = attention.operands.map(|it| it.shape);
        let scores = |stage: usize| {
            let strides = [heads * queries * keys, queries * keys, keys, 1];
            self.tensor(FIRST_VIRTUAL + stage as i64, DType::F32, [batch, heads, queries, keys], strides)?
                .finish()
        };
        let mut operations = Vec::new();
        if let Some(mask) = attention.mask {
            let mask = self.heads(Port::Bias, mask)?;
            operations.push(self.pointwise(CUDNN_POINTWISE_ADD, &scores(0)?, Some(&mask), &scores(1)?)?);
        }
        if attention.is_causal {
            let band = Descriptor::new(self, CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR)?
                .set_parts(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, &[&scores(operations.len())?])?
                .set_parts(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, &[&scores(operations.len() + 1)?])?
                .set_parts(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, &[&self.number(Port::Fill)?])?
                .set(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, &[CUDNN_POINTWISE_CMP_GE])?;
            operations.push(band.finish()?);
        }
        Ok(operations)
    }

    fn heads(&'static self, port: Port, Heads { dtype, shape, strides }: Heads) -> Result<Arc<Descriptor>> {
        self.tensor(port as i64, dtype, shape, strides)?.finish()
    }

    /// A float32 that is read from the host when the engine is launched.
    fn number(&'static self, port: Port) -> Result<Arc<Descriptor>> {
        self.tensor(port as i64, DType::F32, [1; 4], [1; 4])?
            .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, &[true])?
            .finish()
    }
}
