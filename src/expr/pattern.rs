//! The patterns of filters: POSIX basic regular expressions, as trace-cmd takes them, and the kernel's globs.

use regex::bytes::{Regex, RegexBuilder};

use super::Compiled;

/// A test of a string.
#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Exact(Box<[u8]>),
    /// Exact, but for the case of ASCII letters.
    Word(Box<[u8]>),
    Regex(Regex),
}

impl Pattern {
    /// A basic regular expression that may match anywhere, in either case.
    pub fn search(basic: &str) -> Compiled<Self> {
        Self::build(&translate(basic), true, basic)
    }

    /// A basic regular expression that must match the whole string, in either case.
    pub fn whole(basic: &str) -> Compiled<Self> {
        if basic.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Ok(Self::Word(basic.as_bytes().into()));
        }
        Self::build(&format!("^(?:{})$", translate(basic)), true, basic)
    }

    /// A glob with `*`, `?` and `[…]`.
    pub fn glob(glob: &str) -> Compiled<Self> {
        let mut regex = String::from("^");
        let mut letters = glob.chars();
        while let Some(letter) = letters.next() {
            match letter {
                '*' => regex.push_str(".*"),
                '?' => regex.push('.'),
                '[' => bracket(&mut letters, '!', &mut regex),
                '\\' => literal(letters.next().unwrap_or('\\'), &mut regex),
                _ => literal(letter, &mut regex),
            }
        }
        regex.push('$');
        Self::build(&regex, false, glob)
    }

    fn build(regex: &str, either_case: bool, source: &str) -> Compiled<Self> {
        let built =
            RegexBuilder::new(regex).unicode(false).case_insensitive(either_case).dot_matches_new_line(true).build();
        built.map(Self::Regex).map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("\"{source}\" is not a valid pattern: {reason}")
        })
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Exact(exact) => **exact == *text,
            Self::Word(word) => word.eq_ignore_ascii_case(text),
            Self::Regex(regex) => regex.is_match(text),
        }
    }
}

/// Rewrites a basic regular expression, with GNU's extensions, in the syntax of the regex crate.
fn translate(basic: &str) -> String {
    let mut regex = String::new();
    let mut letters = basic.chars();
    let mut at_start = true;
    while let Some(letter) = letters.next() {
        let was_at_start = std::mem::take(&mut at_start);
        let rest = letters.as_str();
        match letter {
            '\\' => match letters.next().unwrap_or('\\') {
                mark @ ('(' | '|') => {
                    regex.push(mark);
                    at_start = true;
                }
                mark @ (')' | '{' | '}' | '+' | '?') => regex.push(mark),
                class @ ('w' | 'W' | 's' | 'S' | 'b' | 'B' | '<' | '>' | '1'..='9') => regex.extend(['\\', class]),
                other => literal(other, &mut regex),
            },
            '^' if was_at_start => {
                regex.push('^');
                at_start = true;
            }
            '$' if rest.is_empty() || rest.starts_with("\\)") || rest.starts_with("\\|") => regex.push('$'),
            '*' if !was_at_start => regex.push('*'),
            '.' => regex.push('.'),
            '[' => bracket(&mut letters, '^', &mut regex),
            _ => literal(letter, &mut regex),
        }
    }
    regex
}

fn literal(letter: char, regex: &mut String) {
    regex.push_str(&regex::escape(letter.encode_utf8(&mut [0; 4])));
}

/// Copies a bracket expression, whose `[` has been read.
fn bracket(letters: &mut std::str::Chars<'_>, negation: char, regex: &mut String) {
    regex.push('[');
    if letters.as_str().starts_with(negation) {
        letters.next();
        regex.push('^');
    }
    let mut first = true;
    while let Some(letter) = letters.next() {
        match (letter, letters.as_str().split_once(":]")) {
            (']', _) if !first => return regex.push(']'),
            ('[', Some((class, rest))) if class.starts_with(':') => {
                regex.extend(["[", class, ":]"]);
                *letters = rest.chars();
            }
            ('-', _) => regex.push('-'),
            _ => literal(letter, regex),
        }
        first = false;
    }
}
