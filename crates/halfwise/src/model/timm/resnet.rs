//! ResNet, with the stride of a bottleneck in its 3×3 convolution as in timm and torchvision.

use super::network::{Features, NetworkBuilder, SquareWindow};
use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResidualBlock {
    Basic,
    Bottleneck,
}

impl ResidualBlock {
    fn windows(self, stride: usize) -> Vec<SquareWindow> {
        match self {
            Self::Basic => vec![SquareWindow::padded(3, stride), SquareWindow::padded(3, 1)],
            Self::Bottleneck => {
                vec![SquareWindow::padded(1, 1), SquareWindow::padded(3, stride), SquareWindow::padded(1, 1)]
            }
        }
    }
}

pub(super) fn build(
    net: &mut NetworkBuilder,
    image: Features,
    block: ResidualBlock,
    depths: [usize; 4],
) -> Result<Features> {
    let mut x = net.conv("conv1", &image, SquareWindow::padded(7, 2), false)?;
    x = net.batch_norm("bn1", &x)?;
    x = net.relu("act1", &x);
    x = net.max_pool("maxpool", &x, SquareWindow::padded(3, 2));
    for (stage, depth) in (1..).zip(depths) {
        for index in 0..depth {
            let name = format!("layer{stage}.{index}");
            let stride = if index == 0 && stage > 1 { 2 } else { 1 };
            let changes_shape = stride > 1 || (index == 0 && block == ResidualBlock::Bottleneck);
            let shortcut = if changes_shape { downsample(net, &name, &x, stride)? } else { x.clone() };
            x = residual(net, &name, x, &shortcut, &block.windows(stride))?;
        }
    }
    net.head("fc", &x)
}

fn downsample(net: &mut NetworkBuilder, name: &str, x: &Features, stride: usize) -> Result<Features> {
    let x = net.conv(&format!("{name}.downsample.0"), x, SquareWindow::padded(1, stride), false)?;
    net.batch_norm(&format!("{name}.downsample.1"), &x)
}

fn residual(
    net: &mut NetworkBuilder,
    name: &str,
    mut x: Features,
    shortcut: &Features,
    windows: &[SquareWindow],
) -> Result<Features> {
    for (layer, &window) in (1..).zip(windows) {
        x = net.conv(&format!("{name}.conv{layer}"), &x, window, false)?;
        x = net.batch_norm(&format!("{name}.bn{layer}"), &x)?;
        if layer == windows.len() {
            x = net.add(&format!("{name}.add"), &x, shortcut)?;
        }
        x = net.relu(&format!("{name}.act{layer}"), &x);
    }
    Ok(x)
}
