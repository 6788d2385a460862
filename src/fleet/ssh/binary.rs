//! The builds of preflight that can be sent to a host.

use std::{
    cell::OnceCell,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crc::{CRC_32_CKSUM, Crc, Table};
use sha2::{Digest, Sha256};

use crate::{Error, Result, bail, error::ErrorContext, host::fs, text};

/// ELF's number for each processor, and what `uname -m` calls it. Any other is tried on trust.
const PROCESSORS: [(u16, &str); 5] = [(62, "x86_64"), (183, "aarch64"), (243, "riscv64"), (21, "ppc64le"), (3, "i686")];

const OWN: &str = "/proc/self/exe";

/// At most one for each processor.
pub struct Binaries(Vec<Binary>);

impl Binaries {
    /// Those given, and the running one unless another has its processor.
    pub fn open(given: &[PathBuf]) -> Result<Self> {
        let mut binaries = Vec::<Binary>::new();
        for path in given.iter().map(PathBuf::as_path).chain([Path::new(OWN)]) {
            let binary = Binary::open(path)?;
            match binaries.iter().find(|other| other.processor == binary.processor) {
                None => binaries.push(binary),
                Some(_) if path == OWN => {}
                Some(other) => bail!("{} and {} are for the same processor", other.name, binary.name),
            }
        }
        Ok(Self(binaries))
    }

    pub fn identities(&self) -> Result<Vec<&str>> {
        self.0.iter().map(Binary::identity).collect()
    }

    /// The one for a host whose `uname -s -m` says `system`.
    pub fn for_system(&self, system: &str) -> Result<&Binary> {
        let Some(machine) = system.strip_prefix("Linux ") else {
            bail!("the host runs {system}, and preflight runs on Linux only")
        };
        let processor = PROCESSORS.iter().map(|(_, name)| *name).find(|name| *name == machine);
        self.0.iter().find(|binary| binary.processor == processor).ok_or_else(|| {
            let ours = text::list(self.0.iter().map(|binary| binary.processor.unwrap_or("another")));
            Error::new(format!(
                "the host's processor is {machine}, and this preflight is for {ours}; nothing was changed"
            ))
            .hint(format!("add --binary FILE, with a static build of this version for {machine}"))
        })
    }
}

pub struct Binary {
    /// For messages.
    pub name: String,
    /// Held open, so that an upgrade in the middle of a run changes nothing.
    file: File,
    processor: Option<&'static str>,
    identity: OnceCell<Result<String>>,
}

impl Binary {
    /// The running one.
    pub fn own() -> Result<Self> {
        Self::open(OWN.as_ref())
    }

    pub fn open(path: &Path) -> Result<Self> {
        let name = if path == OWN { "this build of preflight".into() } else { path.display().to_string() };
        if !fs::is_file(path)? {
            bail!("there is no file at {}", path.display());
        }
        let file = fs::attempt("open", "an open", path, || fs::open(path, fs::OFlags::RDONLY))?;
        let mut header = [0; 20];
        if file.read_exact_at(&mut header, 0).is_err() || !header.starts_with(b"\x7fELF") {
            return Err(Error::new(format!("{name} is not a Linux executable")).hint("if it is an archive, unpack it"));
        }
        let number = u16::from_le_bytes([header[18], header[19]]);
        let processor = PROCESSORS.iter().find(|(known, _)| *known == number).map(|(_, name)| *name);
        Ok(Self { name, file, processor, identity: OnceCell::new() })
    }

    /// Its bytes, a piece at a time.
    pub fn pieces(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut offset = 0;
        std::iter::from_fn(move || {
            let mut piece = vec![0; 64 << 10];
            let read = self.file.read_at(&mut piece, offset).map(|length| {
                offset += length as u64;
                piece.truncate(length);
                (length > 0).then_some(piece)
            });
            read.context(|| format!("cannot read {}", self.name)).transpose()
        })
    }

    pub fn sha256(&self) -> Result<&str> {
        Ok(self.identity()?.split(':').next().unwrap_or_default())
    }

    /// `SHA256:CKSUM`. A host checks the hash on arrival, and before each run the checksum, which is far
    /// quicker and needs nothing beyond POSIX.
    pub fn identity(&self) -> Result<&str> {
        static CKSUM: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_CKSUM);
        let compute = || {
            let mut hash = Sha256::new();
            let mut checksum = CKSUM.digest();
            let mut length = 0u64;
            for piece in self.pieces() {
                let piece = piece?;
                hash.update(&piece);
                checksum.update(&piece);
                length += piece.len() as u64;
            }
            // POSIX appends the length, in as few bytes as it takes.
            checksum.update(&length.to_le_bytes()[..8 - length.leading_zeros() as usize / 8]);
            Ok(format!("{}:{} {length}", hex::encode(hash.finalize()), checksum.finalize()))
        };
        self.identity.get_or_init(compute).as_deref().map_err(Error::clone)
    }
}
