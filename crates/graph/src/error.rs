//! One-line errors.

use std::fmt::{self, Write};
use std::io;

use halfwise_kernels::DType;

/// Why a model cannot be read, written, understood or run. It displays as one line: its places, and then its cause.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    category: Category,
    cause: String,
    /// The innermost first.
    places: Vec<Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Category {
    Invalid,
    Unsupported,
    Io(io::ErrorKind),
}

#[derive(Clone, Debug)]
enum Context {
    Node { name: String, op_type: String },
    Other(String),
}

impl Error {
    pub fn new(cause: impl Into<String>) -> Self {
        Self::of_category(Category::Invalid, cause.into())
    }

    /// The model and its inputs may be valid, but they need something that halfwise lacks.
    ///
    /// The converter measures round a node that fails so on a sample. Any other failure on a sample ends its work.
    pub fn unsupported(cause: impl Into<String>) -> Self {
        Self::of_category(Category::Unsupported, cause.into())
    }

    fn of_category(category: Category, cause: String) -> Self {
        Self(Box::new(Details { category, cause, places: Vec::new() }))
    }

    /// Says in which node it happened. `name` is the node's display name.
    #[must_use]
    pub fn in_node(mut self, name: &str, op_type: &str) -> Self {
        self.0.places.push(Context::Node { name: name.to_owned(), op_type: op_type.to_owned() });
        self
    }

    /// Says in which file, tensor or subgraph it happened. For a node, there is [`in_node`](Self::in_node).
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.places.push(Context::Other(place.to_string()));
        self
    }

    /// The nodes that it happened in: one of the main graph, then one of that node's subgraph, and so on.
    pub fn nodes(&self) -> impl Iterator<Item = NodeLabel<'_>> {
        self.0.places.iter().rev().filter_map(|place| match place {
            Context::Node { name, op_type } => Some(NodeLabel { name, op_type }),
            Context::Other(_) => None,
        })
    }

    pub fn is_unsupported(&self) -> bool {
        self.0.category == Category::Unsupported
    }

    /// What the operating system refused, if that is the cause.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        if let Category::Io(kind) = self.0.category { Some(kind) } else { None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in self.0.places.iter().rev() {
            match place {
                Context::Node { name, op_type } => write!(f, "{}: ", NodeLabel { name, op_type })?,
                Context::Other(place) => write!(f, "{}: ", Escaped(place))?,
            }
        }
        write!(f, "{}", Escaped(&self.0.cause))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::of_category(Category::Io(error.kind()), error.to_string())
    }
}

/// Why a tensor cannot be made.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TensorError {
    #[error("a {dtype} tensor of shape {shape:?} does not fit in memory")]
    TooLarge { dtype: DType, shape: Vec<usize> },
    #[error("a {dtype} tensor of shape {shape:?} is over the limit tensor_bytes={limit}")]
    OverBytes { dtype: DType, shape: Vec<usize>, limit: usize },
    #[error("a tensor of {rank} axes is over the limit rank={limit}")]
    OverRank { rank: usize, limit: usize },
    #[error("a {dtype} tensor of shape {shape:?} cannot be made of {bytes} bytes")]
    WrongSize { dtype: DType, shape: Vec<usize>, bytes: usize },
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        Self::new(error.to_string())
    }
}

/// How messages name a node: `node "/layer1/conv1" (Conv)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeLabel<'a> {
    pub name: &'a str,
    pub op_type: &'a str,
}

impl fmt::Display for NodeLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node \"{}\" ({})", Escaped(self.name), Escaped(self.op_type))
    }
}

/// Shows text from a model with its control characters escaped, so that it stays text in a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let breaks_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || breaks_or_reorders {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_nodes_and_its_kind_through_subgraphs() {
        let inner = Error::unsupported("no\nkernel").in_node("a\": b", "Conv");
        let error = inner.within("body").in_node("loop", "Loop").within("model.onnx");
        assert_eq!(
            error.to_string(),
            r#"model.onnx: node "loop" (Loop): body: node "a": b" (Conv): no\nkernel"#
        );
        let nodes: Vec<_> = error.nodes().map(|node| (node.name, node.op_type)).collect();
        assert_eq!(nodes, [("loop", "Loop"), ("a\": b", "Conv")]);
        assert!(error.is_unsupported() && !Error::new("it is not supported").is_unsupported());
    }
}
