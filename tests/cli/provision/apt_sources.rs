//! Sources, packages as files, and `--verify`, with the real apt, dpkg and gpg.

use std::{fs, net::TcpStream, path::Path, process::Command, time::Duration};

use serde_json::Value;

use super::fixtures::{Mirror, Vendor, dpkg_status, serve};
use crate::support::{Machine, Ran, Sshd, eventually, throwaway, tools};

const KEY: &str = "/etc/apt/keyrings/preflight-vendor.asc";
const LIST: &str = "/etc/apt/sources.list.d/preflight-vendor.sources";

/// A machine with no package installed, which spares apt the reading of thousands.
fn machine_with(packages: &[(&str, &str, &str)]) -> Machine {
    let mut machine = Machine::new();
    Mirror::new(&mut machine).publish(packages);
    let script = "dpkg-query -s dpkg | grep -v Depends: >/tmp/status; mv /tmp/status /var/lib/dpkg/status
                  rm -f /var/lib/dpkg/triggers/* /var/lib/apt/extended_states";
    machine.sh(script).expect(0);
    machine
}

fn apt_pins(machine: &Machine) -> Value {
    let lock: Value = serde_json::from_str(&machine.read("~/preflight.lock")).unwrap();
    lock["profiles"]["profile"]["apt"].as_object().unwrap().values().next().unwrap()["versions"].clone()
}

fn lock_without_root(machine: &mut Machine) -> Ran {
    machine.sh(&format!("chown -hR 54321 {}", machine.root().display())).expect(0);
    machine.through = Some("exec /usr/bin/setpriv --reuid=54321 \"$@\"".into());
    let ran = machine.preflight(&["lock"]);
    machine.through = None;
    machine.sh(&format!("chown -hR 0 {}", machine.root().display())).expect(0);
    ran
}

#[track_caller]
fn assert_says(ran: &Ran, words: &[&str]) {
    assert!(words.iter().all(|words| ran.stdout.contains(words)), "{}", ran.stdout);
}

#[test]
fn a_bad_source_or_file_is_refused_with_its_place() {
    let mut machine = Machine::new();
    dpkg_status(&mut machine, &[]);
    machine.write("~/page.asc", "<html>");
    for (line, cause) in [
        ("sources.a = { suite = 's' }", "needs a `url`"),
        ("sources.a = { url = \"https://a/\\nTrusted: yes\", suite = 's' }", "needs a `url`"),
        ("sources.a = { url = 'https://me:word@a', suite = 's' }", "auth.conf.d"),
        ("sources.a = { url = 'https://a' }", "needs one `suite`"),
        ("sources.a = { url = 'https://a', suite = './', components = ['main'] }", "flat"),
        ("sources.'../a' = { url = 'https://a', suite = 's' }", "name"),
        ("sources.a = { url = 'https://a', suite = 's', key = 'page.asc' }", "not an OpenPGP public key"),
        ("sources.a = { url = 'https://a', suite = 's', key = 'absent.asc' }", "no file at"),
        ("deb.a = {}", "exactly one"),
        ("deb.a- = { url = 'https://a/a.deb' }", "package's name"),
    ] {
        machine.profile(&format!("[packages]\n{line}"));
        let said = machine.provision("apply").expect(2).stderr;
        assert!(said.contains("profile.toml:2") && said.contains(cause), "{line}: {said}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_source_is_tried_then_locked_installed_from_and_taken_away() {
    throwaway(|| {
        let mut machine = machine_with(&[("pf-a", "1", "Depends: pf-lib"), ("pf-lib", "1", ""), ("pf-b", "1", "")]);
        let vendor = Vendor::new();
        vendor.publish(&[("pf-a", "2", "Depends: pf-lib")]);
        let url = &vendor.url;
        let profile =
            |keys: &str| format!("packages.apt = ['pf-a']\npackages.sources.vendor = {{ url = '{url}', {keys} }}");
        let good = "suite = '{codename}', key = '/srv/vendor/own.gpg'";
        let etc = |machine: &Machine| machine.sh("find /etc/apt | sort").stdout;
        let before = etc(&machine);

        for (keys, cause) in [
            (good.replace("own.gpg", "other.asc"), "does not fit the declared key"),
            (good.replace("{codename}", "absent"), "cannot be read"),
            (format!("{good}, components = ['mian']"), "have the component"),
        ] {
            machine.profile(&profile(&keys));
            assert_says(&machine.provision("apply").expect(1), &[cause, "`package source vendor` must pass first"]);
            assert_eq!(etc(&machine), before);
        }
        machine.profile("packages.apt = ['pf-a']");
        machine.preflight(&["lock"]).expect(0);
        machine.profile(&profile(good));
        assert!(machine.provision("check --locked").expect(2).stderr.contains("other apt sources"));
        lock_without_root(&mut machine).expect(0);
        assert_eq!(apt_pins(&machine)["pf-a"], "2");
        assert_says(&machine.provision("plan"), &["Signed-By: /etc/apt/keyrings/preflight-vendor.asc"]);
        assert_eq!(etc(&machine), before);

        let twin = format!("deb [signed-by=/srv/vendor/own.gpg] {url} $VERSION_CODENAME main");
        let add_twin = format!(". /etc/os-release; echo \"{twin}\" >/etc/apt/sources.list.d/twin.list");
        machine.sh(&add_twin).expect(0);
        assert_says(&machine.provision("apply").expect(1), &["Conflicting values", "twin.list"]);
        assert!(!Path::new(LIST).exists());
        fs::remove_file("/etc/apt/sources.list.d/twin.list").unwrap();

        machine.through = Some("umask 077; exec \"$@\"".into());
        machine.sh("rmdir /etc/apt/keyrings").expect(0);
        machine.provision("apply --locked").expect(0);
        assert_eq!(machine.sh("pf-a; apt-get -qq update --error-on=any").expect(0).stdout, "2\n");
        assert_eq!(machine.provision("apply --locked").expect(0).changed(), 0);
        machine.sh(&add_twin).expect(0);
        machine.provision("check").expect(1).has("package", "fail", "Conflicting values");
        fs::remove_file("/etc/apt/sources.list.d/twin.list").unwrap();

        // A flat repository, whose key is downloaded.
        machine.profile(&profile(&format!("suite = './', key = '{url}/own.asc'")));
        machine.provision("apply").expect(1).has("package", "fail", "has a sha256 for");
        machine.preflight(&["lock"]).expect(0);
        machine.provision("apply --locked").expect(0);
        vendor.go_down();
        machine.provision("check --locked").expect(0);
        machine.profile(&profile(&format!("suite = './', key = '{url}/own.asc'")).replace("'pf-a'", "'pf-b'"));
        machine.provision("apply").expect(1).has("package", "fail", "cannot read the declared source");
        let key = machine.read(KEY);
        fs::copy("/srv/vendor/other.asc", KEY).unwrap();
        assert_says(&machine.provision("check").expect(1), &["Its key is not as declared"]);
        fs::write(KEY, key).unwrap();

        machine.profile("packages.apt = ['pf-b']");
        machine.provision("apply").expect(0);
        assert!(!Path::new(LIST).exists());
        let undone = machine.preflight(&["rollback", "0"]).expect(0).stdout;
        assert!(!undone.contains("try the apt source") && !etc(&machine).contains("preflight"), "{undone}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_source_in_plain_files_comes_before_its_packages() {
    throwaway(|| {
        let mut machine = machine_with(&[("pf-lib", "1", "")]);
        let vendor = Vendor::new();
        vendor.publish(&[("pf-a", "2", "Depends: pf-lib")]);
        let url = &vendor.url;
        machine.profile(&format!(
            "packages.apt = ['pf-a']
             files.'/usr/share/keyrings/vendor.gpg'.url = '{url}/own.gpg'
             files.'/etc/apt/sources.list.d/vendor.list'.content = 'deb [signed-by=/usr/share/keyrings/vendor.gpg] {url} ./'"
        ));
        lock_without_root(&mut machine).expect(0);
        assert!(!Path::new("/etc/apt/sources.list.d/vendor.list").exists());
        machine.provision("apply --locked").expect(0);
        assert_eq!(machine.sh("pf-a").stdout, "2\n");
    });
}

#[test]
#[ignore = "needs root, sshd and the bare root"]
fn a_machine_without_authorities_takes_an_https_source_in_one_apply() {
    throwaway(|| {
        let mut machine = Machine::new();
        let vendor = Vendor::new();
        vendor.publish(&[("pf-a", "1", ""), ("ca-certificates", "1", "")]);
        let script = "cd /srv/vendor; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                      -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt";
        Ran::of(Command::new("sh").args(["-ec", script])).expect(0);
        let front = format!(
            "tls.createServer({{ key: fs.readFileSync('tls.key'), cert: fs.readFileSync('tls.crt') }}, client =>
               stream.pipeline(client, net.connect(new URL('{}').port, '127.0.0.1'), client, () => {{}})
             ).listen(4433, '127.0.0.1')",
            vendor.url
        );
        let mut server = Command::new("node").args(["-e", &front]).current_dir("/srv/vendor").spawn().unwrap();
        assert!(eventually(Duration::from_secs(30), || TcpStream::connect("127.0.0.1:4433").is_ok()));
        let host = Sshd::in_copy_of(&tools().join("bare"));
        let authority = fs::read_to_string("/srv/vendor/tls.crt").unwrap();
        let dir = "/usr/local/share/ca-certificates";
        host.sh(&format!("rm /etc/apt/sources.list; mkdir -p {dir}; echo '{authority}' >{dir}/own.crt")).expect(0);
        machine.profile(
            "packages.apt = ['pf-a']
             packages.sources.vendor = { url = 'https://127.0.0.1:4433', suite = '{codename}', key = '/srv/vendor/own.asc' }",
        );
        host.preflight(&machine, &["lock"]).expect(0);
        assert_eq!(apt_pins(&machine)["ca-certificates"], "1");
        // `_apt` cannot enter this temp directory.
        host.sh("mkdir -m 700 /root/tmp; echo 'export TMPDIR=/root/tmp' >/root/.bashrc").expect(0);
        host.preflight(&machine, &["apply", "--locked", "--only", "package"]).expect(0);
        assert_eq!(host.sh("pf-a; ca-certificates").stdout, "1\n1\n");
        server.kill().and_then(|()| server.wait()).unwrap();
    });
}

#[test]
#[ignore = "needs root"]
fn a_file_is_installed_with_its_dependencies_and_followed_up_and_down() {
    throwaway(|| {
        let mut machine = machine_with(&[("pf-a", "9", ""), ("pf-lib", "1", ""), ("pf-b", "1", "")]);
        let files = Mirror::at("/srv/files");
        files.publish(&[("pf-a", "2", "Depends: pf-lib"), ("pf-a", "1", "Depends: pf-lib")]);
        let (url, _) = serve(fs::read("/srv/files/pf-a_2.deb").unwrap());
        machine.profile(&format!("packages.apt = ['pf-b']\npackages.deb.pf-a.url = '{url}'"));
        lock_without_root(&mut machine).expect(0);
        assert_eq!(apt_pins(&machine)["pf-lib"], "1");
        // As in container images.
        fs::write("/etc/apt/apt.conf.d/no-cache", "Dir::Cache::pkgcache \"\"; Dir::Cache::srcpkgcache \"\";").unwrap();
        assert_eq!(machine.provision("apply --locked --disposable").expect(0).changed(), 1);
        assert_eq!(machine.sh("pf-a; pf-lib; pf-b").stdout, "2\n1\n1\n");
        assert_eq!(machine.provision("apply --locked --offline").expect(0).changed(), 0);

        machine.profile("packages.apt = ['pf-b']\npackages.deb.pf-a.source = '/srv/files/pf-a_1.deb'");
        machine.provision("check --locked").expect(2);
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("pf-a").stdout, "1\n");
        let rebuild = |change: &str| {
            let script = "cd /srv/files; rm -rf tree; dpkg-deb -R pf-a_1.deb tree";
            format!("set -e; {script}; {change}; dpkg-deb -Znone -b tree pf-a_1.deb")
        };
        machine.sh(&rebuild("echo echo again >>tree/usr/bin/pf-a")).expect(0);
        machine.provision("check").expect(1).has("package", "fail", "not from the declared file");
        machine.provision("apply").expect(0);
        assert_eq!(machine.sh("pf-a").stdout, "1\nagain\n");

        machine.sh(&rebuild("sed -i 's/: all/: s390x/' tree/DEBIAN/control")).expect(0);
        machine.provision("apply").expect(1).has("package", "fail", "is for s390x");
        for (file, cause) in [("pf-a_2.deb", "holds the package pf-a"), ("Packages", "not a Debian package")] {
            machine.profile(&format!("packages.deb.pf-c.source = '/srv/files/{file}'"));
            machine.provision("apply").expect(1).has("package", "fail", cause);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn verify_finds_and_mends_a_damaged_package_and_excuses_what_differs_on_purpose() {
    throwaway(|| {
        let names = ["pf-altered", "pf-gone", "pf-slim", "pf-diverted", "pf-declared"];
        let mut machine = machine_with(&names.map(|name| (name, "1", "")));
        machine.profile(&format!("packages.apt = {names:?}\nfiles.'/usr/bin/pf-declared'.content = 'mine'"));
        let filters = "# Slim\npath-exclude=/usr/*/pf-*\npath-include /usr/bin/pf-[adg]*\n";
        fs::write("/etc/dpkg/dpkg.cfg.d/slim", filters).unwrap();
        machine.preflight(&["lock"]).expect(0);
        machine.provision("apply").expect(0);
        machine
            .sh("set -e; test ! -e /usr/bin/pf-slim; echo mine >/etc/pf-altered.conf; rm /etc/pf-gone.conf
                 dpkg-divert --local --no-rename /usr/bin/pf-diverted; echo mine >/usr/bin/pf-diverted")
            .expect(0);
        machine.provision("check --verify").expect(0);

        // dpkg gives up here, after it has listed the configuration file.
        machine.sh("rm /usr/bin/pf-altered; mkdir /usr/bin/pf-altered").expect(0);
        machine.provision("check --verify").expect(1);
        machine.sh("rmdir /usr/bin/pf-altered; echo >/usr/bin/pf-altered; rm /usr/bin/pf-gone").expect(0);
        machine.provision("check").expect(0);
        assert_says(&machine.provision("check --verify").expect(1), &["/usr/bin/pf-altered", "/usr/bin/pf-gone"]);
        Mirror::at("/srv/mirror").publish(&[("pf-altered", "1", ""), ("pf-altered", "2", ""), ("pf-gone", "1", "")]);
        assert_eq!(machine.provision("apply --verify --locked").expect(0).changed(), 1);
        assert_eq!(machine.sh("pf-altered; pf-gone; cat /etc/pf-altered.conf").stdout, "1\n1\nmine\n");

        Mirror::at("/srv/mirror").publish(&[("pf-gone", "2", "")]);
        machine.sh("rm /usr/bin/pf-gone").expect(0);
        machine.provision("apply --verify --locked").expect(1).has("package", "fail", "no mirror serves pf-gone 1");
        machine.provision("apply --verify").expect(0).has("package", "warn", "could not install 1");
    });
}
