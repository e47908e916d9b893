//! Declared types and shapes to and from their messages.

use super::proto::tensor_shape_proto::Dimension;
use super::proto::{TypeProto, ValueInfoProto, type_proto};
use crate::{Dim, ElemType, Extra, Type, ValueInfo};

/// The whole type stays in the extra, so that denotations and lengths of -1 are written back.
pub fn read(mut proto: ValueInfoProto) -> ValueInfo {
    let (ty, shape) = read_type(&proto.r#type);
    ValueInfo { name: proto.name.take().unwrap_or_default(), ty, shape, extra: Extra::keep(proto) }
}

fn read_type(proto: &TypeProto) -> (Option<Type>, Option<Vec<Dim>>) {
    let in_sequence = &proto.sequence_type.elem_type.tensor_type;
    let (container, tensor): (fn(ElemType) -> Type, &type_proto::Tensor) = match proto.tensor_type.as_option()
    {
        Some(tensor) => (Type::Tensor, tensor),
        None if in_sequence.is_set() => (Type::Sequence, in_sequence),
        None => return ((*proto != TypeProto::default()).then_some(Type::Other), None),
    };
    let ty = tensor.elem_type.filter(|&code| code != 0).map(ElemType::from_code).map(container);
    (ty, tensor.shape.as_option().map(|shape| shape.dim.iter().map(read_dim).collect()))
}

fn read_dim(dim: &Dimension) -> Dim {
    match (dim.dim_value.map(usize::try_from), &dim.dim_param) {
        (Some(Ok(len)), _) => Dim::Fixed(len),
        (_, Some(name)) if !name.is_empty() => Dim::Named(name.clone()),
        _ => Dim::Unknown,
    }
}

pub fn write(info: &ValueInfo) -> ValueInfoProto {
    let mut proto = ValueInfoProto { name: Some(info.name.clone()), ..info.extra.rest() };
    let (elem, ty) = match info.ty {
        Some(Type::Tensor(elem)) => (elem, proto.r#type.get_or_insert_default()),
        Some(Type::Sequence(elem)) => {
            let sequence = proto.r#type.get_or_insert_default().sequence_type.get_or_insert_default();
            (elem, sequence.elem_type.get_or_insert_default())
        }
        Some(Type::Maps(_) | Type::Other) | None => return proto,
    };
    let tensor = ty.tensor_type.get_or_insert_default();
    tensor.elem_type = Some(elem.code());
    let mut shape = tensor.shape.take().unwrap_or_default();
    if let Some(dims) = &info.shape {
        shape.dim.resize_with(dims.len(), Dimension::default);
        for (stored, dim) in shape.dim.iter_mut().zip(dims).filter(|(stored, dim)| read_dim(stored) != **dim)
        {
            (stored.dim_value, stored.dim_param) = match dim {
                Dim::Fixed(len) => (Some(*len as i64), None),
                Dim::Named(name) => (None, Some(name.clone())),
                Dim::Unknown => (None, None),
            };
        }
        tensor.shape = shape.into();
    }
    proto
}
