//! Reading a graph. All that a graph hands out lives as long as it does.

use std::ptr::null;

use halfwise_graph::{Attribute, Dim, ElemType};

use super::call::{Owned, api, check, get, list, text};
use super::status::{Code, Failure, Result};
use super::sys::constant::*;
use super::sys::{OrtApi, OrtGraph, OrtNode, OrtOpAttr, OrtValue, OrtValueInfo};

/// Methods that each call one function for a string, or a pair of them for a list.
macro_rules! getters {
    ($owner:ident { $($name:ident: $kind:tt = $($function:ident),+;)* }) => {
        impl $owner { $(getters!(@ $name $kind $($function)+);)* }
    };
    (@ $name:ident String $function:ident) => {
        pub fn $name(&self) -> Result<String> {
            // SAFETY: it writes null or a string that its owner keeps.
            unsafe { Ok(text(get(|out| api().$function(self, out))?)) }
        }
    };
    (@ $name:ident [$item:ident?] $count:ident $fill:ident) => {
        pub fn $name(&self) -> Result<Vec<Option<&$item>>> {
            // SAFETY: each pointer is null, or to something that the graph keeps.
            unsafe {
                let items = list(|out| api().$count(self, out), |out, count| api().$fill(self, out, count))?;
                Ok(items.into_iter().map(|item| item.as_ref()).collect())
            }
        }
    };
    (@ $name:ident [$item:ident] $count:ident $fill:ident) => {
        pub fn $name(&self) -> Result<Vec<&$item>> {
            // SAFETY: as above.
            unsafe {
                let items = list(|out| api().$count(self, out), |out, count| api().$fill(self, out, count))?;
                Ok(items.into_iter().filter_map(|item| item.as_ref()).collect())
            }
        }
    };
    (@ $name:ident $plain:ident $function:ident) => {
        pub fn $name(&self) -> Result<$plain> {
            // SAFETY: it writes a number or a truth value.
            unsafe { get(|out| api().$function(self, out)) }
        }
    };
}

getters!(OrtGraph {
    inputs: [OrtValueInfo] = Graph_GetNumInputs, Graph_GetInputs;
    outputs: [OrtValueInfo] = Graph_GetNumOutputs, Graph_GetOutputs;
    initializers: [OrtValueInfo] = Graph_GetNumInitializers, Graph_GetInitializers;
    nodes: [OrtNode] = Graph_GetNumNodes, Graph_GetNodes;
});

getters!(OrtNode {
    id: usize = Node_GetId;
    name: String = Node_GetName;
    op_type: String = Node_GetOperatorType;
    domain: String = Node_GetDomain;
    provider: String = Node_GetEpName;
    inputs: [OrtValueInfo?] = Node_GetNumInputs, Node_GetInputs;
    outputs: [OrtValueInfo?] = Node_GetNumOutputs, Node_GetOutputs;
    captures: [OrtValueInfo] = Node_GetNumImplicitInputs, Node_GetImplicitInputs;
    attributes: [OrtOpAttr] = Node_GetNumAttributes, Node_GetAttributes;
});

getters!(OrtValueInfo {
    name: String = GetValueInfoName;
    is_constant: bool = ValueInfo_IsConstantInitializer;
    is_fed: bool = ValueInfo_IsRequiredGraphInput;
});

getters!(OrtOpAttr {
    name: String = OpAttr_GetName;
    kind: i32 = OpAttr_GetType;
});

