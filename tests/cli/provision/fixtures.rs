//! Sources to provision from: an apt mirror, an npm registry, a git origin and a web server, all local.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use crate::support::{Machine, Ran, http, sha256};

/// Gives the machine a dpkg database of its own, with these packages in these states.
pub fn dpkg_status(machine: &mut Machine, packages: &[(&str, &str)]) {
    let stanza =
        |(name, state): &(&str, &str)| format!("Package: {name}\nStatus: {state}\nArchitecture: all\nVersion: 1\n\n");
    let folder = machine.root().join("dpkg");
    machine.write(folder.join("status"), packages.iter().map(stanza).collect::<String>());
    machine.set("DPKG_ADMINDIR", folder);
    machine.program("dpkg", "exit 97");
}

pub fn hold_dpkg_lock(folder: &Path) -> File {
    let file = File::create(folder.join("lock-frontend")).unwrap();
    let lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    // A lock of the process would end as soon as a picture of the machine reads the file.
    fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    file
}

/// Puts the throwaway machine's own programs on PATH.
pub fn use_system(machine: &mut Machine) {
    assert!(std::env::var_os("PREFLIGHT_TEST_INSIDE").is_some(), "packages are installed only inside `throwaway`");
    machine.env.remove("PREFLIGHT_SYSCONFDIR");
    let node = which::which("node").unwrap();
    let folders = format!("{}:/usr/local/bin:/usr/bin:/usr/sbin", node.parent().unwrap().display());
    machine.set("PATH", format!("{}/bin:{folders}", machine.root().display()));
}

fn sh(script: &str, arguments: &[&str]) {
    Ran::of(Command::new("sh").args(["-ec", script]).args(arguments)).expect(0);
}

/// A flat apt repository.
pub struct Mirror(PathBuf);

impl Mirror {
    /// It becomes the throwaway machine's only source.
    pub fn new(machine: &mut Machine) -> Self {
        use_system(machine);
        let script = "rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/* /var/lib/apt/lists/*
                      echo 'deb [trusted=yes] file:/srv/mirror ./' >/etc/apt/sources.list.d/mirror.list";
        sh(script, &[]);
        Self::at("/srv/mirror")
    }

    pub fn at(folder: &str) -> Self {
        Self(folder.into())
    }

    /// Serves just these packages: each a name, a version and control fields. Each has a program that prints its
    /// version and a configuration file, and runs `/srv/postinst` if there is one.
    pub fn publish(&self, packages: &[(&str, &str, &str)]) {
        let build = r#"
            mkdir -p "$0"; cd "$(mktemp -d)"; chmod 755 .; mkdir -p DEBIAN usr/bin etc
            printf '%s\n' "Package: $1" "Version: $2" 'Architecture: all' 'Maintainer: Tests' 'Description: a test' ${3:+"$3"} >DEBIAN/control
            echo "/etc/$1.conf" >DEBIAN/conffiles; echo "$2" >"etc/$1.conf"
            printf '#!/bin/sh\necho %s\n' "$2" >"usr/bin/$1"
            printf '#!/bin/sh\n[ ! -e /srv/postinst ] || . /srv/postinst\n' >DEBIAN/postinst
            chmod 755 "usr/bin/$1" DEBIAN/postinst
            dpkg-deb --build -Znone . "$0/$1_$2.deb""#;
        let mut index = String::new();
        for (name, version, fields) in packages {
            sh(build, &[self.0.to_str().unwrap(), name, version, fields]);
            let file = format!("{name}_{version}.deb");
            let bytes = fs::read(self.0.join(&file)).unwrap();
            let (size, hash) = (bytes.len(), sha256(&bytes));
            let stanza = format!(
                "Package: {name}\nVersion: {version}\nArchitecture: all\nFilename: {file}\nSize: {size}\nSHA256: {hash}\n{fields}"
            );
            index += &format!("{}\n\n", stanza.trim_end());
        }
        // apt tells a new index from the old by its length and its time in seconds.
        let old = fs::metadata(self.0.join("Packages")).map_or(0, |old| old.len() as usize);
        fs::write(self.0.join("Packages"), format!("{index:\n<0$}", old + 1)).unwrap();
    }
}

/// A publisher's repository on loopback, which the real gpg signs. Its one suite is this machine's codename.
pub struct Vendor {
    pub url: String,
    site: Site,
    pool: Mirror,
}

impl Vendor {
    /// Its key is in `/srv/vendor/own.asc` and `own.gpg`, and one that signs nothing in `other.asc`.
    pub fn new() -> Self {
        let script = "mkdir -p /srv/vendor/gpg; cd /srv/vendor; chmod 700 gpg; export GNUPGHOME=$PWD/gpg
                      for name in own other; do
                        gpg -q --batch --passphrase '' --quick-generate-key $name@example.com ed25519 sign never
                        gpg --export --armor $name@example.com >$name.asc; gpg --export $name@example.com >$name.gpg
                      done";
        sh(script, &[]);
        let site = Site::start();
        Self { url: site.address.clone(), site, pool: Mirror::at("/srv/vendor") }
    }

