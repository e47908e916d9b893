//! TfIdfVectorizer, for integer tokens.

use std::collections::HashMap;
use std::sync::Arc;

use halfwise_kernels::{cast, halt};

use crate::Result;
use crate::cpu::numeric::read;
use crate::onnx::movement::lengths;
use crate::operator::{Loader, Operator, Routine};

struct Vocabulary {
    /// The output column of each n-gram that is counted.
    columns: HashMap<Vec<i64>, usize>,
    width: usize,
    longest: usize,
    max_skip: usize,
}

pub fn tf_idf_vectorizer(node: &mut Loader) -> Result<Operator> {
    let modes = [("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))];
    let (is_counted, is_weighted) = node.choice("mode", &modes)?;
    let weights = node.floats("weights")?.filter(|weights| is_weighted && !weights.is_empty());
    let vocabulary = Arc::new(Vocabulary::read(node)?);
    let width = vocabulary.width;
    let given = weights.as_ref().map_or(width, Vec::len);
    ensure!(given >= width, "there are {given} weights for {width} columns");
    Operator::opaque(move |site| {
        let (&[len] | &[_, len]) = site.shape(0) else {
            bail!("the input {:?} must have 1 or 2 axes", site.shape(0))
        };
        let shape = [&site.shape(0)[..site.shape(0).len() - 1], &[width]].concat();
        let (vocabulary, weights) = (vocabulary.clone(), weights.clone().unwrap_or_default());
        Ok(Routine::new([shape], move |io| {
            let (tokens, output) = (read::<i64>(io.cpu, io.input(0)), io.output(0));
            let mut counts = halt::filled(0f32, output.len());
            for (index, row) in counts.chunks_exact_mut(width).enumerate() {
                vocabulary.count(&tokens[index * len..][..len], row);
                for (column, count) in row.iter_mut().enumerate() {
                    *count = if is_counted { *count } else { count.min(1.0) }
                        * weights.get(column).unwrap_or(&1.0);
                }
            }
            cast::cast(io.cpu, counts[..].into(), output, false);
            Ok(())
        }))
    })
}

impl Vocabulary {
    fn read(node: &mut Loader) -> Result<Self> {
        let mut number =
            |name: &str| Ok::<_, crate::Error>(lengths(&[node.int(name)?.unwrap_or(0)], name)?[0]);
        let (counted, max_skip) =
            (number("min_gram_length")?..=number("max_gram_length")?, number("max_skip_count")?);
        let mut list = |name: &str| lengths(&node.ints(name)?.unwrap_or_default(), name);
        let (starts, indexes) = (list("ngram_counts")?, list("ngram_indexes")?);
        let pool = node.ints("pool_int64s")?.unwrap_or_default();
        let mut grams = Vec::new();
        for (order, &start) in starts.iter().enumerate() {
            let end = starts.get(order + 1).copied().unwrap_or(pool.len());
            let Some(part) = pool.get(start..end).filter(|part| part.len() % (order + 1) == 0) else {
                bail!("ngram_counts {starts:?} does not fit a pool of {} tokens", pool.len())
            };
            grams.extend(part.chunks_exact(order + 1).map(<[i64]>::to_vec));
        }
        ensure!(
            grams.len() == indexes.len(),
            "there are {} n-grams, but {} indexes",
            grams.len(),
            indexes.len()
        );
        let width = indexes.iter().max().map_or(0, |last| last + 1);
        let columns =
            grams.into_iter().zip(indexes).filter(|(gram, _)| counted.contains(&gram.len())).collect();
        Ok(Self { columns, width, longest: starts.len(), max_skip })
    }

    fn count(&self, tokens: &[i64], counts: &mut [f32]) {
        let mut gram = Vec::new();
        for skip in 0..=self.max_skip.min(tokens.len()) {
            halt::checkpoint();
            for start in 0..tokens.len() {
                gram.clear();
                for &token in tokens[start..].iter().step_by(skip + 1).take(self.longest) {
                    gram.push(token);
                    // A single token is the same whatever the skip, and counts once.
                    if let Some(&column) = self.columns.get(&gram).filter(|_| skip == 0 || gram.len() > 1) {
                        counts[column] += 1.0;
                    }
                }
            }
        }
    }
}
