//! The integration tests, linked as one program.

mod dump;
mod export;
mod export_viewers;
mod made;
mod report;
mod rewrite;
mod round_trip;
mod stored;
mod support;
mod top;