    /// Serves these packages in the component `main`, and as a flat repository.
    pub fn publish(&self, packages: &[(&str, &str, &str)]) {
        self.pool.publish(packages);
        let script = r#"
            cd /srv/vendor; . /etc/os-release; sum="$(sha256sum <Packages | cut -c-64) $(stat -c%s Packages)"
            list=main/binary-$(dpkg --print-architecture)/Packages; suite=dists/$VERSION_CODENAME
            install -D Packages $suite/$list
            sign() {
              printf '%s\n' "Date: $(date -Ru)" ${3:+"$3" "Codename: $VERSION_CODENAME"} SHA256: " $sum $2" |
                gpg --homedir gpg --clearsign -u own@example.com >$1/InRelease
            }
            sign $suite $list 'Components: main'; sign . Packages"#;
        sh(script, &[]);
        for entry in walkdir::WalkDir::new("/srv/vendor").into_iter().flatten().filter(|it| it.file_type().is_file()) {
            let name = entry.path().strip_prefix("/srv/vendor").unwrap().display();
            for path in [format!("/{name}"), format!("/./{name}")] {
                self.site.put(&path, fs::read(entry.path()).unwrap());
            }
        }
    }

    pub fn go_down(&self) {
        self.site.pages.lock().unwrap().clear();
    }
}

/// Serves bytes by path on loopback, for as long as the tests run.
#[derive(Clone)]
struct Site {
    address: String,
    pages: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Site {
    fn start() -> Self {
        let pages = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = pages.clone();
        let address = http::serve(move |asked, out| {
            let path = asked.target.trim_start_matches("GET ").replace("%2f", "/");
            let page = served.lock().unwrap().get(&path).cloned();
            let (status, body) = page.map_or((404, Vec::new()), |page| (200, page));
            http::respond(out, &format!("{status} -\ncontent-length: {}", body.len()), "");
            let _ = out.write_all(&body);
        });
        Self { address, pages }
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> String {
        self.pages.lock().unwrap().insert(path.into(), bytes);
        format!("{}{path}", self.address)
    }
}

/// Its URL and sha256.
pub fn serve(bytes: Vec<u8>) -> (String, String) {
    let hash = sha256(&bytes);
    (Site::start().put("/download", bytes), hash)
}

/// A tar.gz of executable files. Their names go in unchecked.
pub fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

pub struct Registry(Site);

impl Registry {
    /// It becomes the machine's, for the real npm.
    pub fn new(machine: &mut Machine) -> Self {
        use_system(machine);
        let site = Site::start();
        machine.set("NPM_CONFIG_REGISTRY", &site.address);
        Self(site)
    }

    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// Makes it the latest. Its one program has the name without the scope, and prints its version.
    pub fn publish(&self, name: &str, version: &str, postinstall: &str) {
        self.publish_program(name, version, postinstall, &format!("#!/bin/sh\necho {version}\n"));
    }

    /// The same, with this as the content of its program, the file `run`.
    pub fn publish_program(&self, name: &str, version: &str, postinstall: &str, script: &str) {
        let program = name.rsplit('/').next().unwrap();
        let mut manifest =
            json!({"name": name, "version": version, "bin": {program: "run"}, "scripts": {"postinstall": postinstall}});
        let bytes = archive(&[("package/package.json", &manifest.to_string()), ("package/run", script)]);
        let integrity = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&bytes)));
        manifest["dist"] =
            json!({"integrity": integrity, "tarball": self.0.put(&format!("/{name}/-/{version}.tgz"), bytes)});
        let known = self.0.pages.lock().unwrap().get(&format!("/{name}")).cloned();
        let mut all: Value = known.map_or(json!({"name": name}), |known| serde_json::from_slice(&known).unwrap());
        all["versions"][version] = manifest;
        all["time"][version] =
            jiff::Timestamp::now().checked_sub(jiff::SignedDuration::from_secs(1)).unwrap().to_string().into();
        all["dist-tags"]["latest"] = version.into();
        self.0.put(&format!("/{name}"), all.to_string().into());
    }
}

/// `~/origin`, where `file` holds 1 at the tag `v1`, and 2 on `main`.
pub struct Origin(pub PathBuf);

impl Origin {
    pub fn new(machine: &Machine) -> Self {
        machine.git_identity();
        machine.sh("git init -q -b main ~/origin").expect(0);
        let origin = Self(machine.path("~/origin"));
        origin.commit(machine, "1");
        machine.sh("git -C ~/origin tag -am first v1").expect(0);
        origin.commit(machine, "2");
        origin
    }

    /// The new commit's id.
    pub fn commit(&self, machine: &Machine, content: &str) -> String {
        let script =
            format!("cd ~/origin; echo {content} >file; git add .; git commit -qm {content}; git rev-parse HEAD");
        machine.sh(&script).expect(0).stdout.trim().into()
    }

    /// A profile that wants it in `~/repo`, with more keys for that table.
    pub fn declared(&self, more: &str) -> String {
        format!("[repos.'~/repo']\nurl = '{}'\n{more}\n", self.0.display())
    }
}
