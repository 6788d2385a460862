//! Undoes a `Content-Encoding`, on a copy of a body that comes in pieces.

use std::io::{self, Write};

use hyper::{HeaderMap, header::CONTENT_ENCODING};

/// The most that a zstd frame may ask to have kept, as a power of two. RFC 9659 allows 8 MiB, and this is 32.
const MAX_ZSTD_WINDOW: u32 = 25;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    Unknown,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(name) = headers.get(CONTENT_ENCODING) else { return Self::Identity };
        match &name.as_bytes().to_ascii_lowercase()[..] {
            b"" | b"identity" => Self::Identity,
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            _ => Self::Unknown,
        }
    }
}

/// Writes what it has decoded to a sink, which ends the decoding by returning an error.
pub enum Decoder<W: Write> {
    Identity(W),
    Gzip(Box<flate2::write::MultiGzDecoder<W>>),
    Deflate(Box<flate2::write::ZlibDecoder<W>>),
    Brotli(Box<brotli_decompressor::DecompressorWriter<W>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, W>>),
}

impl<W: Write> Decoder<W> {
    pub fn new(encoding: Encoding, sink: W) -> Option<Self> {
        Some(match encoding {
            Encoding::Identity => Self::Identity(sink),
            Encoding::Gzip => Self::Gzip(flate2::write::MultiGzDecoder::new(sink).into()),
            Encoding::Deflate => Self::Deflate(flate2::write::ZlibDecoder::new(sink).into()),
            Encoding::Brotli => Self::Brotli(brotli_decompressor::DecompressorWriter::new(sink, 4096).into()),
            Encoding::Zstd => {
                let mut decoder = zstd::stream::write::Decoder::new(sink).ok()?;
                decoder.window_log_max(MAX_ZSTD_WINDOW).ok()?;
                Self::Zstd(decoder.into())
            }
            Encoding::Unknown => return None,
        })
    }

    /// Hands the sink all that can be decoded so far.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Identity(sink) => sink,
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        };
        writer.write_all(bytes)?;
        writer.flush()
    }

    pub fn sink(&mut self) -> &mut W {
        match self {
            Self::Identity(sink) => sink,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }
}
