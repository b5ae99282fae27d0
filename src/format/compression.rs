//! The compression of sections and chunks.

use std::io::Write;

use flate2::{FlushDecompress, Status};

use crate::{Error, Result};

/// A compression algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// Bytes as they are.
    #[default]
    None,
    /// One Zstandard frame.
    Zstd,
    /// One RFC 1950 stream.
    Zlib,
}

impl Compression {
    /// Its name in a file's header.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
        }
    }

    /// The algorithm of that name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::None, Self::Zstd, Self::Zlib].into_iter().find(|compression| compression.name() == name)
    }

    /// The library version to put in a file's header.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Zstd => zstd::zstd_safe::version_string(),
            Self::Zlib => "1.3",
        }
    }

    /// Whether `bytes` start the way that this algorithm's output does.
    pub(crate) fn starts(self, bytes: &[u8]) -> bool {
        match (self, bytes) {
            (Self::Zstd, [0x28, 0xb5, 0x2f, 0xfd, ..]) | (Self::None, _) => true,
            (Self::Zlib, &[method, flags, ..]) => method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0,
            _ => false,
        }
    }
}

/// A section or chunk as it is stored, so that it can pass between files without being unpacked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob {
    /// How `bytes` are compressed.
    pub compression: Compression,
    /// How many bytes they unpack to.
    pub plain_size: usize,
    /// The stored bytes, without the two size words.
    pub bytes: Vec<u8>,
}

impl Blob {
    /// Bytes that are not compressed.
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { compression: Compression::None, plain_size: bytes.len(), bytes }
    }
}

/// Compresses and decompresses, keeping its contexts and its scratch space from call to call.
#[derive(Default)]
pub struct Codec {
    zstd_in: Option<zstd::bulk::Decompressor<'static>>,
    zstd_out: Option<zstd::bulk::Compressor<'static>>,
    zlib_in: Option<flate2::Decompress>,
    scratch: Vec<u8>,
}

/// With chunks several times larger than trace-cmd's, this level gives smaller files than its level 3.
const ZSTD_LEVEL: i32 = 1;
/// Shorter matches in event data are mostly chance. Passing them over is both faster and smaller.
const ZSTD_LEAST_MATCH: u32 = 7;
const ZLIB_LEVEL: u32 = 6;

impl Codec {
    /// Changes how `blob` is compressed.
    pub fn convert(&mut self, blob: &mut Blob, to: Compression) -> Result<()> {
        if blob.compression == to {
            return Ok(());
        }
        let mut scratch = std::mem::take(&mut self.scratch);
        if blob.compression != Compression::None {
            self.unpack(blob, &mut scratch)?;
            std::mem::swap(&mut blob.bytes, &mut scratch);
        }
        if to != Compression::None {
            self.pack(&blob.bytes, to, &mut scratch)?;
            std::mem::swap(&mut blob.bytes, &mut scratch);
        }
        (blob.compression, self.scratch) = (to, scratch);
        Ok(())
    }

    /// The plain bytes of `blob`, whose `plain_size` the caller has checked.
    pub fn plain_bytes(&mut self, mut blob: Blob) -> Result<Vec<u8>> {
        self.convert(&mut blob, Compression::None).map(|()| blob.bytes)
    }

    /// Replaces `out` by the plain bytes of `blob`, whose `plain_size` the caller has checked.
    pub fn unpack(&mut self, blob: &Blob, out: &mut Vec<u8>) -> Result<()> {
        let corrupt = |cause: &dyn std::fmt::Display| {
            Error::damaged(format!("the {} data is corrupt: {cause}", blob.compression.name()))
        };
        out.clear();
        out.reserve_exact(blob.plain_size);
        match blob.compression {
            Compression::None => out.extend_from_slice(&blob.bytes),
            Compression::Zstd => {
                let context = self.zstd_in.get_or_insert_default();
                context.decompress_to_buffer(&blob.bytes, out).map_err(|error| corrupt(&error))?;
            }
            Compression::Zlib => {
                let context = self.zlib_in.get_or_insert_with(|| flate2::Decompress::new(true));
                context.reset(true);
                let status = context.decompress_vec(&blob.bytes, out, FlushDecompress::Finish);
                if status.map_err(|error| corrupt(&error))? != Status::StreamEnd {
                    return Err(corrupt(&"it has no end"));
                }
            }
        }
        if out.len() != blob.plain_size {
            return Err(corrupt(&format_args!("it gives {} bytes, not {}", out.len(), blob.plain_size)));
        }
        Ok(())
    }

    /// Replaces `out` by `plain`, compressed with a checksum.
    pub fn pack(&mut self, plain: &[u8], compression: Compression, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        match compression {
            Compression::None => out.extend_from_slice(plain),
            Compression::Zstd => {
                let context = self.zstd_out.get_or_insert_default();
                context.set_compression_level(ZSTD_LEVEL)?;
                context.set_parameter(zstd::zstd_safe::CParameter::MinMatch(ZSTD_LEAST_MATCH))?;
                context.include_checksum(true)?;
                out.reserve(zstd::zstd_safe::compress_bound(plain.len()));
                context.compress_to_buffer(plain, out)?;
            }
            Compression::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(out, flate2::Compression::new(ZLIB_LEVEL));
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
        }
        Ok(())
    }
}
