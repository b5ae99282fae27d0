//! An open perf event.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

/// An attr as the kernel sees it.
pub(crate) fn attr_bytes(attr: &perf_event_attr) -> &[u8] {
    // SAFETY: the structure is made of integers, and the kernel's ABI leaves no padding between them.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), size_of_val(attr)) }
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The descriptor of a perf event.
#[derive(Debug)]
pub(crate) struct Descriptor(File);

impl Descriptor {
    /// Opens an event for one thread or all, on one CPU or all.
    pub(crate) fn open(
        attr: &perf_event_attr,
        tid: Option<u32>,
        cpu: Option<u32>,
        group: Option<&Self>,
    ) -> io::Result<Self> {
        let mut attr = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..*attr };
        let number = |value: Option<u32>, missing| {
            value.map_or(Ok(-1), |value| i32::try_from(value).map_err(|_| io::Error::from_raw_os_error(missing)))
        };
        let (tid, cpu) = (number(tid, libc::ESRCH)?, number(cpu, libc::ENODEV)?);
        let group = group.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: `attr` is valid for its stated size, and the call returns a descriptor that nothing else owns.
        unsafe {
            let fd = check(perf_event_open(&raw mut attr, tid, cpu, group, PERF_FLAG_FD_CLOEXEC.into()))?;
            Ok(Self(File::from_raw_fd(fd)))
        }
    }

    /// Starts or stops the event and those inherited from it.
    pub(crate) fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is open, and these requests take no pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The id in this event's records, and in those of the events inherited from it.
    pub(crate) fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the request writes one u64.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &raw mut id) })?;
        Ok(id)
    }

    /// Sends this event's records to the ring of `owner`.
    pub(crate) fn redirect(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// The count, then the words that `read_format` asked for. Any beyond those are zero.
    pub(crate) fn read(&self) -> io::Result<[u64; 3]> {
        let mut bytes = [[0; 8]; 3];
        // A pinned event that could not be scheduled reads as empty.
        let _len = (&self.0).read(bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_ne_bytes))
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
