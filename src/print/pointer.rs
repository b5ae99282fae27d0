//! The kernel's extensions of `%p`.

use std::io::Write;
use std::net::Ipv6Addr;

use super::kernel::Kernel;
use super::out::Out;

/// How an address is named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Naming {
    /// `%ps`: `name`
    Name,
    /// `%pS`: `name+0x10`
    Offset,
    /// `%pB`: the same for a return address, which belongs to the call before it.
    Return,
}

impl Naming {
    pub fn of(extension: &[u8]) -> Option<Self> {
        match extension.first()? {
            b's' | b'f' => Some(Self::Name),
            b'S' | b'F' => Some(Self::Offset),
            b'B' => Some(Self::Return),
            _ => None,
        }
    }

    /// Adds the name of an address, if it has one.
    pub fn try_write(self, out: &mut Out, kernel: &Kernel, address: u64) -> bool {
        let Some((name, start)) = kernel.symbol(address.wrapping_sub((self == Self::Return).into())) else {
            return false;
        };
        out.push(name);
        if self != Self::Name {
            out.byte(b'+');
            out.address(address.wrapping_sub(start));
        }
        true
    }

    /// Adds the name of an address, or else the address.
    pub fn write(self, out: &mut Out, kernel: &Kernel, address: u64) {
        if !self.try_write(out, kernel, address) {
            out.address(address);
        }
    }
}

/// Whether an extension prints the pointer itself, and not what it points to.
pub(super) fn is_by_value(extension: &[u8]) -> bool {
    matches!(extension.first(), None | Some(b'x' | b'K' | b'e')) || Naming::of(extension).is_some()
}

/// Adds a pointer whose target is not in the trace.
pub(super) fn by_value(out: &mut Out, kernel: &Kernel, extension: &[u8], value: u64) {
    const ERRORS: &str = "PERM NOENT SRCH INTR IO NXIO 2BIG NOEXEC BADF CHILD AGAIN NOMEM ACCES FAULT NOTBLK BUSY EXIST \
        XDEV NODEV NOTDIR ISDIR INVAL NFILE MFILE NOTTY TXTBSY FBIG NOSPC SPIPE ROFS MLINK PIPE DOM RANGE";
    let error = kernel.long().wrap(value.wrapping_neg());
    match Naming::of(extension) {
        Some(naming) => naming.write(out, kernel, value),
        // Higher numbers differ between architectures, so they stay numbers.
        None if extension.starts_with(b"e") && (1..4096).contains(&error) => {
            match ERRORS.split(' ').nth(error as usize - 1) {
                Some(name) => {
                    out.push(b"-E");
                    out.push(name.as_bytes());
                }
                None => out.signed(-(error as i64)),
            }
        }
        None => out.pointer(value),
    }
}

/// Whether [`by_reference`] knows an extension.
pub(super) fn is_by_reference(extension: &[u8]) -> bool {
    matches!(
        extension,
        [b'M' | b'm' | b'U' | b'h' | b'b' | b'E' | b'a', ..] | [b'I' | b'i', b'4' | b'6' | b'S', ..] | b"4cc" | b"NF"
    )
}

/// Whether an extension takes its width for the size of what it prints.
pub(super) fn width_is_size(extension: &[u8]) -> bool {
    matches!(extension.first(), Some(b'h' | b'b' | b'E'))
}

/// The first `N` bytes, with zeros for any that a short event lacks.
fn take<const N: usize>(bytes: &[u8], from: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(from + index).copied().unwrap_or(0))
}

/// Adds what a pointer into the event points to. `size` is the width, or for `%pa` the size of the integer.
pub(super) fn by_reference(out: &mut Out, kernel: &Kernel, extension: &[u8], bytes: &[u8], size: Option<usize>) {
    let [kind, flags @ ..] = extension else { return };
    let sized = |most: usize| &bytes[..size.unwrap_or(1).min(most).min(bytes.len())];
    match (kind, flags) {
        (b'M' | b'm', _) => {
            let mut address = take::<6>(bytes, 0);
            if flags.starts_with(b"R") {
                address.reverse();
            }
            out.hex_bytes(
                &address,
                if *kind == b'm' {
                    b""
                } else if flags.starts_with(b"F") {
                    b"-"
                } else {
                    b":"
                },
            );
        }
        (b'I' | b'i', [b'4', flags @ ..]) => ipv4(out, kernel, take(bytes, 0), *kind == b'i', flags),
        (b'I' | b'i', [b'6', flags @ ..]) => ipv6(out, take(bytes, 0), *kind == b'i', flags),
        (b'I' | b'i', [_, flags @ ..]) => socket_address(out, kernel, bytes, *kind == b'i', flags),
        (b'U', _) => uuid(out, take(bytes, 0), flags.first().copied().unwrap_or(b'b')),
        (b'h', [b'C', ..]) => out.hex_bytes(sized(64), b":"),
        (b'h', [b'D', ..]) => out.hex_bytes(sized(64), b"-"),
        (b'h', [b'N', ..]) => out.hex_bytes(sized(64), b""),
        (b'h', _) => out.hex_bytes(sized(64), b" "),
        (b'b', [b'l', ..]) => bit_list(out, kernel, bytes, size.unwrap_or(0)),
        (b'b', _) => bit_mask(out, kernel, bytes, size.unwrap_or(0)),
        (b'E', _) => sized(usize::MAX).iter().for_each(|&byte| escaped(out, byte)),
        (b'4', _) => four_characters(out, kernel.integer(&take::<4>(bytes, 0)) as u32),
        _ => {
            let size = size.unwrap_or(8).clamp(1, 8);
            out.push(b"0x");
            out.hex(kernel.integer(&take::<8>(bytes, 0)[..size]), 2 * size as u32);
        }
    }
}

