//! The system calls that need `unsafe`. The rest of the crate has none.

#![allow(unsafe_code)]

mod event;
mod ring;
mod signals;

pub(super) use event::{Descriptor, attr_bytes};
pub(super) use ring::Ring;
pub(super) use signals::{catch_stop_signals, restore_in_child};