impl OrtGraph {
    pub fn opsets(&self) -> Result<Vec<(String, i64)>> {
        // SAFETY: both arrays have room for every set, and the graph keeps the strings.
        unsafe {
            let count = get(|out| api().Graph_GetNumOperatorSets(self, out))?;
            let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
            check(api().Graph_GetOperatorSets(self, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
            Ok(domains.into_iter().map(|domain| text(domain)).zip(versions).collect())
        }
    }

    /// Whether it is the body of a control-flow node.
    pub fn is_nested(&self) -> Result<bool> {
        // SAFETY: it writes a pointer, which is not followed.
        Ok(!unsafe { get(|out| api().Graph_GetParentNode(self, out)) }?.is_null())
    }

    pub fn is_from_a_file(&self) -> Result<bool> {
        // SAFETY: the path is null or ends in a zero.
        unsafe {
            Ok(get(|out| api().Graph_GetModelPath(self, out))?.as_ref().is_some_and(|&first| first != 0))
        }
    }
}

impl OrtNode {
    /// Each with the name of its attribute.
    pub fn subgraphs(&self) -> Result<Vec<(String, &OrtGraph)>> {
        // SAFETY: both arrays have room for every subgraph, and the node keeps what they point to.
        unsafe {
            let count = get(|out| api().Node_GetNumSubgraphs(self, out))?;
            let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
            if count > 0 {
                check(api().Node_GetSubgraphs(self, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            }
            Ok(names.into_iter().zip(graphs).map(|(name, graph)| (text(name), &*graph)).collect())
        }
    }
}

impl OrtValueInfo {
    /// The elements and axes, if it is known to be a tensor. A scalar and a tensor of unknown rank both have no axes.
    pub fn tensor_type(&self) -> Result<Option<(ElemType, Vec<Dim>)>> {
        // SAFETY: each pointer is null, or to something that this keeps.
        let tensor = unsafe {
            // A value of unknown type is an error in some versions, and null in others.
            let Some(ty) = get(|out| api().GetValueInfoTypeInfo(self, out)).ok().filter(|it| !it.is_null())
            else {
                return Ok(None);
            };
            get(|out| api().CastTypeInfoToTensorInfo(ty, out))?.as_ref()
        };
        let dim = |len: i64| usize::try_from(len).map_or(Dim::Unknown, Dim::Fixed);
        tensor.map(|it| Ok((it.elem()?, it.lengths()?.into_iter().map(dim).collect()))).transpose()
    }

    pub fn initializer(&self) -> Result<&OrtValue> {
        // SAFETY: it writes null, or a value that the graph keeps.
        let value = unsafe { get(|out| api().ValueInfo_GetInitializerValue(self, out))?.as_ref() };
        value.ok_or_else(|| Failure::new(Code::Provider, "an initializer has no value"))
    }
}

impl OrtOpAttr {
    /// Gives nothing for a graph, which only its node can give.
    pub fn value(&self) -> Result<Option<Attribute>> {
        let kind = self.kind()?;
        Ok(Some(match kind {
            ORT_OP_ATTR_INT => Attribute::Int(bytemuck::pod_read_unaligned(&self.bytes(kind)?)),
            ORT_OP_ATTR_INTS => Attribute::Ints(bytemuck::pod_collect_to_vec(&self.bytes(kind)?)),
            ORT_OP_ATTR_FLOAT => Attribute::Float(bytemuck::pod_read_unaligned(&self.bytes(kind)?)),
            ORT_OP_ATTR_FLOATS => Attribute::Floats(bytemuck::pod_collect_to_vec(&self.bytes(kind)?)),
            ORT_OP_ATTR_STRING => Attribute::String(self.bytes(kind)?),
            ORT_OP_ATTR_STRINGS => {
                let all = self.bytes(kind)?;
                Attribute::Strings(
                    all.split_inclusive(|&byte| byte == 0).map(|it| it[..it.len() - 1].to_vec()).collect(),
                )
            }
            ORT_OP_ATTR_TENSOR => {
                // SAFETY: it makes a new value.
                let value = unsafe {
                    Owned::new(
                        |out| api().OpAttr_GetTensorAttributeAsOrtValue(self, out),
                        OrtApi::ReleaseValue,
                    )
                }?;
                Attribute::Tensor(value.tensor()?.to_owned()?.into())
            }
            ORT_OP_ATTR_GRAPH => return Ok(None),
            _ => {
                return Err(Failure::new(
                    Code::Provider,
                    format_args!("attribute \"{}\" is of an unknown kind", self.name()?),
                ));
            }
        }))
    }

    fn bytes(&self, kind: i32) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: each call is told how much room there is, and the room is aligned for any number.
        unsafe {
            // Given no room, it fails and says how much it needs.
            _ = check(api().ReadOpAttr(self, kind, std::ptr::null_mut(), 0, &mut len));
            let mut room = vec![0u64; len.div_ceil(8) + 1];
            check(api().ReadOpAttr(self, kind, room.as_mut_ptr().cast(), 8 * room.len(), &mut len))?;
            Ok(bytemuck::cast_slice(&room)[..len].to_vec())
        }
    }
}
