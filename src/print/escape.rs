//! Text that is safe to show on a terminal.

use std::io::Write;

/// Makes text safe for a terminal. Control characters other than newline and tab, and bytes that are not UTF-8, become
/// `\xNN`. The result is built in `buffer` unless there is nothing to change.
pub fn escape_controls<'a>(text: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if text.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return text;
    }
    buffer.clear();
    let escape =
        |buffer: &mut Vec<u8>, bytes: &[u8]| bytes.iter().for_each(|byte| drop(write!(buffer, "\\x{byte:02x}")));
    for chunk in text.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let mut bytes = [0; 4];
            let bytes = letter.encode_utf8(&mut bytes).as_bytes();
            if letter.is_control() && !matches!(letter, '\n' | '\t') {
                escape(buffer, bytes)
            } else {
                buffer.extend(bytes)
            }
        }
        escape(buffer, chunk.invalid());
    }
    buffer
}
