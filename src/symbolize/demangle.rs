//! Rust and C++ names as their authors wrote them.

use std::fmt::{self, Write};

use crate::limits::NAME_BYTES;

/// How deeply a C++ name may nest. The crate's default is too low for real template code.
const DEPTH: u32 = 256;

/// The readable form of a symbol, with C++ parameter lists so that overloads stay apart.
/// A name that is not mangled, or whose readable form would pass [`NAME_BYTES`], is returned as it is.
pub fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]);
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into_owned();
    }
    rust(&name).or_else(|| cpp(&name)).unwrap_or_else(|| name.into_owned())
}

fn rust(name: &str) -> Option<String> {
    let mut out = Bounded(String::new());
    write!(out, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(out.0)
}

fn cpp(name: &str) -> Option<String> {
    let options = cpp_demangle::ParseOptions::default().recursion_limit(DEPTH);
    let symbol = cpp_demangle::Symbol::new_with_options(name.as_bytes(), &options).ok()?;
    let options = cpp_demangle::DemangleOptions::new().no_return_type().recursion_limit(DEPTH);
    let mut out = Bounded(String::new());
    symbol.structured_demangle(&mut out, &options).ok()?;
    Some(out.0)
}

/// Stops a short name from expanding without bound through back-references.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn gives_what_cxxfilt_gives() {
        assert_eq!(demangle(b"_ZN4demo10overloadedEid"), "demo::overloaded(int, double)");
        assert_eq!(demangle(b"_ZN12_GLOBAL__N_14workEv"), "(anonymous namespace)::work()");
        assert_eq!(demangle(b"_ZThn8_N4demo1B3runEv"), "non-virtual thunk to demo::B::run()");
        assert_eq!(demangle(b"_ZTv0_n24_N4demo1B3runEv"), "virtual thunk to demo::B::run()");
        assert_eq!(demangle(b"_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle(b"_RNvCs1234_7mycrate3foo"), "mycrate::foo");
    }

    #[test]
    fn leaves_other_names_alone() {
        for name in ["main", "f", "_Z", "_Reset", "ZN3fooE", "main.(*T).run"] {
            assert_eq!(demangle(name.as_bytes()), name);
        }
    }
}
