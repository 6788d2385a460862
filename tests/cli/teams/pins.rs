//! The locks beside imports.

use serde_json::{Value, json};

use super::{commit, import, refuses, run};
use crate::{
    provision::fixtures::Origin,
    support::Machine,
    tools::{answer, machine},
};

/// Writes and locks `~/NAME/base.toml`.
fn vendor(m: &Machine, name: &str, text: &str) {
    let path = m.write(format!("~/{name}/base.toml"), text);
    run(m, &["lock", "-p", path.to_str().unwrap(), "--update"]).expect(0);
}

fn own_pins(m: &Machine) -> Value {
    serde_json::from_str::<Value>(&m.read("~/preflight.lock")).unwrap()["profiles"]["profile"].take()
}

#[test]
fn tools_keep_the_versions_that_an_import_pinned() {
    let (mut m, channel) = machine();
    vendor(&m, "a", "tools.conda.alpha = '*'");
    vendor(&m, "b", "tools.conda.beta = '*'");
    let a = commit(&m, "a", &[]);
    channel.publish("alpha", "3.0", &["base"]);
    channel.publish("beta", "2.0", &[]);
    channel.publish("gamma", "1.0", &[]);
    m.profile(&format!("imports = [{}, 'b/base.toml']\ntools.conda.gamma = '*'", import(&a, "base.toml")));
    let versions = |m: &Machine, flags: &[&str]| {
        run(m, &[&["apply"], flags].concat()).expect(0);
        ["alpha", "beta", "gamma"].map(|name| answer(m, name)).join(", ")
    };
    assert_eq!(versions(&m, &[]), "alpha 2.0, beta 1.0, gamma 1.0");
    channel.publish("gamma", "2.0", &[]);
    run(&m, &["lock", "--update"]).expect(0);
    assert_eq!(versions(&m, &["--locked"]), "alpha 2.0, beta 1.0, gamma 2.0");
    run(&m, &["lock", "--update", "beta"]).expect(0);
    assert_eq!(versions(&m, &["--locked"]), "alpha 2.0, beta 2.0, gamma 2.0");

    vendor(&m, "a", "tools.conda.alpha = '*'");
    commit(&m, "a", &[]);
    channel.publish("alpha", "4.0", &["base"]);
    channel.publish("gamma", "3.0", &[]);
    run(&m, &["lock", "--update", &a]).expect(0);
    assert_eq!(versions(&m, &["--locked"]), "alpha 3.0, beta 2.0, gamma 2.0");
}

#[test]
fn two_imports_that_disagree_need_a_pin_of_the_importers() {
    let mut m = Machine::new();
    let origin = Origin::new(&m);
    let download = m.write("~/download", "first");
    let text = format!("files.'~/got'.url = 'file://{}'\n{}", download.display(), origin.declared("rev = 'main'"));
    vendor(&m, "a", &text);
    let third = origin.commit(&m, "3");
    vendor(&m, "b", &text);
    let fourth = origin.commit(&m, "4");

    m.profile("imports = ['a/base.toml']");
    run(&m, &["apply", "--locked"]).expect(0);
    assert_eq!([m.read("~/repo/file"), m.read("~/got")], ["2\n", "first"]);
    m.profile("imports = ['a/base.toml', 'b/base.toml']");
    for command in ["apply", "lock"] {
        refuses(&m, &[command], &["pin ~/repo differently", "a/preflight.lock", "b/preflight.lock"]);
    }
    for (name, commit) in [("b/base.toml", third), ("~/repo", fourth)] {
        run(&m, &["lock", "--update", name]).expect(0);
        assert_eq!(own_pins(&m)["repos"]["~/repo"]["commit"], commit);
    }
    run(&m, &["apply", "--locked"]).expect(0);
}

#[test]
fn packages_take_their_pins_only_where_they_are_declared_alike() {
    let mut m = Machine::new();
    crate::provision::fixtures::dpkg_status(
        &mut m,
        &[("jq", "install ok installed"), ("dpkg", "install ok installed")],
    );
    m.write(m.root().join("etc/os-release"), "ID=debian\nVERSION_ID=12\n");
    m.write("~/a/base.toml", "packages = { apt = ['jq'], npm = { tool = '*' } }");
    let time = "2026-01-01T00:00:00Z";
    let apt = json!({"time": time, "declared": ["jq"], "versions": {"jq": "1.5", "libjq": "1.5"}});
    let npm = json!({"tool": {"range": "*", "version": "6.0.0", "integrity": "sha512-AAAA", "time": time}});
    m.profile("imports = ['a/base.toml']");
    let lock = |apt: Value| json!({"schema": 1, "profiles": {"base": {"apt": apt, "npm": npm}}}).to_string();
    m.write("~/a/preflight.lock", lock(json!({})));
    let stderr = run(&m, &["--locked"]).expect(2).stderr;
    let platform = stderr.split("no apt package for ").nth(1).unwrap().lines().next().unwrap();
    m.write("~/a/preflight.lock", lock(json!({platform: apt})));

    run(&m, &["lock", "--offline"]).expect(0);
    assert_eq!(own_pins(&m), json!({"apt": {platform: apt}, "npm": npm}));
    m.sh("rm ~/preflight.lock").expect(0);
    m.profile("imports = ['a/base.toml']\npackages.npm.tool = '7'");
    refuses(&m, &["--locked"], &["does not pin tool@7 as declared"]);
}
