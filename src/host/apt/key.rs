//! The OpenPGP keys that sign apt's sources. A bare machine has no gpg, so they are armoured here.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{Error, Result, bail, text};

pub const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const END: &str = "-----END PGP PUBLIC KEY BLOCK-----";
const MAX_BYTES: usize = 1 << 20;

/// The packets of one or more public keys.
pub struct Key(Vec<u8>);

impl Key {
    /// Reads a file as `gpg --export` writes it, with or without `--armor`.
    pub fn parse(file: &[u8]) -> Result<Self> {
        if file.len() > MAX_BYTES {
            bail!("it is larger than the limit of {} MiB for a key", MAX_BYTES >> 20);
        }
        let armoured = str::from_utf8(file).ok();
        let packets = armoured.map_or_else(|| Ok(file.to_vec()), dearmour)?;
        // RFC 9580, section 4.2: the first byte holds the packet's type, in one of two layouts.
        let kind = match packets.first() {
            Some(byte @ 0xc0..) => byte & 0x3f,
            Some(byte @ 0x80..) => (byte >> 2) & 0x0f,
            _ => 0,
        };
        let hint = "export the public key with `gpg --export --armor`";
        if kind == 5 || armoured.is_some_and(|text| text.contains("PRIVATE KEY BLOCK")) {
            return Err(Error::new("it holds a private key").hint(hint));
        } else if kind != 6 {
            return Err(Error::new("it is not an OpenPGP public key").hint(hint));
        }
        Ok(Self(packets))
    }

    pub fn sha256(&self) -> String {
        text::sha256(&self.0)
    }

    /// Returns one block of armour, with a `Comment` header for each of `comments`.
    pub fn armoured(&self, comments: &[String]) -> String {
        let body = self.0.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect::<String>();
        let checksum = crc::Crc::<u32>::new(&crc::CRC_24_OPENPGP).checksum(&self.0).to_be_bytes();
        let headers: String = comments.iter().map(|comment| format!("Comment: {comment}\n")).collect();
        format!("{BEGIN}\n{headers}\n{body}={}\n{END}\n", BASE64_STANDARD.encode(&checksum[1..]))
    }
}

/// Joins the packets of all the blocks in `text`.
fn dearmour(text: &str) -> Result<Vec<u8>> {
    let mut packets = Vec::new();
    for block in text.split(BEGIN).skip(1) {
        let Some((block, _)) = block.split_once(END) else { bail!("its armour is cut short") };
        let body: String =
            block.lines().map(str::trim).filter(|line| !line.contains(':') && !is_checksum(line)).collect();
        let Ok(bytes) = BASE64_STANDARD.decode(body) else { bail!("its armour is damaged") };
        packets.extend(bytes);
    }
    Ok(packets)
}

fn is_checksum(line: &str) -> bool {
    line.len() == 5 && line.starts_with('=')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn armour_is_read_as_people_keep_it_and_only_public_keys_pass() {
        let packets = [[0x98, 0xff].as_slice(), &[7; 100]].concat();
        let armoured = Key::parse(&packets).unwrap().armoured(&["a: b".into()]);
        let twice = format!("\u{feff}Our key:\r\n{}{armoured}", armoured.replace('\n', "\r\n"));
        assert_eq!(Key::parse(twice.as_bytes()).unwrap().0, packets.repeat(2));
        let private = armoured.replace("PUBLIC", "PRIVATE");
        for (file, cause) in [
            (b"<html>".as_slice(), "not an OpenPGP"),
            (b"", "not an OpenPGP"),
            (&[0x94, 0xff], "private"),
            (private.as_bytes(), "private"),
            (&armoured.as_bytes()[..80], "cut short"),
        ] {
            assert!(Key::parse(file).is_err_and(|error| error.message.contains(cause)), "{cause}");
        }
    }
}
