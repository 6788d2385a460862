//! `tools.npm`, with the real node and npm behind a conda package.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, time::Duration};

use serde_json::{Value, json};

use super::{Channel, answer, current_bin, registry::Registry, store, tool};
use crate::{
    provision::fixtures::use_system,
    support::{Machine, Network, Ran, binary, throwaway_with},
};

/// A machine with no node on its PATH. Its channel has `nodejs` 18 and 22, and its registry is empty.
fn machine() -> (Machine, Registry) {
    let (mut m, registry) = (Machine::new(), Registry::start(None));
    let channel = Channel::new(&mut m);
    let [node, npm] = ["node", "npm"].map(|name| fs::canonicalize(which::which(name).unwrap()).unwrap());
    let (node, npm, url) = (node.display(), npm.display(), &registry.url);
    // The registry is this npm's default, which any other setting replaces.
    let npm = format!("#!/bin/sh\necho registry={url} >$npm_config_globalconfig\nexec {node} {npm} \"$@\"\n");
    let files = [("bin/node".into(), format!("#!/bin/sh\nexec {node} \"$@\"\n")), ("bin/npm".into(), npm)];
    ["18.0.0", "22.0.0"].iter().for_each(|version| channel.publish_files("nodejs", version, &[], &files));
    (m, registry)
}

/// The pinned packages of a tool.
fn pins(m: &Machine, platform: &str, name: &str) -> serde_json::Map<String, Value> {
    let lock: Value = serde_json::from_str(&m.read("~/preflight.lock")).unwrap();
    lock["profiles"]["profile"]["tools"][platform]["npm"][name]["packages"].as_object().unwrap().clone()
}

/// The folder of the package that has a program in force.
fn package_of(m: &Machine, program: &str) -> PathBuf {
    fs::canonicalize(current_bin(m).unwrap().join(program)).unwrap().parent().unwrap().into()
}

