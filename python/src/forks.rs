//! What must stay with the process that made it, when Python forks.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use trace_rs::{Error, Result};

/// A value that a forked child neither uses nor drops. The child shares its events and files, but lacks its threads.
pub struct Owned<T> {
    pid: u32,
    value: Option<Mutex<T>>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { pid: std::process::id(), value: Some(Mutex::new(value)) }
    }

    pub fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        let refusal = || Error::invalid("this belongs to the process that made it; make a new one after a fork");
        self.value.as_ref().filter(|_| !self.is_inherited()).map(lock).ok_or_else(refusal)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.value.take());
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
