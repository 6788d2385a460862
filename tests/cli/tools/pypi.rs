//! Programs from PyPI, mostly from an index on loopback.

use std::{
    collections::BTreeMap,
    io::{Cursor, Write},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{Channel, answer, current_bin, store, tool};
use crate::{
    provision::fixtures::use_system,
    support::{Machine, Network, Ran, binary, http, sha256, throwaway_with},
};

const PASSWORD: &str = "open/sesame-1729";

/// By its name, each wheel and what it asks of Python.
type Wheels = BTreeMap<String, (Vec<u8>, String)>;

/// An index that wants a login.
#[derive(Clone, Default)]
struct Index(Arc<Mutex<Wheels>>);

impl Index {
    /// Starts one, and returns it with its address.
    fn new() -> (Self, String) {
        let index = Self::default();
        let wheels = index.0.clone();
        let url = http::serve(move |asked, out| {
            let wheels = wheels.lock();
            let name = asked.target.trim_end_matches('/').rsplit('/').next().unwrap();
            let link = |(file, (bytes, python)): (&String, &(Vec<u8>, String))| {
                format!(
                    "<a href=\"../../f/{file}#sha256={}\" data-requires-python=\"{python}\">{file}</a>",
                    sha256(bytes)
                )
            };
            let page: String =
                wheels.iter().filter(|(file, _)| file.starts_with(&format!("{name}-"))).map(link).collect();
            let (status, body) = match wheels.get(name) {
                _ if !asked.headers.contains(&"Basic bWU6b3Blbi9zZXNhbWUtMTcyOQ==".to_lowercase()) => (401, &[][..]),
                Some((bytes, _)) => (200, &bytes[..]),
                None => (if page.is_empty() { 404 } else { 200 }, page.as_bytes()),
            };
            let head = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: text/html\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            let _ =
                out.write_all(&[head.as_bytes(), if asked.target.starts_with("HEAD") { &[] } else { body }].concat());
        });
        (index, format!("{}/simple", url.replace("//", &format!("//me:{}@", PASSWORD.replace('/', "%2F")))))
    }

    /// `release` is such as `a-1.0`, and `metadata` has further lines for that file. Returns the wheel's hash.
    fn publish(&self, release: &str, python: &str, metadata: &str, files: &[(&str, &str)]) -> String {
        let (name, version) = release.split_once('-').unwrap();
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}\n");
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, text) in [(&*format!("{release}.dist-info/METADATA"), &*metadata)].iter().chain(files) {
            zip.start_file(*path, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(text.as_bytes()).unwrap();
        }
        let bytes = zip.finish().unwrap().into_inner();
        let hash = sha256(&bytes);
        self.0.lock().insert(format!("{release}-py3-none-any.whl"), (bytes, python.replace('<', "&lt;")));
        hash
    }
}

/// A machine whose Python does nothing, and whose uv chooses `app` 1.0, which has these files, and `base` 1.0.
fn with_stubs(files: &[(&str, &str)]) -> (Machine, Channel, Index) {
    let mut m = Machine::new();
    let (channel, (index, url)) = (Channel::new(&mut m), Index::new());
    m.write("~/.config/pip/pip.conf", format!("[global]\nindex-url = {url}\n"));
    let mut pylock = String::new();
    for (name, files) in [("app", files), ("base", &[("base-1.0.data/scripts/base", "#!/bin/sh\necho base")])] {
        let hash = index.publish(&format!("{name}-1.0"), "", "", files);
        let wheel = format!("url = '{url}/{name}-1.0-py3-none-any.whl', hashes.sha256 = '{hash}'");
        pylock += &format!("[[packages]]\nname = '{name}'\nversion = '1.0'\nwheels = [{{ {wheel} }}]\n");
    }
    channel.publish_files(
        "uv",
        "0.12",
        &[],
        &[("bin/uv".into(), format!("#!/bin/sh\ncat >pylock.toml <<END\n{pylock}END\n"))],
    );
    channel.publish_files("python", "3.13.1", &[], &[("bin/python3.13".into(), "#!/bin/sh\n".into())]);
    m.profile("tools.pypi.'App[x]' = '1'");
    (m, channel, index)
}

const PROGRAM: (&str, &str) = ("app-1.0.data/scripts/app", "#!/bin/sh\necho app 1.0");

fn said(ran: &Ran) -> String {
    format!("{}{}", ran.stdout, ran.stderr)
}

