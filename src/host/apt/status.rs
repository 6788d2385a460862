//! Words apt's output as progress: the lines of `APT::Status-Fd`, and the two that say how much there is to do.

use bytesize::ByteSize;

use crate::{host::progress::bytes_of, text::count};

/// How far one `apt-get` has come. The lines are those of apt 2.6, in the C locale.
#[derive(Default)]
pub struct Status {
    /// How many packages are to be installed, which is 0 for `apt-get update`.
    packages: usize,
    /// The size of those that must be fetched.
    bytes: u64,
    unpacked: usize,
    configured: usize,
}

impl Status {
    /// Whether a line came from the status descriptor, and not from standard output.
    pub fn is_status_line(line: &str) -> bool {
        line.starts_with("dlstatus:") || line.starts_with("pmstatus:")
    }

    /// Takes in the next line, and returns what apt is now doing if the line tells.
    pub fn read(&mut self, line: &str) -> Option<String> {
        if let Some(rest) = line.strip_prefix("dlstatus:") {
            return self.fetching(rest);
        }
        if let Some(rest) = line.strip_prefix("pmstatus:") {
            return self.installing(rest);
        }
        if let Some(rest) = line.strip_prefix("Need to get ") {
            // "44.0 kB of archives.", or "12 kB/44.0 kB of archives." if some are in apt's cache.
            self.bytes = rest.split_once(" of ")?.0.split('/').next()?.parse::<ByteSize>().ok()?.0;
        } else if let Some((counts, _)) = line.split_once(" to remove and ") {
            // "1 upgraded, 3 newly installed, 1 downgraded, 0", where the last is the number to remove.
            let (counts, _) = counts.rsplit_once(',')?;
            self.packages = counts.split(' ').filter_map(|word| word.parse::<usize>().ok()).sum();
        }
        None
    }

    /// Reads "2:23.9164:Retrieving file 2 of 3", which may end in "(5s remaining)".
    fn fetching(&self, line: &str) -> Option<String> {
        let (numbers, files) = line.split_once(":Retrieving file ")?;
        let percent: f64 = numbers.split_once(':')?.1.parse().ok()?;
        let (current, total) = files.split_once(" of ")?;
        let total: usize = total.split(' ').next()?.parse().ok()?;
        let done = if percent >= 100.0 { total } else { current.parse::<usize>().ok()?.saturating_sub(1) };
        if self.bytes == 0 {
            return Some(format!("apt is fetching {done} of {}", count(total, "file")));
        }
        // Bytes make up four fifths of apt's percentage, and finished files the rest.
        let share = (percent - 20.0 * done as f64 / total as f64) / 80.0;
        let bytes = (share.clamp(0.0, 1.0) * self.bytes as f64) as u64;
        Some(format!("apt is fetching {done} of {}, {}", count(total, "package"), bytes_of(bytes, self.bytes)))
    }

    /// Reads "sl:38.4615:Unpacking sl (amd64)".
    fn installing(&mut self, line: &str) -> Option<String> {
        let (_, step) = line.rsplit_once(':')?;
        let mut words = step.split(' ');
        let (verb, number) = match words.next()? {
            "Unpacking" => ("unpacking", &mut self.unpacked),
            "Configuring" => ("setting up", &mut self.configured),
            _ => return None,
        };
        *number += 1;
        // It also sets up what an earlier install left unfinished.
        let total = count(self.packages.max(*number), "package");
        Some(format!("apt is {verb} {}, {number} of {total}", words.next()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_install_is_told_in_packages_and_bytes() {
        let mut status = Status::default();
        for (line, told) in [
            ("dlstatus:1:0.0000:Retrieving file 1 of 3", Some("apt is fetching 0 of 3 files")),
            ("1 upgraded, 2 newly installed, 0 to remove and 139 not upgraded.", None),
            ("Need to get 44.0 kB/90.1 kB of archives.", None),
            // Its first file had 9,496 bytes.
            (
                "dlstatus:2:23.9164:Retrieving file 2 of 3 (1s remaining)",
                Some("apt is fetching 1 of 3 packages, 9.3 KiB of 43.0 KiB"),
            ),
            (
                "dlstatus:3:100.0000:Retrieving file 3 of 3",
                Some("apt is fetching 3 of 3 packages, 43.0 KiB of 43.0 KiB"),
            ),
            ("pmstatus:dpkg-exec:0.0000:Running dpkg", None),
            ("pmstatus:sl:38.4615:Unpacking sl (amd64)", Some("apt is unpacking sl, 1 of 3 packages")),
            ("pmstatus:sl:53.8462:Configuring sl (amd64)", Some("apt is setting up sl, 1 of 3 packages")),
        ] {
            assert_eq!(status.read(line).as_deref(), told, "{line}");
        }
    }
}
