//! `preflight cloud-init`

use std::{io::Write, process::ExitCode};

use super::{Options, print};
use crate::{
    Error, Result, bail,
    fleet::{
        Binary,
        user_data::{BinarySource, SMALL, UserData},
    },
    host::Env,
    profile::Unfilled,
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where you serve preflight, for the new VM to download [default: its image has it]
    #[arg(long, value_parser = address)]
    url: Option<String>,
    /// The hash of what is served there [default: that of --binary, or else of this binary]
    #[arg(long, value_name = "HEX", requires = "url", value_parser = hash)]
    sha256: Option<String>,
    /// Let through a key whose value only looks like a secret (repeatable)
    #[arg(long, value_name = "KEY")]
    not_secret: Vec<String>,
}

fn address(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(String::from).ok_or("it must be an address that starts with https:// or http://")
}

fn hash(text: &str) -> Result<String, &'static str> {
    let is_hash = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| text.to_ascii_lowercase()).ok_or("a SHA-256 is 64 hexadecimal digits")
}

impl Args {
    pub fn run(self, options: &Options) -> Result<ExitCode> {
        if options.is_remote() {
            return Err(
                Error::new("`cloud-init` is for machines that do not exist yet").hint("preflight apply -H HOST")
            );
        }
        let env = Env::current();
        let mut resolved = options.request()?.selection.resolve(&env.state_dir())?.resolved;
        // User data is small and public, and the files as they are written hold more than the profile does.
        resolved.unfilled = resolved.unfilled.map(Unfilled::without_files);
        if resolved.withheld.is_some() {
            return Err(
                Error::new("this user has only a part of the profile that root applied").hint("name a profile with -p")
            );
        }
        let download = self.download(options)?;
        let user_data =
            UserData { resolved: &resolved, download, flags: options.terms(), not_secret: &self.not_secret };
        let yaml = user_data.render()?;
        print(&yaml)?;

        let secrets = &resolved.profile.secrets;
        let note = |note: &str| drop(writeln!(std::io::stderr(), "note: {}", text::printable(note)));
        for warning in resolved.warnings(&options.selection().vars, &[]) {
            note(&format!("{}: {}", warning.place, warning.message));
        }
        if self.url.is_none() {
            note("the VM's image must have preflight; to have it downloaded, add --url");
        }
        if !secrets.is_empty() {
            let names = text::list(secrets.keys());
            note(&format!("the VM will lack {names} until you run: {} -H HOST", options.apply_command()));
        }
        if yaml.len() > SMALL {
            note(&format!("this is {} bytes, and EC2 takes {SMALL}; give large files a url and a sha256", yaml.len()));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn download(&self, options: &Options) -> Result<Option<BinarySource>> {
        let Some(url) = self.url.clone() else { return Ok(None) };
        let sha256 = match (&self.sha256, &options.hosts.ssh.binaries[..]) {
            (Some(given), []) => given.clone(),
            (None, []) => Binary::own()?.sha256()?.into(),
            (None, [path]) => Binary::open(path)?.sha256()?.into(),
            _ => bail!("--url serves one binary: give --sha256, or one --binary"),
        };
        Ok(Some(BinarySource { url, sha256 }))
    }
}
