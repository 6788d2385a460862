//! A channel's index. It has a million records, of which a solve needs a few thousand, so the records wait in a
//! temporary file and only their places are kept in memory.

use std::{
    collections::HashMap,
    fmt,
    fs::File,
    io::{BufReader, BufWriter, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use rattler_conda_types::{PackageRecord, RepoDataRecord};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::channel;
use crate::{
    Result,
    error::{ErrorContext, ErrorKind},
    host::{fs, parallel::OnceMap},
    store::Builder,
};

/// Ten times the size of conda-forge's largest.
const MAX_SIZE: u64 = 4 << 30;

/// The index of each subdirectory, fetched once.
pub type Indexes = OnceMap<String, Result<Arc<Index>>>;

pub struct Index {
    subdir: String,
    /// A JSON pair for each record: its file's name, and the record.
    records: File,
    /// Where the records of each package lie.
    places: HashMap<String, Vec<Range<u64>>>,
}

impl Index {
    /// `subdir` is a platform, or `noarch`.
    pub fn of(builder: &Builder, subdir: &str) -> Result<Arc<Self>> {
        builder.indexes.get_or_init(subdir.into(), || {
            builder.go_online("conda-forge")?;
            let dir = channel::locate(&builder.env)?.join(subdir);
            let compressed = dir
                .join("repodata.json.zst")
                .read(|body| Self::read(builder, subdir, zstd::Decoder::new(body).context(|| "cannot start zstd")?));
            let index = match compressed {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    dir.join("repodata.json").read(|body| Self::read(builder, subdir, body))
                }
                other => other,
            };
            index.map(Arc::new)
        })
    }

    fn read(builder: &Builder, subdir: &str, json: impl Read) -> Result<Self> {
        let dir = builder.store.dir("scratch");
        let file = fs::attempt("write in", "a new file", &dir, || tempfile::tempfile_in(&dir))?;
        let mut spool = Spool { file: BufWriter::with_capacity(128 << 10, file), length: 0, places: HashMap::new() };
        let json = BufReader::with_capacity(128 << 10, json.take(MAX_SIZE));
        let unreadable = || format!("cannot read conda-forge's index of {subdir}");
        serde_json::Deserializer::from_reader(json).deserialize_map(Tables(&mut spool)).context(unreadable)?;
        Ok(Self { subdir: subdir.into(), records: spool.file.into_inner().context(unreadable)?, places: spool.places })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// Every build of a package that can be pinned. Its URL is only its path in the channel.
    pub fn records(&self, name: &str) -> Result<Vec<RepoDataRecord>> {
        let mut records = Vec::new();
        for place in self.places.get(name).into_iter().flatten() {
            let mut bytes = vec![0; (place.end - place.start) as usize];
            self.records.read_exact_at(&mut bytes, place.start).context(|| "cannot read the index back")?;
            for pair in serde_json::Deserializer::from_slice(&bytes).into_iter::<(String, &RawValue)>() {
                let (file, record) = pair.context(|| "cannot read the index back")?;
                records.extend(self.parse(&file, record));
            }
        }
        Ok(records)
    }

    /// As in conda, a record that cannot be understood is passed over. So is one with no hash to pin.
    fn parse(&self, file: &str, record: &RawValue) -> Option<RepoDataRecord> {
        let mut package_record: PackageRecord = serde_json::from_str(record.get()).ok()?;
        package_record.sha256?;
        package_record.subdir.clone_from(&self.subdir);
        let url = format!("file:///{}/{file}", self.subdir).parse().ok()?;
        Some(RepoDataRecord { package_record, identifier: file.parse().ok()?, url, channel: None })
    }
}

struct Spool {
    file: BufWriter<File>,
    length: u64,
    places: HashMap<String, Vec<Range<u64>>>,
}

/// Visits the whole index, for its two tables of records.
struct Tables<'a>(&'a mut Spool);

impl<'de> Visitor<'de> for Tables<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a channel's index")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut tables: A) -> Result<(), A::Error> {
        while let Some(key) = tables.next_key::<String>()? {
            match key.as_str() {
                "packages" | "packages.conda" => tables.next_value_seed(&mut *self.0)?,
                _ => drop(tables.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Spool {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, table: D) -> Result<(), D::Error> {
        table.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Spool {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a table of packages")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        while let Some(pair) = table.next_entry::<String, Box<RawValue>>()? {
            // A file is named NAME-VERSION-BUILD.
            let Some(name) = pair.0.rsplitn(3, '-').nth(2) else { continue };
            let bytes = serde_json::to_vec(&pair).map_err(de::Error::custom)?;
            self.file.write_all(&bytes).map_err(de::Error::custom)?;
            let place = self.length..self.length + bytes.len() as u64;
            self.length = place.end;
            let places = self.places.entry(name.into()).or_default();
            match places.last_mut() {
                Some(last) if last.end == place.start => last.end = place.end,
                _ => places.push(place),
            }
        }
        Ok(())
    }
}