fn ipv4(out: &mut Out, kernel: &Kernel, mut address: [u8; 4], padded: bool, flags: &[u8]) {
    if flags.contains(&b'l') || (flags.contains(&b'h') && !kernel.big_endian) {
        address.reverse();
    }
    out.join(address, b".", |out, byte| out.padded(byte.into(), if padded { 3 } else { 1 }));
}

fn ipv6(out: &mut Out, address: [u8; 16], plain: bool, flags: &[u8]) {
    if plain || !flags.contains(&b'c') {
        return out.join(address.chunks(2), if plain { b"" } else { b":" }, |out, pair| out.hex_bytes(pair, b""));
    }
    // The kernel ends an ISATAP address with a dotted quad, as the standard library does only for a mapped one.
    let isatap = address[8] | 2 == 2 && address[9..12] == [0, 0x5e, 0xfe];
    let mut shown = address;
    if isatap {
        shown[12..].fill(0xff);
    }
    let mut text = std::io::Cursor::new([0; 48]);
    if write!(text, "{}", Ipv6Addr::from(shown)).is_ok() {
        out.push(&text.get_ref()[..text.position() as usize - if isatap { "ffff:ffff".len() } else { 0 }]);
    }
    if isatap {
        out.join(&address[12..], b".", |out, &byte| out.decimal(byte.into()));
    }
}

fn socket_address(out: &mut Out, kernel: &Kernel, bytes: &[u8], plain: bool, flags: &[u8]) {
    const AF_INET: u64 = 2;
    const AF_INET6: u64 = 10;
    let family = kernel.integer(&take::<2>(bytes, 0));
    let wanted = |flag: u8| flags.contains(&flag) && (flag == b'p' || family == AF_INET6);
    match family {
        AF_INET => ipv4(out, kernel, take(bytes, 4), plain, flags),
        AF_INET6 => {
            let brackets = usize::from(wanted(b'p') || wanted(b'f') || wanted(b's'));
            out.first(b"[", brackets);
            ipv6(out, take(bytes, 8), plain, flags);
            out.first(b"]", brackets);
        }
        _ => return out.push(b"(einval)"),
    }
    let port = u16::from_be_bytes(take(bytes, 2)).into();
    let flow = u64::from(u32::from_be_bytes(take(bytes, 4)) & 0x0fff_ffff);
    for (flag, mark, value) in
        [(b'p', b':', port), (b'f', b'/', flow), (b's', b'%', kernel.integer(&take::<4>(bytes, 24)))]
    {
        if wanted(flag) {
            out.byte(mark);
            out.decimal(value);
        }
    }
}

fn uuid(out: &mut Out, mut bytes: [u8; 16], style: u8) {
    if style.eq_ignore_ascii_case(&b'l') {
        [0..4, 4..6, 6..8].into_iter().for_each(|group| bytes[group].reverse());
    }
    let start = out.len();
    out.join([0..4, 4..6, 6..8, 8..10, 10..16], b"-", |out, group| out.hex_bytes(&bytes[group], b""));
    if matches!(style, b'B' | b'L') {
        out.since(start).make_ascii_uppercase();
    }
}

/// Whether a bit is set in an array of the kernel's longs.
fn bit(kernel: &Kernel, bytes: &[u8], index: usize) -> bool {
    let flip = if kernel.big_endian { usize::from(kernel.long_size) - 1 } else { 0 };
    bytes.get((index / 8) ^ flip).is_some_and(|byte| byte >> (index % 8) & 1 != 0)
}

/// Adds a bitmap in groups of 32 bits, the highest first: `00000001,0000000d`.
pub(super) fn bit_mask(out: &mut Out, kernel: &Kernel, bytes: &[u8], bits: usize) {
    out.join((0..bits.div_ceil(32)).rev(), b",", |out, group| {
        let count = (bits - 32 * group).min(32);
        let value =
            (0..count).fold(0, |value, index| value | u64::from(bit(kernel, bytes, 32 * group + index)) << index);
        out.hex(value, count.div_ceil(4) as u32);
    });
}

/// Adds a bitmap as ranges: `0,2-3,32`.
pub(super) fn bit_list(out: &mut Out, kernel: &Kernel, bytes: &[u8], bits: usize) {
    let set = |index: usize| index < bits && bit(kernel, bytes, index);
    out.join((0..bits).filter(|&index| set(index) && (index == 0 || !set(index - 1))), b",", |out, first| {
        out.decimal(first as u64);
        if let Some(last) = (first + 1..).take_while(|&index| set(index)).last() {
            out.byte(b'-');
            out.decimal(last as u64);
        }
    });
}

fn escaped(out: &mut Out, byte: u8) {
    match b"\n\r\t\x0b\x0c\\\x07\x1b\"\0".iter().position(|&special| special == byte) {
        Some(index) => out.push(&[b'\\', b"nrtvf\\ae\"0"[index]]),
        None if byte == b' ' || byte.is_ascii_graphic() => out.byte(byte),
        None => out.push(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
    }
}

/// A pixel format of V4L2 or DRM.
fn four_characters(out: &mut Out, code: u32) {
    for letter in (code & !(1 << 31)).to_le_bytes() {
        out.byte(if letter == b' ' || letter.is_ascii_graphic() { letter } else { b'.' });
    }
    out.push(if code >> 31 == 0 { b" little-endian (0x" } else { b" big-endian (0x" });
    out.hex(code.into(), 8);
    out.byte(b')');
}
