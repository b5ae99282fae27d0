//! The integration tests, linked as one program.

mod damage;
mod dump;
mod export;
mod export_viewers;
mod import;
mod limits;
mod made;
mod record;
mod report;
mod rewrite;
mod round_trip;
mod scale;
mod stat;
mod stored;
mod support;
mod top;
