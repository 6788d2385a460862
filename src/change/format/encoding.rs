//! Shells and git take any bytes, such as a comment in Latin-1. To edit their files as text, each byte that is not
//! UTF-8 stands as a private-use character, and is turned back afterwards.

use std::borrow::Cow;

use super::Format;
use crate::{Result, host::fs};

/// A byte stands as this plus its value.
const BASE: u32 = 0x10_ff00;

fn stand_in(byte: u8) -> char {
    char::from_u32(BASE + u32::from(byte)).expect("the last plane holds all 256")
}

fn byte_of(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BASE)?).ok()
}

impl Format {
    fn takes_any_bytes(self) -> bool {
        matches!(self, Self::Git | Self::FirstLines | Self::LastLines)
    }

    /// The text of a file in this format.
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        // A NUL marks UTF-16 or a binary file, which a line of ours would only spoil.
        let is_other_encoding = || bytes.contains(&0) && str::from_utf8(bytes).is_err();
        if !self.takes_any_bytes() || is_other_encoding() {
            return fs::utf8(bytes).map(Cow::Borrowed);
        }
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                match byte_of(character) {
                    Some(_) => text.extend(character.to_string().bytes().map(stand_in)),
                    None => text.push(character),
                }
            }
            text.extend(chunk.invalid().iter().copied().map(stand_in));
        }
        Ok(text.into())
    }

    /// The inverse of [`Self::decode`].
    pub fn encode(self, text: String) -> Vec<u8> {
        if !self.takes_any_bytes() {
            return text.into_bytes();
        }
        let mut bytes = Vec::with_capacity(text.len());
        for character in text.chars() {
            match byte_of(character) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        bytes
    }
}
