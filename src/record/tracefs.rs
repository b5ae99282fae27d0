//! The kernel's descriptions of its tracepoints.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::system;
use crate::{Error, ErrorKind, Result};

const USUAL: &str = "/sys/kernel/tracing";

pub(super) struct Tracepoint {
    pub system: String,
    pub name: String,
    pub id: u64,
    pub format: String,
}

/// Mounts tracefs read-only and at no path, so that nothing on the machine changes.
fn mount_detached() -> io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
}

fn root() -> Option<PathBuf> {
    static DETACHED: LazyLock<Option<OwnedFd>> = LazyLock::new(|| mount_detached().ok());
    let mounted = [USUAL, "/sys/kernel/debug/tracing"].map(PathBuf::from);
    let readable = mounted.into_iter().find(|root| fs::read_dir(root.join("events")).is_ok());
    readable.or_else(|| DETACHED.as_ref().map(|mount| format!("/proc/self/fd/{}", mount.as_raw_fd()).into()))
}

/// The constant strings that some tracepoints store only the address of.
pub(super) fn printk_formats() -> Vec<u8> {
    root().and_then(|root| fs::read(root.join("printk_formats")).ok()).unwrap_or_default()
}

/// The names in a folder that match a pattern, in which `*` stands for any text.
fn children(folder: &Path, pattern: &str) -> Vec<String> {
    if !pattern.contains('*') {
        return vec![pattern.to_owned()];
    }
    let pattern = pattern.split('*').map(regex::escape).collect::<Vec<_>>().join("[[:ascii:]]*");
    let Ok(pattern) = regex::Regex::new(&format!("^{pattern}$")) else { return Vec::new() };
    let names =
        fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut found: Vec<_> = names.filter(|name| pattern.is_match(name)).collect();
    found.sort();
    found
}

/// The tracepoints whose system and name match these patterns. It is an error if there are none.
pub(super) fn find(systems: &str, names: &str) -> Result<Vec<Tracepoint>> {
    let denied = || {
        let remedy = format!("tracepoints need root, or read access to a tracefs at {USUAL}");
        Error::new(ErrorKind::PermissionDenied, format!("{systems}:{names}: cannot read tracefs; {remedy}"))
    };
    let (events, mut found) = (root().ok_or_else(denied)?.join("events"), Vec::new());
    for system in children(&events, systems) {
        for name in children(&events.join(&system), names) {
            let folder = events.join(&system).join(&name);
            let format = match fs::read_to_string(folder.join("format")) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(denied()),
                Err(_) => continue,
                Ok(format) => format,
            };
            let id = system::read(folder.join("id")).and_then(|id| id.parse().ok());
            found.extend(id.map(|id| Tracepoint { system: system.clone(), name, id, format }));
        }
    }
    if found.is_empty() {
        let message = format!("unknown event '{systems}:{names}'; {USUAL}/events lists this kernel's tracepoints");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(found)
}
