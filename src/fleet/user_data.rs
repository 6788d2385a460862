//! User data for cloud-init, with which a new machine applies a profile to itself.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Error, Result,
    change::format::dotted,
    error::ErrorContext,
    host::Env,
    profile::{Applied, Resolved},
    text::{self, secret},
};

const SCRIPT: &str = include_str!("../../templates/cloud-init.sh");
const SCRIPT_PATH: &str = "/var/lib/preflight/first-boot";
const PROFILE_PATH: &str = "/var/lib/preflight/profile.json";

/// The most that EC2 takes.
pub const SMALL: usize = 16 << 10;

pub struct UserData<'a> {
    pub resolved: &'a Resolved,
    /// Where a new machine gets preflight, unless its image has it.
    pub download: Option<BinarySource>,
    /// For `apply`.
    pub flags: Vec<String>,
    /// Keys whose values only look like secrets.
    pub not_secret: &'a [String],
}

pub struct BinarySource {
    pub url: String,
    pub sha256: String,
}

#[derive(Serialize)]
struct CloudConfig<'a> {
    write_files: [WriteFile; 2],
    runcmd: [Vec<&'a str>; 1],
}

#[derive(Serialize)]
struct WriteFile {
    path: &'static str,
    permissions: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    content: String,
}

impl UserData<'_> {
    /// The profile is left readable if the whole fits in [`SMALL`], and is compressed otherwise.
    pub fn render(&self) -> Result<String> {
        self.refuse_secrets()?;
        let record = Applied::encode(&Resolved { sent: Some(true), ..self.resolved.clone() });
        let plain = self.cloud_config(None, String::from_utf8_lossy(&record).into_owned())?;
        if plain.len() <= SMALL {
            return Ok(plain);
        }
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        let packed = gzip.write_all(&record).and_then(|()| gzip.finish()).context(|| "cannot compress the profile")?;
        self.cloud_config(Some("gz+b64"), BASE64_STANDARD.encode(packed))
    }

    fn cloud_config(&self, encoding: Option<&'static str>, content: String) -> Result<String> {
        let (url, sha256) = self.download.as_ref().map_or(("", ""), |from| (&from.url, &from.sha256));
        let config = CloudConfig {
            write_files: [
                WriteFile { path: SCRIPT_PATH, permissions: "0755", encoding: None, content: SCRIPT.into() },
                WriteFile { path: PROFILE_PATH, permissions: "0600", encoding, content },
            ],
            runcmd: [["sh", SCRIPT_PATH, url, sha256]
                .into_iter()
                .chain(self.flags.iter().map(|flag| &**flag))
                .collect()],
        };
        let yaml = serde_norway::to_string(&config).context(|| "cannot write the user data")?;
        Ok(format!("#cloud-config\n{yaml}"))
    }

    /// Every process on a machine can read its user data, and so can whoever may look at it in the cloud's console.
    fn refuse_secrets(&self) -> Result<()> {
        let profile = &self.resolved.profile;
        // Reading them is what lets them be recognised.
        self.resolved.read_secrets(&Env::current())?;
        let is_excused = |key: &str| self.not_secret.iter().any(|excused| excused == key);
        let refusal = |key: &str, reason: &str| {
            let way_out = format!("if it is none, add --not-secret={}", text::shell_word(key));
            Err(Error::new(format!("{key} seems to hold a secret{reason}, and user data is no place for one"))
                .hint(format!("declare it under [secrets], or in a profile that you apply with -H\n{way_out}")))
        };
        let mut texts = Vec::new();
        let mut value = serde_json::to_value(profile).context(|| "cannot write the user data")?;
        // These hold only names and versions.
        for table in ["secrets", "programs"] {
            value[table].take();
        }
        collect_strings(&value, &mut Vec::new(), &mut texts);
        // A file that is not text, or is filled from variables, shows more in the bytes that it will hold.
        for (path, file) in &profile.files {
            let bytes = file.bytes(&profile.vars).map_err(|error| error.at(path.display()))?.unwrap_or_default();
            let key = dotted(&["files", &path.to_string_lossy(), "content"]);
            let is_private = file.private && file.mode.is_none_or(|mode| mode.0 & 0o004 == 0);
            if is_private && !bytes.is_empty() && !is_excused(&key) {
                return refusal(&key, ", since others cannot read its source");
            }
            texts.push((key, String::from_utf8_lossy(&bytes).into_owned()));
        }
        texts.extend(self.download.iter().map(|download| ("--url".into(), download.url.clone())));
        let suspect = texts.iter().find(|(key, text)| !is_excused(key) && secret::redact(text) != *text);
        suspect.map_or(Ok(()), |(key, _)| refusal(key, ""))
    }
}

/// Adds each string in `value` to `texts`, with its dotted key.
fn collect_strings<'a>(value: &'a Value, key: &mut Vec<&'a str>, texts: &mut Vec<(String, String)>) {
    match value {
        Value::String(text) => texts.push((dotted(key), text.clone())),
        Value::Array(_) if key.last() == Some(&"secrets") => {}
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, key, texts)),
        Value::Object(table) => {
            for (name, value) in table {
                key.push(name);
                collect_strings(value, key, texts);
                key.pop();
            }
        }
        _ => {}
    }
}
