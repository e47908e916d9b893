//! Arithmetic on shapes.

/// The number of elements in `shape`, unless the product of its non-empty axes overflows.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    let product = shape.iter().try_fold(1usize, |product, &len| product.checked_mul(len.max(1)))?;
    isize::try_from(product).ok().map(|_| if shape.contains(&0) { 0 } else { product })
}
