//! `trace-rs perf`, on live programs.

mod command;
mod events;
mod file;
mod guest;
pub mod jit;
mod names;
pub mod programs;
mod rebuilt;
pub mod recorded;
mod settings;
mod stacks;
mod survival;
pub mod truth;
