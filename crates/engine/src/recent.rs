//! A short list that forgets what was used least recently.

use std::sync::Arc;

use halfwise_kernels::fork::Lock;

const CAPACITY: usize = 32;

/// The most recently used comes first.
pub(crate) struct Recent<T>(Lock<Vec<Arc<T>>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Lock::default())
    }
}

impl<T> Recent<T> {
    /// Uses the first that `suits`, which must be quick.
    pub fn find(&self, suits: impl Fn(&Arc<T>) -> bool) -> Option<Arc<T>> {
        self.0.with(|items| {
            let index = items.iter().position(suits)?;
            items[..=index].rotate_right(1);
            Some(items[0].clone())
        })
    }

    /// Uses the first that `attempt` makes something of. That may take long.
    pub fn find_map<R>(&self, attempt: impl Fn(&T) -> Option<R>) -> Option<R> {
        let (item, result) = self
            .0
            .with(|items| items.clone())
            .into_iter()
            .find_map(|it| attempt(&it).map(|made| (it, made)))?;
        self.find(|other| Arc::ptr_eq(other, &item));
        Some(result)
    }

    pub fn len(&self) -> usize {
        self.0.with(|items| items.len())
    }

    pub fn insert(&self, item: T) -> Arc<T> {
        let item = Arc::new(item);
        // It is dropped outside the lock, since a back end may take long to free a plan.
        let _oldest = self.0.with(|items| {
            items.insert(0, item.clone());
            items.split_off(items.len().min(CAPACITY))
        });
        item
    }
}
