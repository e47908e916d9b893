//! Memory for results that is used again once they are dropped.
//!
//! A decoder's loop drops its whole cache at each token and gets one that is a little longer. The allocator would
//! hand those pages back to the system, and faulting them in again takes longer than the token.

use std::collections::VecDeque;
use std::mem::take;

use halfwise_kernels::AlignedVec;
use halfwise_kernels::fork::Lock;

/// The allocator keeps smaller blocks by itself.
const LEAST_BYTES: usize = 1 << 14;

/// More than the caches of any decoder.
const MOST_SPARE: usize = 512;

static STOCK: Lock<Stock> = Lock::new(Stock { spare: VecDeque::new(), spare_bytes: 0, lent_bytes: 0 });

/// It keeps no more than is lent, so that it is empty once every result is gone.
struct Stock {
    /// The oldest comes first.
    spare: VecDeque<AlignedVec<u8>>,
    spare_bytes: usize,
    lent_bytes: usize,
}

/// Bytes that hold whatever was last left in them.
pub(crate) struct Recycled {
    room: AlignedVec<u8>,
    len: usize,
}

impl Recycled {
    /// Gives nothing if so few bytes are not worth it, or if the system lacks them.
    pub fn new(len: usize) -> Option<Self> {
        // Sizes come in steps of an eighth at most, so that a tensor that grows mostly fits the same room.
        let size = (len >= LEAST_BYTES).then(|| len.checked_next_multiple_of(1 << (len.ilog2() - 3)))??;
        let room = STOCK.with(|stock| stock.take(size)).or_else(|| AlignedVec::try_zeroed(size))?;
        STOCK.with(|stock| stock.lent_bytes += size);
        Some(Self { room, len })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.len]
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        // Freeing takes long, so it is done outside the lock.
        drop(STOCK.with(|stock| stock.give_back(take(&mut self.room))));
    }
}

impl Stock {
    fn take(&mut self, size: usize) -> Option<AlignedVec<u8>> {
        let room = self.spare.remove(self.spare.iter().rposition(|room| room.len() == size)?)?;
        self.spare_bytes -= size;
        Some(room)
    }

    /// Returns what it does not keep.
    fn give_back(&mut self, room: AlignedVec<u8>) -> Vec<AlignedVec<u8>> {
        self.lent_bytes -= room.len();
        self.spare_bytes += room.len();
        // One that cannot be kept anyway must not push out the others.
        if room.len() > self.lent_bytes {
            self.spare.push_front(room)
        } else {
            self.spare.push_back(room)
        }
        let mut freed = Vec::new();
        while self.spare_bytes > self.lent_bytes || self.spare.len() > MOST_SPARE {
            let oldest = self.spare.pop_front().expect("some bytes are spare");
            self.spare_bytes -= oldest.len();
            freed.push(oldest);
        }
        freed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_more_is_kept_than_is_lent() {
        let mut stock = Stock { spare: VecDeque::new(), spare_bytes: 0, lent_bytes: 10 + 10 + 12 + 12 + 100 };
        let mut freed =
            |size| Vec::from_iter(stock.give_back(AlignedVec::zeroed(size)).iter().map(|it| it.len()));
        assert_eq!([10, 10, 100].map(&mut freed), [vec![], vec![], vec![100]]);
        assert_eq!([12, 12].map(&mut freed), [vec![10, 10], vec![12, 12]]);
    }
}
