//! Observations that several checks share.

use std::{
    collections::BTreeMap,
    sync::{Mutex, OnceLock, PoisonError},
};

/// Holds a `T` for each key, observed at most once for each context. Declare one as a `static` in the function that
/// fills it, and read it with `Context::cached`.
pub(crate) struct Cache<T: 'static, K = ()>(Mutex<BTreeMap<(u64, K), &'static OnceLock<T>>>);

impl<T, K: Ord> Cache<T, K> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Returns the key's cell, which is leaked so that the map's lock need not be held while it is filled.
    pub fn cell(&self, epoch: u64, key: K) -> &'static OnceLock<T> {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cells.entry((epoch, key)).or_insert_with(|| Box::leak(Box::default()))
    }
}
