//! Col2Im: adding overlapping blocks back into an image.

use halfwise_kernels::window::Window;

use crate::Result;
use crate::cpu::numeric::{Numeric, read, with_wide, write};
use crate::onnx::support::window::{Sliding, checked_sizes, for_each_source};
use crate::operator::{Loader, Operator, Routine};

pub fn col2im(node: &mut Loader) -> Result<Operator> {
    let (sliding, image, block) = (Sliding::read(node)?, node.setting(1)?, node.setting(2)?);
    Operator::opaque(move |site| {
        let image = checked_sizes("image_shape", &site.per_axis(&image)?.unwrap_or_default(), 0)?;
        let block = checked_sizes("block_shape", &site.per_axis(&block)?.unwrap_or_default(), 1)?;
        ensure!(
            image.len() == block.len(),
            "image_shape {image:?} and block_shape {block:?} must be as long"
        );
        let (window, shape) = (sliding.place(&[&[1, 1], &image[..]].concat(), &block)?, site.shape(0));
        let blocks: u128 = window.axes.iter().map(|axis| axis.output as u128).product();
        let output = match *shape {
            [batch, rows, len] if rows % window.taps() == 0 && len as u128 == blocks => {
                [&[batch, rows / window.taps()], &image[..]].concat()
            }
            _ => bail!("the input {shape:?} must be [batch, channels × {}, {blocks}]", window.taps()),
        };
        Ok(Routine::new([output], move |io| {
            let (cpu, input) = (io.cpu, io.input(0));
            with_wide!(input.dtype(), T => write(cpu, io.output(0), |output| {
                add_blocks::<T>(&window, &read(cpu, input), output);
                Ok(())
            }))
        }))
    })
}

fn add_blocks<T: Numeric>(window: &Window, input: &[T], output: &mut [T]) {
    output.fill(T::ZERO);
    let blocks = window.output_pixels();
    for (plane, image) in output.chunks_exact_mut(window.input_pixels()).enumerate() {
        let columns = &input[plane * window.taps() * blocks..];
        for block in 0..blocks {
            for_each_source(window, block, |tap, pixel| {
                image[pixel] = image[pixel].plus(columns[tap * blocks + block])
            });
        }
    }
}