fn said(ran: Ran) -> String {
    format!("{}{}", ran.stdout, ran.stderr).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs node and npm"]
fn a_whole_tree_is_pinned_for_each_platform_and_built_of_links() {
    let (mut m, registry) = machine();
    let exports = |id: &str, manifest| registry.publish(id, manifest, &[("index.js", &format!("exports.id='{id}'"))]);
    exports("base@1.0.0", json!({"dist": {"integrity": null}}));
    exports("base@2.0.0", json!({"dist": {"path": "files/7.tgz"}}));
    exports("extra@1.0.0", json!({}));
    for cpu in ["x64", "arm64"] {
        exports(&format!("native@1.0.0-{cpu}"), json!({"os": ["linux"], "cpu": [cpu]}));
    }
    exports("mac@1.0.0", json!({"os": ["darwin"], "dependencies": {"extra": "1"}}));
    ["n-musl@1.0.0", "cpu@1.0.0", "cpu-baseline@1.0.0"].iter().for_each(|id| exports(id, json!({})));
    let files = [
        ("index.js", "exports.id = require('base').id + ' ' + require('held').id"),
        ("node_modules/held/package.json", r#"{"name": "held", "version": "1.0.0"}"#),
        ("node_modules/held/index.js", "exports.id = 'held'"),
    ];
    let manifest = json!({"dependencies": {"base": "1", "held": "1"}, "bundleDependencies": ["held"]});
    registry.publish("middle@1.0.0", manifest, &files);
    let manifest = json!({
        "dependencies": {"base": "2", "middle": "1"},
        "optionalDependencies": {
            "on-x64": "npm:native@1.0.0-x64", "on-arm64": "npm:native@1.0.0-arm64",
            "mac": "1", "n-musl": "1", "cpu": "1", "cpu-baseline": "1",
        },
    });
    let code = "console.log(require('base').id, require('middle').id, !!require('on-' + process.arch))";
    registry.publish_program("@team/app@1.0.0", manifest, code);
    m.profile("[tools]\nnpm.'@team/app' = '1'\nplatforms = ['linux-64', 'linux-aarch64']");
    m.preflight(&["lock"]).expect(0);
    for (platform, native) in [("linux-64", "on-x64"), ("linux-aarch64", "on-arm64")] {
        let pins = pins(&m, platform, "@team/app");
        let places = Vec::from_iter(pins.keys().skip(1).map(|place| &place["@team/app/node_modules/".len()..]));
        assert_eq!(places, ["base", "cpu-baseline", "middle", "middle/node_modules/base", native]);
    }
    let lock = m.read("~/preflight.lock");
    assert!(!lock.contains("127.0"));

    registry.publish_program("@team/app@1.1.0", json!({}), "console.log('new')");
    fs::remove_dir_all(store(&m).join("v1/resolved")).unwrap();
    tool(&m, &["apply", "--locked"]).expect(0);
    assert_eq!(answer(&m, "app"), "base@2.0.0 base@1.0.0 held true");
    assert_eq!(package_of(&m, "app").join("package.json").metadata().unwrap().nlink(), 2);
    tool(&m, &["check", "--verify"]).expect(0);

    for (old, new) in [("modules/middle\"", "modules/../../x\""), ("files/7", "%2e%2e/7"), ("sha512-", "sha1-")] {
        m.write("~/preflight.lock", lock.replace(old, new));
        assert!(tool(&m, &["apply"]).expect(2).stderr.contains("preflight.lock"), "{new}");
    }
}

#[test]
#[ignore = "needs node and npm"]
fn what_cannot_be_pinned_is_named() {
    let (mut m, registry) = machine();
    registry.publish("plain@1.0.0", json!({}), &[]);
    for (id, manifest) in [
        ("cloned@1.0.0", json!({"dependencies": {"far": format!("git+{}far.git", registry.url)}})),
        ("linked@1.0.0", json!({"dependencies": {"far": format!("{}plain/-/plain-1.0.0.tgz", registry.url)}})),
        ("mac@1.0.0", json!({"os": ["darwin"]})),
        ("hollow@1.0.0", json!({"optionalDependencies": {"hollow-linux-x64": "1", "hollow-linux-arm64": "1"}})),
    ] {
        registry.publish(id, manifest, &[]);
    }
    for (declared, words) in [
        ("nothing = '1'", "has no package nothing"),
        ("plain = '7'", "no version that fits plain@7"),
        ("cloned = '1'", "git, a file or a URL"),
        ("linked = '1'", "git, a file or a URL"),
        ("mac = '1'", "mac is not made for linux"),
        ("hollow = '1'", "did not give hollow-linux-"),
    ] {
        m.profile(&format!("tools.npm.{declared}"));
        let said = said(m.preflight(&["lock"]).expect(2));
        assert!(said.contains(words), "{said}");
    }
}

#[test]
#[ignore = "needs node and npm"]
fn a_pin_outlasts_a_move_to_the_store_and_a_new_node_unless_its_engines_object() {
    let (mut m, registry) = machine();
    for version in ["1.0.0", "1.1.0"] {
        let manifest = json!({"engines": {"node": ">=20"}});
        registry.publish_program(&format!("app@{version}"), manifest, &format!("console.log('{version}')"));
    }
    let write_old_lock = |m: &Machine, integrity| {
        let pin =
            json!({"range": "latest", "version": "1.0.0", "integrity": integrity, "time": "2021-01-01T00:00:00Z"});
        m.write("~/preflight.lock", json!({"schema": 1, "profiles": {"profile": {"npm": {"app": pin}}}}).to_string());
    };
    m.profile("tools.npm.app = 'latest'");
    write_old_lock(&m, registry.integrity("app", "1.1.0"));
    assert!(said(m.preflight(&["lock"]).expect(2)).contains("the lock pins sha512-"));
    write_old_lock(&m, registry.integrity("app", "1.0.0"));
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "app"), "1.0.0");
    m.preflight(&["lock"]).expect(0);

    m.profile("tools = { npm.app = 'latest', conda.nodejs = '18' }");
    assert!(said(m.preflight(&["lock"]).expect(2)).contains("app 1.0.0 needs node >=20, and nodejs is 18.0.0"));
    m.profile("tools = { npm.app = 'latest', conda.nodejs = '22' }");
    m.preflight(&["lock"]).expect(0);
    tool(&m, &["apply", "--locked"]).expect(0);
    assert_eq!(answer(&m, "app"), "1.0.0");
    m.preflight(&["lock", "--update", "app"]).expect(0);
    tool(&m, &["apply", "--locked"]).expect(0);
    assert_eq!(answer(&m, "app"), "1.1.0");
}

#[test]
#[ignore = "needs node and npm"]
fn each_login_goes_to_its_own_registry_and_nowhere_else() {
    let (mut m, open) = machine();
    let [team, main] = ["Bearer hush-hush-hush", "Basic bWU6b3Blbi1zZXNhbWU="].map(|it| Registry::start(Some(it)));
    open.publish("@open/base@1.0.0", json!({}), &[]);
    main.publish("base@1.0.0", json!({}), &[]);
    team.publish_program(
        "@team/app@1.0.0",
        json!({"dependencies": {"base": "1", "@open/base": "1"}}),
        "console.log(1)",
    );
    let [team_key, main_key] = [&team, &main].map(|registry| registry.url.trim_start_matches("http:"));
    let global = format!("registry={}\n{main_key}:username=me\n{main_key}:_password=b3Blbi1zZXNhbWU=", main.url);
    m.write(m.root().join("etc/npmrc"), global);
    m.write("~/.npmrc", format!("\u{feff}@team:registry={} ; ours\r\n{team_key}:_authToken=${{PASS}}\r\n", team.url));
    m.write(m.root().join("work/.npmrc"), format!("registry={}", open.url));
    m.set("NPM_CONFIG_@open:registry", &open.url);
    m.profile("tools.npm.'@team/app' = '1'");
    m.set("PASS", "wrong-wrong-wrong");
    let refusal = said(m.preflight(&["lock"]).expect(2));
    assert!(refusal.contains("refuses") && !refusal.contains("wrong-"), "{refusal}");
    m.set("PASS", "hush-hush-hush");
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "app"), "1");
    m.sh(&format!("grep -r hush-hush {}", store(&m).display())).expect(1);
}

