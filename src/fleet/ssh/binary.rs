//! The builds of preflight that can be sent to a host.

use std::{
    borrow::Cow,
    cell::OnceCell,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crc::{CRC_32_CKSUM, Crc, Table};
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};

use crate::{
    Error, Result, bail,
    error::ErrorContext,
    host::{fs, parallel},
    text,
};

/// ELF's number for each processor, and what `uname -m` calls it. Any other is tried on trust.
const PROCESSORS: [(u16, &str); 5] = [(62, "x86_64"), (183, "aarch64"), (243, "riscv64"), (21, "ppc64le"), (3, "i686")];

const OWN: &str = "/proc/self/exe";

const PLAIN_PIECE_SIZE: u64 = 64 << 10;
/// How much of a binary is compressed at a time. ssh's window holds the result, so the host unpacks one part while the
/// next is compressed.
const PART_SIZE: u64 = 2 << 20;
/// How much of a part goes into one gzip member. The members are compressed side by side.
const MEMBER_SIZE: usize = 256 << 10;
/// Higher levels take much longer, and save little more.
const LEVEL: Compression = Compression::new(4);

/// The form in which a host takes a binary.
#[derive(Clone, Copy)]
pub enum Encoding {
    Plain,
    Gzip,
}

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
    size: u64,
    processor: Option<&'static str>,
    identity: OnceCell<Result<String>>,
    gzipped: Vec<tokio::sync::OnceCell<Vec<u8>>>,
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
        let size = file.metadata().context(|| format!("cannot read {name}"))?.len();
        let gzipped = vec![Default::default(); size.div_ceil(PART_SIZE) as usize];
        Ok(Self { name, file, size, processor, identity: OnceCell::new(), gzipped })
    }

    /// How many pieces it is sent in.
    pub fn piece_count(&self, encoding: Encoding) -> usize {
        match encoding {
            Encoding::Plain => self.size.div_ceil(PLAIN_PIECE_SIZE) as usize,
            Encoding::Gzip => self.gzipped.len(),
        }
    }

    /// Returns one of its pieces. Each is compressed once for all hosts, and the other hosts carry on meanwhile.
    pub async fn piece(&self, encoding: Encoding, index: usize) -> Result<Cow<'_, [u8]>> {
        let compress = async || {
            let plain = self.read(index, PART_SIZE)?;
            let failed = || format!("cannot compress {}", self.name);
            tokio::task::spawn_blocking(move || gzip(&plain)).await.context(failed)?.context(failed)
        };
        Ok(match encoding {
            Encoding::Plain => self.read(index, PLAIN_PIECE_SIZE)?.into(),
            Encoding::Gzip => self.gzipped[index].get_or_try_init(compress).await?.into(),
        })
    }

    /// Reads one of the pieces that it has when it is cut every `piece_size` bytes.
    fn read(&self, index: usize, piece_size: u64) -> Result<Vec<u8>> {
        let offset = index as u64 * piece_size;
        let mut piece = vec![0; piece_size.min(self.size - offset) as usize];
        self.file.read_exact_at(&mut piece, offset).context(|| format!("cannot read {}", self.name))?;
        Ok(piece)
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
            let length = self.size;
            for index in 0..self.piece_count(Encoding::Plain) {
                let piece = self.read(index, PLAIN_PIECE_SIZE)?;
                hash.update(&piece);
                checksum.update(&piece);
            }
            // POSIX appends the length, in as few bytes as it takes.
            checksum.update(&length.to_le_bytes()[..8 - length.leading_zeros() as usize / 8]);
            Ok(format!("{}:{} {length}", hex::encode(hash.finalize()), checksum.finalize()))
        };
        self.identity.get_or_init(compute).as_deref().map_err(Error::clone)
    }
}

fn gzip(plain: &[u8]) -> io::Result<Vec<u8>> {
    let member = |chunk: &&[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), LEVEL);
        encoder.write_all(chunk)?;
        encoder.finish()
    };
    let chunks: Vec<_> = plain.chunks(MEMBER_SIZE).collect();
    let members: io::Result<Vec<_>> = parallel::map(&chunks, parallel::cores(), member).into_iter().collect();
    Ok(members?.concat())
}
