//! The ring that the kernel writes an event's records to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::Descriptor;

/// A mapped ring: a control page, then a power of two of data pages.
///
/// The mapping is writable, so the kernel never overwrites the bytes between the tail and the head. Loading the head
/// with `Acquire` makes them visible, and storing the tail with `Release` hands them back only after they are read.
pub(crate) struct Ring {
    owner: Descriptor,
    base: *mut u8,
    page: usize,
    size: usize,
    tail: u64,
    /// The head as of the last [`refresh`](Self::refresh).
    head: u64,
    /// The tail as of then.
    refreshed_tail: u64,
    may_owe_loss: bool,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps a ring with at least `size` bytes of data.
    pub(crate) fn map(owner: Descriptor, size: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let size = size.max(page).next_power_of_two();
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, owner.as_fd().as_raw_fd());
        // SAFETY: the kernel picks the address, so no other mapping is touched.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), page + size, access, libc::MAP_SHARED, fd, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { owner, base: base.cast(), page, size, tail: 0, head: 0, refreshed_tail: 0, may_owe_loss: false })
    }

    pub(crate) fn owner(&self) -> &Descriptor {
        &self.owner
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned u64 in the control page, which stays mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.base.add(offset).cast()) }
    }

    /// Takes note of the records written so far, and returns how many bytes are free.
    pub(crate) fn refresh(&mut self) -> usize {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let most_held = head.wrapping_sub(self.refreshed_tail);
        let was_full = most_held.saturating_add(u16::MAX.into()) >= self.size as u64;
        self.may_owe_loss = was_full || self.may_owe_loss && head == self.head;
        (self.head, self.refreshed_tail) = (head, self.tail);
        self.size - self.unread()
    }

    /// Whether records may have been dropped with no report so far. The kernel makes one before the next record that fits.
    pub(crate) fn may_owe_loss(&self) -> bool {
        self.may_owe_loss
    }

    fn unread(&self) -> usize {
        self.head.wrapping_sub(self.tail).min(self.size as u64) as usize
    }

    /// The unread bytes: those up to the end of the ring, and those that wrapped round to its start.
    #[inline]
    pub(crate) fn bytes(&self) -> (&[u8], &[u8]) {
        let (start, len) = (self.tail as usize & (self.size - 1), self.unread());
        let first = len.min(self.size - start);
        // SAFETY: both ranges lie in the data pages, between the tail and the head, where the kernel does not write.
        // The tail cannot move while they are borrowed.
        unsafe {
            let data = self.base.add(self.page);
            (std::slice::from_raw_parts(data.add(start), first), std::slice::from_raw_parts(data, len - first))
        }
    }

    /// Gives `len` bytes back to the kernel.
    #[inline]
    pub(crate) fn consume(&mut self, len: usize) {
        self.tail = self.tail.wrapping_add(len.min(self.unread()) as u64);
        self.control(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
        unsafe { libc::munmap(self.base.cast(), self.page + self.size) };
    }
}
