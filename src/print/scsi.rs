//! Describes a SCSI command from its descriptor block.

use super::out::Out;

/// Adds what `scsi_trace_parse_cdb` returns.
pub(super) fn command(out: &mut Out, block: &[u8]) {
    let number =
        |at: usize, size: usize| (at..at + size).fold(0, |sum, at| sum << 8 | u64::from(*block.get(at).unwrap_or(&0)));
    let show = |out: &mut Out, label: &str, value: u64| {
        out.push(label.as_bytes());
        out.decimal(value);
    };
    // The place and size of the block address and of the length, and the place of the flags.
    let transfer = |out: &mut Out, address: (usize, usize), length: (usize, usize), flags: usize| {
        show(out, "lba=", number(address.0, address.1));
        show(out, " txlen=", number(length.0, length.1));
        show(out, " protect=", number(flags, 1) >> 5);
    };
    let (operation, action) = (number(0, 1), number(8, 2));
    match operation {
        // READ(6), WRITE(6), where a length of 0 stands for 256
        0x08 | 0x0a => {
            show(out, "lba=", number(1, 3) & 0x1f_ffff);
            show(out, " txlen=", (number(4, 1) + 255) % 256 + 1);
        }
        // READ, WRITE, VERIFY and WRITE SAME, of 10, 12 and 16 bytes
        0x28 | 0x2a | 0x2f | 0x41 => transfer(out, (2, 4), (7, 2), 1),
        0xa8 | 0xaa | 0xaf => transfer(out, (2, 4), (6, 4), 1),
        0x88 | 0x8a | 0x8f | 0x93 => transfer(out, (2, 8), (10, 4), 1),
        // UNMAP
        0x42 => show(out, "regions=", u64::from((number(7, 2) as u32).wrapping_sub(8) / 16)),
        // SERVICE ACTION IN(16)
        0x9e => match number(1, 1) & 0x1f {
            action @ (0x10 | 0x12) => {
                show(out, if action == 0x10 { "READ_CAPACITY_16 lba=" } else { "GET_LBA_STATUS lba=" }, number(2, 8));
                show(out, " alloc_len=", number(10, 4));
            }
            _ => out.push(b"UNKNOWN"),
        },
        // A command of 32 bytes
        0x7f if matches!(action, 9 | 10 | 11 | 13) => {
            out.push(["READ_32 ", "VERIFY_32 ", "WRITE_32 ", "", "WRITE_SAME_32 "][action as usize - 9].as_bytes());
            transfer(out, (12, 8), (28, 4), 10);
            show(out, " ei_lbrt=", number(20, 4));
        }
        _ => out.byte(b'-'),
    }
    match (operation, action) {
        (0x41 | 0x93, _) => show(out, " unmap=", number(1, 1) >> 3 & 1),
        (0x7f, 13) => show(out, " unmap=", number(10, 1) >> 3 & 1),
        _ => {}
    }
}