#[test]
fn a_name_or_version_cannot_become_an_option_a_path_or_an_address() {
    let mut m = Machine::new();
    let names = ["-e", "./a", "a @ file:///a", "a.whl", "a.tar.gz[b]", "a[b", "a[]", "a[b]c", "a\n-e ."]
        .map(|name| (name, "1"));
    let versions =
        ["", "^2", "1; os_name=='a'", "@ file:///a", "1\n--no-index", ">=1 -e ."].map(|version| ("a", version));
    for (name, version) in names.into_iter().chain(versions) {
        m.profile(&format!("tools.pypi = {{ {name:?} = {version:?} }}"));
        let ran = m.preflight(&["lock", "--offline"]).expect(2);
        assert!(
            ran.stderr.contains("cannot be a PyPI package's name") || ran.stderr.contains("is not a version"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_lock_names_no_index_and_its_tool_is_rebuilt_with_no_network() {
    let (m, channel, index) = with_stubs(&[PROGRAM]);
    m.preflight(&["lock"]).expect(0);
    let lock = m.read("~/preflight.lock");
    assert!(
        lock.contains("base-1.0-py3-none-any.whl") && !lock.contains("127.0") && !lock.contains("sesame"),
        "{lock}"
    );
    tool(&m, &["apply", "--locked"]).expect(0);
    assert_eq!(["app", "base", "python"].map(|name| answer(&m, name)), ["app 1.0", "", ""]);

    channel.set_down(true);
    index.0.lock().clear();
    m.sh(&format!("cd {}/v1; chmod -R u+w .; rm -r tools/* packages/*", store(&m).display())).expect(0);
    tool(&m, &["apply", "--locked", "--offline"]).expect(0);
    assert_eq!(answer(&m, "app"), "app 1.0");
}

#[test]
fn a_pin_that_was_tampered_with_is_refused() {
    let (m, _channel, _index) = with_stubs(&[PROGRAM]);
    m.preflight(&["lock"]).expect(0);
    let lock = m.read("~/preflight.lock");
    for (old, new) in [("\"base-1", "\"../base-1"), ("\"base-1", "\"other-1"), ("any.whl", "any.zip"), ("1.0", "2.0")] {
        m.write("~/preflight.lock", lock.replace(old, new));
        assert!(tool(&m, &["apply"]).expect(2).stderr.contains("preflight.lock"), "{new}");
    }
}

#[test]
fn a_wheel_that_cannot_be_installed_is_named() {
    for (file, words) in [
        (("app.py", ""), "has no program of its own"),
        (("../app.py", ""), "leads outside the folder"),
        (("app-1.0.dist-info/entry_points.txt", "[console_scripts]\n../a = a:b"), "is not valid"),
    ] {
        let (m, _channel, _index) = with_stubs(&[file]);
        let ran = tool(&m, &["apply"]);
        assert!(said(&ran).contains(words) && current_bin(&m).is_none(), "{ran:?}");
    }
    let (m, _channel, index) = with_stubs(&[PROGRAM]);
    index.0.lock().clear();
    let ran = said(&tool(&m, &["apply"]));
    assert!(ran.contains("none of this machine's indexes") && !ran.contains("sesame"), "{ran}");
}

#[test]
#[ignore = "needs root, and the network for conda-forge and PyPI"]
fn the_real_uv_and_python_make_programs_that_run() {
    throwaway_with(Network::Kept, || {
        let mut m = Machine::new();
        use_system(&mut m);
        let run = |m: &Machine, words: &[&str]| Ran::within(Duration::from_secs(300), m.command(binary()).args(words));
        let (index, url) = Index::new();
        m.set("PIP_EXTRA_INDEX_URL", &url);
        let publish = |version: &str| {
            let entry_points = format!("app-{version}.dist-info/entry_points.txt");
            let code = "import base, idna\ndef main(): print(base.V)";
            let files = [("app.py", code), (&entry_points, "[console_scripts]\napp = app:main")];
            index.publish(&format!("app-{version}"), "", "Requires-Dist: base\nRequires-Dist: idna", &files);
            index.publish(&format!("base-{version}"), "", "", &[("base.py", &format!("V = '{version}'"))]);
        };
        publish("1.0");
        m.profile("tools.pypi.app = '1'");
        run(&m, &["lock"]).expect(0);
        publish("2.0");
        m.profile("tools.pypi.app = '2'");
        run(&m, &["lock"]).expect(0);
        run(&m, &["apply", "--locked", "--only", "tool"]).expect(0);

        m.write("~/other/base.py", "V = 'not its own'");
        let mut app = m.command("/opt/preflight/current/root/bin/app");
        app.env("PYTHONPATH", m.path("~/other")).env("PYTHONHOME", "/nowhere").env("VIRTUAL_ENV", "/nowhere");
        assert_eq!(Ran::of(&mut app).expect(0).stdout, "1.0\n");
        tool(&m, &["check"]).expect(0);
        let script = "/opt/preflight/v1/tools/*-app/bin/python -Bvc 'import app, argparse'";
        let imports = m.sh(script).expect(0).stderr;
        assert!(imports.contains("app.cpython-313.pyc") && !imports.contains("stale"), "{imports}");

        index.publish("old-1.0", "<3.13", "", &[]);
        m.profile("tools.pypi.old = '*'");
        run(&m, &["lock"]).expect(0);
        assert!(m.read("~/preflight.lock").contains("/python-3.12."));

        index.publish("needy-1.0", "==3.13.*", "Requires-Dist: docopt", &[]);
        m.profile("tools.pypi.needy = '*'");
        let ran = said(&run(&m, &["lock"]).expect(2));
        assert!(ran.contains("docopt") && ran.contains("only wheels") && !ran.contains("sesame"), "{ran}");
    });
}
