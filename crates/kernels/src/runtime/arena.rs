//! Memory for a model's packed weights, which lie together so that they can have huge pages.
//!
//! Most layers are smaller than a huge page. By themselves they would get small ones, and a decoder, which
//! streams them all for every token, would lose up to a tenth of its bandwidth to finding those.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::aligned::{AlignedVec, CACHE_LINE};

/// Only the pages that are used take memory.
const CHUNK: usize = 64 << 20;
/// Larger weights have huge pages enough of their own.
const LARGEST_SHARING: usize = CHUNK / 4;
/// A model's first bytes stay out, so that a small one does not pay for a huge page.
const UNSHARED: usize = 4 << 20;

thread_local! {
    static ARENA: RefCell<Option<Arena>> = const { RefCell::new(None) };
}

#[derive(Default)]
struct Arena {
    asked: usize,
    /// What is left of the newest chunk.
    rest: Option<Room>,
}

/// Does `work`, and puts the weights that it packs side by side. Their memory is freed only when all are gone.
pub fn packing_together<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Arena>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ARENA.set(self.0.take());
        }
    }
    let _restore = Restore(ARENA.replace(Some(Arena::default())));
    work()
}

/// Bytes that start on a cache line, and may be part of a larger allocation.
pub(crate) struct Room {
    /// It is only kept alive, and reached through `start`.
    chunk: Arc<AlignedVec<u8>>,
    start: *mut u8,
    len: usize,
}

impl fmt::Debug for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Room({} bytes)", self.len)
    }
}

// SAFETY: no two rooms overlap, so each owns its bytes as a vector would.
unsafe impl Send for Room {}
// SAFETY: as above.
unsafe impl Sync for Room {}

impl Room {
    /// Allocates `len` zeros, or [halts](super::halt).
    pub fn zeroed(len: usize) -> Self {
        let shared = ARENA.with_borrow_mut(|arena| arena.as_mut()?.take(len));
        shared.unwrap_or_else(|| Self::whole(AlignedVec::zeroed(len)))
    }

    fn whole(mut bytes: AlignedVec<u8>) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), chunk: Arc::new(bytes) }
    }
}

impl Arena {
    fn take(&mut self, len: usize) -> Option<Room> {
        self.asked = self.asked.saturating_add(len);
        (self.asked > UNSHARED && len <= LARGEST_SHARING).then_some(())?;
        let padded = len.next_multiple_of(CACHE_LINE);
        let rest = match &mut self.rest {
            Some(rest) if rest.len >= padded => rest,
            none => none.insert(Room::whole(AlignedVec::try_zeroed(CHUNK)?)),
        };
        let room = Room { chunk: rest.chunk.clone(), start: rest.start, len };
        (rest.start, rest.len) = (rest.start.wrapping_add(padded), rest.len - padded);
        Some(room)
    }
}

impl Deref for Room {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this room's alone, and it keeps their chunk alive.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl DerefMut for Room {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_model_shares_and_only_while_it_is_packed() {
        let [small, _, mut first, second, large] =
            packing_together(|| [100, UNSHARED, 100, 7, LARGEST_SHARING + 1].map(Room::zeroed));
        let shares = |room: &Room| Arc::ptr_eq(&room.chunk, &second.chunk);
        assert_eq!([&small, &first, &large, &Room::zeroed(100)].map(shares), [false, true, false, false]);
        first.fill(1);
        drop(first);
        assert_eq!((&second[..], second.as_ptr().addr() % CACHE_LINE), (&[0; 7][..], 0));
    }

    #[test]
    fn a_full_chunk_is_followed_by_another() {
        let rooms = packing_together(|| [LARGEST_SHARING; 5].map(Room::zeroed));
        assert_eq!(rooms.each_ref().map(|room| Arc::strong_count(&room.chunk)), [4, 4, 4, 4, 1]);
    }
}
