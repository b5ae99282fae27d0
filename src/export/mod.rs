//! Writing a trace for other viewers and data tools, a file for each format.

mod folded;

pub use folded::folded;
