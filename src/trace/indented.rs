//! Finds a JSON object that was laid out for reading among other lines, as when standard error is mixed in.

use serde::de::IgnoredAny;

/// A larger object is passed on line by line.
const MAX_OBJECT: usize = 16 << 20;

/// Takes lines, and passes each on as it is or as a part of such an object.
#[derive(Default)]
pub struct IndentedObjects {
    /// The lines since one that held only `{`, and the number of that one.
    open: Vec<u8>,
    first: u64,
}

impl IndentedObjects {
    /// Gives `each` all that this line completes, with the number of its first line. Returns false once `each` has.
    pub fn push(&mut self, number: u64, mut line: &[u8], each: &mut impl FnMut(u64, &[u8]) -> bool) -> bool {
        if !self.open.is_empty() {
            if line.is_empty() {
                return true;
            }
            if line.starts_with(b" ") && self.open.len() + line.len() < MAX_OBJECT {
                self.open.extend_from_slice(line);
                self.open.push(b'\n');
                return true;
            }
            // Such output may end with no line break, so that the next begins on the same line.
            if let Some(rest) = line.strip_prefix(b"}") {
                self.open.push(b'}');
                line = rest;
            }
            if !self.flush(each) {
                return false;
            }
        }
        if line == b"{" {
            self.open.extend_from_slice(b"{\n");
            self.first = number;
            return true;
        }
        each(number, line)
    }

    /// Gives `each` what is being held back.
    pub fn flush(&mut self, each: &mut impl FnMut(u64, &[u8]) -> bool) -> bool {
        let open = std::mem::take(&mut self.open);
        if open.is_empty() {
            return true;
        }
        if serde_json::from_slice::<IgnoredAny>(&open).is_ok() {
            return each(self.first, &open);
        }
        (self.first..).zip(open.split(|byte| *byte == b'\n')).all(|(number, line)| each(number, line))
    }
}
