//! Splits C source into tokens.

use super::Compiled;

/// An integer literal, with what decides its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Literal {
    pub value: u64,
    pub decimal: bool,
    pub unsigned: bool,
    /// How many `l` the suffix has.
    pub longs: usize,
}

/// Quoted tokens hold what is between the quotes, with escapes as written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Number(Literal),
    String(&'a [u8]),
    Character(&'a [u8]),
    Mark(&'a str),
    End,
}

impl Token<'_> {
    /// The token as an error message names it.
    pub fn describe(self) -> String {
        match self {
            Token::Word(text) | Token::Mark(text) => format!("`{text}`"),
            Token::Number(literal) => format!("`{}`", literal.value),
            Token::String(text) | Token::Character(text) => format!("\"{}\"", text.escape_ascii()),
            Token::End => "the end".into(),
        }
    }
}

/// In a filter, `=~` and `!~` are operators. In C each is two.
pub(super) fn tokenize(source: &[u8], filter: bool) -> Compiled<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_ascii_start();
    while let Some(&first) = rest.first() {
        let length = match first {
            b'"' | b'\'' => quoted_length(rest).ok_or("a quote is not closed")?,
            _ if is_word(first) => rest.iter().take_while(|&&byte| is_word(byte)).count(),
            _ => match rest {
                [b'<', b'<', b'=', ..] | [b'>', b'>', b'=', ..] => 3,
                [b'-', b'>', ..] | [b'<', b'<', ..] | [b'>', b'>', ..] | [b'&', b'&', ..] | [b'|', b'|', ..] => 2,
                [b'=' | b'!' | b'<' | b'>' | b'+' | b'-' | b'*' | b'/' | b'%' | b'&' | b'|' | b'^', b'=', ..] => 2,
                [b'=' | b'!', b'~', ..] if filter => 2,
                _ => 1,
            },
        };
        let (text, after) = rest.split_at(length);
        let ascii = || str::from_utf8(text).map_err(|_| format!("unexpected byte {first:#x}"));
        tokens.push(match first {
            b'"' => Token::String(&text[1..length - 1]),
            b'\'' if filter => Token::String(&text[1..length - 1]),
            b'\'' => Token::Character(&text[1..length - 1]),
            b'0'..=b'9' => Token::Number(number(ascii()?)?),
            _ if is_word(first) => Token::Word(ascii()?),
            _ => Token::Mark(ascii()?),
        });
        rest = after.trim_ascii_start();
    }
    Ok(tokens)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The length of the quoted token that starts `text`, both quotes included.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.get(at)? {
            b'\\' => at += 2,
            byte if byte == text[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn number(text: &str) -> Compiled<Literal> {
    let body = text.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &text[body.len()..];
    let (digits, radix) = match body.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&body[2..], 16),
        [b'0', b'b' | b'B', ..] => (&body[2..], 2),
        [b'0', _, ..] => (&body[1..], 8),
        _ => (body, 10),
    };
    Ok(Literal {
        value: u64::from_str_radix(digits, radix).map_err(|_| format!("`{text}` is not a 64-bit integer"))?,
        decimal: radix == 10,
        unsigned: suffix.contains(['u', 'U']),
        longs: suffix.matches(['l', 'L']).count(),
    })
}

/// Expands C's backslash escapes. One that C does not define is kept as written.
pub(crate) fn unescape(text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    let mut rest = text;
    while let [first, after @ ..] = rest {
        let code = |digits: &[u8], radix: u32, most: usize| {
            let digits = digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
            digits.fold((0u32, 0), |(value, count), digit| (value * radix + digit, count + 1))
        };
        let (byte, used) = match (first, after) {
            (b'\\', [b'0'..=b'7', ..]) => code(after, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                let (value, count) = code(&after[1..], 16, 2);
                (value, count + 1)
            }
            (b'\\', [letter, ..]) => match b"ntrabfve\\\"'?".iter().position(|known| known == letter) {
                Some(index) => (b"\n\t\r\x07\x08\x0c\x0b\x1b\\\"'?"[index].into(), 1),
                None => (b'\\'.into(), 0),
            },
            _ => ((*first).into(), 0),
        };
        plain.push(byte as u8);
        rest = &after[used..];
    }
    plain
}
