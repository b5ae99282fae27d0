//! Reads and writes trace.dat.
