//! The integration tests, linked as one program.

mod dump;
mod made;
mod rewrite;
mod round_trip;
mod support;