#[test]
#[ignore = "needs node and npm, and root or user namespaces"]
fn install_scripts_run_in_order_apart_from_the_caller_and_the_network() {
    let (mut m, registry) = machine();
    m.set("SOME_TOKEN", "hush-hush-hush");
    registry.publish_program("maker@1.0.0", json!({"scripts": {"install": "echo made >made"}}), "console.log('ran')");
    registry.publish("headers@1.0.0", json!({}), &[]);
    registry.publish("addon@1.0.0", json!({"dependencies": {"headers": "1"}}), &[("binding.gyp", "{}")]);
    let script = r#"{ cat node_modules/maker/made; maker; echo "$npm_package_name $npm_lifecycle_event $SOME_TOKEN."
                      grep -c : /proc/net/dev; } >seen; echo "$PWD/seen" >path; ln -s "$PWD/seen" link
                    echo >>package.json; echo >>node_modules/maker/package.json; touch ~/mark"#;
    let manifest = json!({
        "dependencies": {"maker": "1"}, "optionalDependencies": {"addon": "1"}, "scripts": {"postinstall": script},
    });
    registry.publish_program("app@1.0.0", manifest, "");
    m.profile("tools.npm.app = '1'");
    tool(&m, &["apply"]).expect(0);
    let package = package_of(&m, "app");
    let interfaces = m.sh("/usr/bin/unshare -Un grep -c : /proc/net/dev").expect(0).stdout;
    for path in [package.join("link"), m.read(package.join("path")).trim().into()] {
        assert_eq!(m.read(path), format!("made\nran\napp postinstall .\n{interfaces}"));
    }
    let modules = package.join("node_modules");
    assert!(![m.path("~/mark"), modules.join("addon"), modules.join("headers")].iter().any(|path| path.exists()));
    let packages = store(&m).join("v1/packages");
    m.sh(&format!("grep -c '' {}/*/package.json | grep -v :1$", packages.display())).expect(1);
    tool(&m, &["check", "--verify"]).expect(0);

    let script = "chmod u+w ../headers/package.json; echo >>../headers/package.json";
    registry.publish("meddler@1.0.0", json!({"scripts": {"install": script}}), &[]);
    registry.publish("pair@1.0.0", json!({"dependencies": {"meddler": "1", "headers": "1"}}), &[]);
    for (name, words) in [("addon", "compiled with node-gyp"), ("pair", "altered package.json of headers")] {
        m.profile(&format!("tools.npm.{name} = '1'"));
        let ran = tool(&m, &["apply"]);
        assert!(said(ran).contains(words), "{name}");
        assert_eq!(package_of(&m, "app"), package);
    }
}

#[test]
#[ignore = "needs root, and the network for the registries"]
fn the_stores_npm_installs_global_packages_for_root_for_the_runs_user_and_for_anyone() {
    throwaway_with(Network::Kept, || {
        let mut m = Machine::new();
        use_system(&mut m);
        let profile = "tools.conda.nodejs = '22'\npackages.npm.semver = '7'\n";
        m.profile(&format!("{profile}run.user = 'dev'"));
        let only = "--only=user,tool,package";
        assert!(m.preflight(&["plan", only]).stdout.contains("install semver@7 with npm"));
        Ran::within(Duration::from_secs(300), m.command(binary()).args(["apply", only])).expect(0);
        assert_eq!(fs::metadata("/usr/local/lib/node_modules/semver").unwrap().uid(), 0);

        let script = format!(
            "useradd -m other; unset NODE_EXTRA_CA_CERTS; install {} /tmp/preflight; echo \"{profile}\" >/tmp/own.toml; chmod a+r /tmp/own.toml
             su - other -c '/tmp/preflight apply -p /tmp/own.toml {only} >&2 &&
                            /tmp/preflight shell -p /tmp/own.toml -- sh -c \"~/.local/bin/semver 1.0.0; npx -y which node\"'",
            binary().display()
        );
        let ran = Ran::within(Duration::from_secs(300), m.command("/bin/sh").args(["-ec", &script])).expect(0);
        assert!(ran.stdout.starts_with("1.0.0\n/home/other/.local/share/preflight/"), "{ran:?}");
    });
}
