//! Linear models, whose weights are attributes.

use std::sync::Arc;

use halfwise_graph::{DType, Tensor};
use halfwise_kernels::halt;

use super::features::rows;
use super::list::List;
use super::transform::Transform;
use crate::Result;
use crate::cpu::movement::take;
use crate::ir::Len;
use crate::onnx::matrix::matmul::Multiplication;
use crate::onnx::support::parts::{cast, part};
use crate::onnx::support::types::{Kind, common_dtype};
use crate::operator::{Loader, Operator, Routine, RoutineFn, Traced, Tracer};

pub fn linear_regressor(node: &mut Loader) -> Result<Operator> {
    let targets = node.int("targets")?.unwrap_or(1);
    ensure!(targets > 0, "targets is {targets}, but must be positive");
    let (weights, transform) = (Weights::read(node, targets as usize)?, Transform::read(node)?);
    // ONNX Runtime would leave it out.
    let is_agreed = targets > 1 || matches!(transform, Transform::None | Transform::Probit);
    ensure_supported!(is_agreed, "with one target, post_transform may only be NONE or PROBIT");
    let model = LinearModel::new(node, weights, transform)?;
    Operator::traced(move |tracer| {
        let scores = model.scores(tracer)?;
        Ok(vec![Some(model.transformed(tracer, scores)?)])
    })
}

pub fn linear_classifier(node: &mut Loader) -> Result<Operator> {
    let labels = List::required(node, "labels", &["classlabels_ints", "classlabels_strings"])?;
    labels.check_as_output(node, "labels")?;
    // It tells how the model was trained, and changes no result.
    node.int("multi_class")?;
    let (count, transform) = (labels.values.len(), Transform::read(node)?);
    let has_one_score = count == 2 && node.floats("intercepts")?.is_some_and(|all| all.len() == 1);
    let weights = match has_one_score {
        true => Weights::read(node, 1)?.for_both_classes(transform)?,
        false => Weights::read(node, count)?,
    };
    let model = LinearModel::new(node, weights, transform)?;
    let choose: Arc<RoutineFn> = Arc::new(move |site| {
        let labels = labels.values.clone();
        Ok(Routine::new([&site.shape(0)[..1]], move |io| {
            let best = |row: &[f32]| match has_one_score {
                true => usize::from(row[1] > 0.0),
                false => (1..count).fold(0, |best, class| if row[class] > row[best] { class } else { best }),
            };
            let chosen = halt::collected(io.input(0).typed::<f32>().chunks_exact(count).map(best));
            take(io.cpu, labels.data(), count, 1, &chosen, io.output(0));
            Ok(())
        }))
    });
    Operator::traced(move |tracer| {
        let scores = model.scores(tracer)?;
        let chosen = part(tracer, &[Some(scores.clone())], DType::I64, |tracer| tracer.opaque(&choose))?;
        Ok(vec![Some(chosen), Some(model.transformed(tracer, scores)?)])
    })
}

/// A row of coefficients and an intercept for each score.
struct Weights {
    coefficients: Vec<f32>,
    intercepts: Vec<f32>,
}

impl Weights {
    fn read(node: &mut Loader, scores: usize) -> Result<Self> {
        let coefficients = node.floats("coefficients")?.unwrap_or_default();
        let count = coefficients.len();
        ensure!(count > 0 && count.is_multiple_of(scores), "{count} coefficients do not make {scores} rows");
        let intercepts = node.floats("intercepts")?.filter(|all| !all.is_empty());
        let intercepts = intercepts.unwrap_or_else(|| vec![0.0; scores]);
        ensure!(intercepts.len() == scores, "there are {} intercepts for {scores} scores", intercepts.len());
        Ok(Self { coefficients, intercepts })
    }

    /// Puts the first class's row before that of the second, so that the results add up to one.
    fn for_both_classes(self, transform: Transform) -> Result<Self> {
        let total = match transform {
            Transform::None => 1.0,
            Transform::Logistic => 0.0,
            _ => {
                let cause = "with one score for two classes, post_transform may only be NONE or LOGISTIC";
                return Err(crate::Error::unsupported(cause));
            }
        };
        let negated = self.coefficients.iter().map(|coefficient| -coefficient);
        Ok(Self {
            coefficients: negated.chain(self.coefficients.iter().copied()).collect(),
            intercepts: vec![total - self.intercepts[0], self.intercepts[0]],
        })
    }
}

struct LinearModel {
    coefficients: Tensor,
    intercepts: Tensor,
    product: Multiplication,
    transform: Option<Arc<RoutineFn>>,
}

impl LinearModel {
    fn new(
        node: &Loader,
        Weights { coefficients, intercepts }: Weights,
        transform: Transform,
    ) -> Result<Self> {
        common_dtype(node, 0..1, Kind::Numbers)?;
        let coefficients =
            Tensor::new(&[intercepts.len(), coefficients.len() / intercepts.len()], &coefficients)?;
        let routine: Arc<RoutineFn> =
            Arc::new(move |site| Ok(rows(site.shape(0), move |row| transform.apply(row))));
        Ok(Self {
            product: Multiplication::by_rows_of(node, &coefficients),
            coefficients,
            intercepts: Tensor::vector(&intercepts),
            transform: (transform != Transform::None).then_some(routine),
        })
    }

    /// A float32 row of them for each row of the input, or for the one that it is.
    fn scores(&self, tracer: &mut Tracer) -> Result<Traced> {
        let (mut input, features) =
            (cast(tracer, tracer.input(0), DType::F32)?, self.coefficients.shape()[1]);
        let shape = tracer.shape(0);
        let fits = matches!(shape, [last] | [_, last] if tracer.symbols.equal(last, &features.into()));
        ensure!(fits, "the input is {shape:?}, but the coefficients are for rows of {features} features");
        input.shape.splice(..0, (shape.len() == 1).then_some(Len::ONE));
        let [right, addend] = [&self.coefficients, &self.intercepts].map(|it| tracer.literal(it.clone()));
        part(tracer, &[input, right, addend].map(Some), DType::F32, |tracer| self.product.trace(tracer))
    }

    fn transformed(&self, tracer: &mut Tracer, scores: Traced) -> Result<Traced> {
        let Some(transform) = &self.transform else { return Ok(scores) };
        part(tracer, &[Some(scores)], DType::F32, |tracer| tracer.opaque(transform))
    }
}
