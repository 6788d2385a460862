//! What this process is busy with. A worker passes it on to whoever is waiting.

use std::{
    io::{self, Read},
    sync::OnceLock,
};

use bytesize::ByteSize;
use parking_lot::Mutex;

use crate::{Result, bail, text};

static LATEST: Mutex<Option<String>> = Mutex::new(None);

/// In a few words, such as "installing jq". An activity that ends between two heartbeats is never shown.
pub fn say(activity: impl Into<String>) {
    *LATEST.lock() = Some(activity.into());
}

/// Returns what has been said since the last call.
pub fn take() -> Option<String> {
    LATEST.lock().take()
}

/// Counts the packages and bytes of one piece of work, from any thread, and passes each new count to [`say`].
pub struct Tally {
    verb: String,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    packages: usize,
    total_packages: usize,
    bytes: u64,
    total_bytes: u64,
    /// Whether some package's size is missing from `total_bytes`.
    has_unknown_size: bool,
}

impl Tally {
    /// The verb starts the line, as in "fetching 3 of 40 packages, 12.0 MiB of 96.5 MiB".
    pub fn new(verb: impl Into<String>) -> Self {
        Self { verb: verb.into(), counts: Mutex::default() }
    }

    /// Adds to the totals. `bytes` is 0 if the size of these packages is not known.
    pub fn expect(&self, packages: usize, bytes: u64) {
        self.update(|counts| {
            counts.total_packages += packages;
            counts.total_bytes = counts.total_bytes.saturating_add(bytes);
            counts.has_unknown_size |= packages > 0 && bytes == 0;
        });
    }

    pub fn add_bytes(&self, bytes: u64) {
        self.update(|counts| counts.bytes += bytes);
    }

    pub fn finish_package(&self) {
        self.update(|counts| counts.packages += 1);
    }

    /// Returns `source`, with each byte that is read from it counted here.
    pub fn reading(&self, source: impl Read) -> impl Read {
        Counted { source, tally: self }
    }

    fn update(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts.lock();
        change(&mut counts);
        if let Some(figures) = counts.figures() {
            say(format!("{} {figures}", self.verb));
        }
    }
}

struct Counted<'a, R> {
    source: R,
    tally: &'a Tally,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|&length| self.tally.add_bytes(length as u64))
    }
}

impl Counts {
    fn figures(&self) -> Option<String> {
        let mut parts = Vec::new();
        if self.total_packages > 0 {
            parts.push(format!("{} of {}", self.packages, text::count(self.total_packages, "package")));
        }
        if self.bytes > 0 || self.total_bytes > 0 {
            parts.push(bytes_of(self.bytes, if self.has_unknown_size { 0 } else { self.total_bytes }));
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

/// Words a transfer as "1.5 MiB of 4.0 MiB". It leaves out a total that is 0, or that retries have overtaken.
pub fn bytes_of(done: u64, total: u64) -> String {
    let size = |bytes| ByteSize(bytes).display().iec();
    if total == 0 || done > total { size(done).to_string() } else { format!("{} of {}", size(done), size(total)) }
}

/// Whichever comes first sets it: the first change to the host sets true, and a response that reports none sets false.
static CHANGES_BEGUN: OnceLock<bool> = OnceLock::new();

/// To be called before any change to the host. It fails once the worker has answered that nothing was changed.
pub fn begin_changes() -> Result<()> {
    if !CHANGES_BEGUN.get_or_init(|| true) {
        bail!("the work was given up before its first change");
    }
    Ok(())
}

/// Whether this process has begun to change the host. If it has not, it now never will.
pub fn close_changes() -> bool {
    *CHANGES_BEGUN.get_or_init(|| false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_of_bytes_is_shown_only_while_it_is_true() {
        let tally = Tally::new("fetching");
        let figures = || tally.counts.lock().figures();
        tally.expect(0, 0);
        assert_eq!(figures(), None);
        tally.expect(2, 4 << 20);
        tally.add_bytes(3 << 19);
        tally.finish_package();
        assert_eq!(figures().unwrap(), "1 of 2 packages, 1.5 MiB of 4.0 MiB");
        tally.expect(1, 0);
        assert_eq!(figures().unwrap(), "1 of 3 packages, 1.5 MiB");
        assert_eq!(bytes_of(3 << 10, 2 << 10), "3.0 KiB");
    }
}
