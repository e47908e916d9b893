//! VGG, whose two hidden dense layers timm stores as convolutions.

use super::network::{Features, NetworkBuilder, SquareWindow};
use crate::Result;

/// Five poolings must leave the 7×7 positions that the first dense layer covers.
pub(super) const MIN_SIZE: u32 = 7 << 5;

pub(super) fn build(
    net: &mut NetworkBuilder,
    image: Features,
    depths: [usize; 5],
    batch_norm: bool,
) -> Result<Features> {
    let mut index = 0;
    let mut next_name = || {
        index += 1;
        format!("features.{}", index - 1)
    };
    let mut x = image;
    for depth in depths {
        for _ in 0..depth {
            x = net.conv(&next_name(), &x, SquareWindow::padded(3, 1), true)?;
            if batch_norm {
                x = net.batch_norm(&next_name(), &x)?;
            }
            x = net.relu(&next_name(), &x);
        }
        x = net.max_pool(&next_name(), &x, SquareWindow { size: 2, stride: 2, pad: 0 });
    }
    for (layer, size) in [(1, 7), (2, 1)] {
        x = net.conv(&format!("pre_logits.fc{layer}"), &x, SquareWindow { size, stride: 1, pad: 0 }, true)?;
        x = net.relu(&format!("pre_logits.act{layer}"), &x);
    }
    net.head("head.fc", &x)
}
