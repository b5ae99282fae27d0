//! The integration tests, linked as one program.

mod support;
