//! Reads a copy of a reply, in whatever pieces it comes. It holds one event of a stream at most.

use std::io::{self, Write};

use serde_json::Value;

use super::decoder::{Decoder, Encoding};
use crate::{
    api::{Api, ReplySummary},
    text::{self, json},
};

/// The limit on one event of a stream, and on a reply that is not streamed.
const MAX_EVENT: usize = 16 << 20;
/// The limit on all that is decoded. The longest real streams are a tenth of it.
const MAX_REPLY: usize = 256 << 20;
/// A buffer that has grown past this for one large event is given back.
const KEPT_CAPACITY: usize = 4096;

pub struct ReplyReader {
    /// `None` once the reply has turned out to be unreadable.
    decoder: Option<Decoder<Parser>>,
    /// What had been read by then.
    salvaged: ReplySummary,
}

impl ReplyReader {
    pub fn new(api: Api, encoding: Encoding) -> Self {
        Self { decoder: Decoder::new(encoding, Parser::new(api)), salvaged: ReplySummary::new(api) }
    }

    /// Returns whether the reply's last event has come.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        let Some(decoder) = &mut self.decoder else { return false };
        if decoder.feed(bytes).is_ok() {
            return decoder.sink().summary.is_done;
        }
        self.salvaged = decoder.sink().summary.clone();
        self.decoder = None;
        false
    }

    /// Returns what the reply says, and whether it could be read.
    pub fn finish(self) -> (ReplySummary, bool) {
        let Some(mut decoder) = self.decoder else { return (self.salvaged, false) };
        let parser = decoder.sink();
        parser.finish();
        (parser.summary.clone(), parser.has_parsed || parser.length == 0)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    /// Only blanks have come so far.
    Undecided,
    Json,
    /// Server-sent events.
    Events,
}

struct Parser {
    summary: ReplySummary,
    framing: Framing,
    length: usize,
    has_parsed: bool,
    line: Vec<u8>,
    /// Whether the last byte was a CR, so that an LF would end no further line.
    is_after_cr: bool,
    is_event_needed: bool,
    data: Vec<u8>,
}

impl Write for Parser {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.length += bytes.len();
        let mut rest = bytes;
        // The first byte decides, since ChatGPT's backend may send a stream with no content type.
        if self.framing == Framing::Undecided {
            let is_content = |byte: &u8| !byte.is_ascii_whitespace() && !"\u{feff}".as_bytes().contains(byte);
            let Some(start) = rest.iter().position(is_content) else { return Ok(bytes.len()) };
            rest = &rest[start..];
            self.framing = if b"{[".contains(&rest[0]) { Framing::Json } else { Framing::Events };
        }
        match self.framing {
            Framing::Json => self.data.extend_from_slice(rest),
            _ => self.split_lines(rest),
        }
        if self.length > MAX_REPLY || self.line.len() + self.data.len() > MAX_EVENT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Parser {
    fn new(api: Api) -> Self {
        Self {
            summary: ReplySummary::new(api),
            framing: Framing::Undecided,
            length: 0,
            has_parsed: false,
            line: Vec::new(),
            is_after_cr: false,
            is_event_needed: true,
            data: Vec::new(),
        }
    }

    fn split_lines(&mut self, mut bytes: &[u8]) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let ends_crlf = self.is_after_cr && end == 0 && bytes[0] == b'\n';
            self.is_after_cr = bytes[end] == b'\r';
            if !ends_crlf {
                self.line.extend_from_slice(&bytes[..end]);
                self.end_line();
            }
            bytes = &bytes[end + 1..];
        }
        self.is_after_cr &= bytes.is_empty();
        self.line.extend_from_slice(bytes);
    }

    fn end_line(&mut self) {
        if self.line.is_empty() {
            self.end_event();
        } else if let Some(name) = self.line.strip_prefix(b"event:") {
            self.is_event_needed = self.summary.needs(name.trim_ascii());
        } else if let Some(data) = self.line.strip_prefix(b"data:") {
            if self.is_event_needed {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            } else {
                self.summary.pass_over(data.len());
            }
        }
        self.line.clear();
        self.line.shrink_to(KEPT_CAPACITY);
    }

    fn end_event(&mut self) {
        if let Some(event) = parse(self.data.trim_ascii()) {
            self.has_parsed = true;
            // Gemini streams a list of replies unless it is asked for events.
            let events = event.as_array().map_or(std::slice::from_ref(&event), Vec::as_slice);
            events.iter().for_each(|event| self.summary.observe(event));
        }
        self.is_event_needed = true;
        self.data.clear();
        self.data.shrink_to(KEPT_CAPACITY);
    }

    /// Some servers end their last event with no blank line.
    fn finish(&mut self) {
        self.end_line();
        self.end_event();
    }
}

fn parse(data: &[u8]) -> Option<Value> {
    match data {
        b"" => None,
        b"[DONE]" => Some("[DONE]".into()),
        _ => serde_json::from_slice(data).ok().or_else(|| {
            let text = String::from_utf8_lossy(data);
            let text = json::without_lone_surrogates(text::without_bom(&text));
            serde_json::from_str(&json::without_non_finite_numbers(&text)).ok()
        }),
    }
}

#[cfg(test)]
mod tests;
