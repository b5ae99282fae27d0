//! The integration tests, linked as one program.

mod dump;
mod export;
mod export_viewers;
mod import;
mod made;
mod record;
mod report;
mod rewrite;
mod round_trip;
mod stat;
mod stored;
mod support;
mod top;
