//! Building, switching and locking.

use super::{answer, machine, store, tool};
use crate::support::{Ran, binary, http, throwaway};

#[test]
fn an_upgrade_fetches_only_what_is_new_and_rolls_back_offline() {
    let (mut m, channel) = machine();
    m.profile("tools.conda = { alpha = '1', beta = '*' }");
    tool(&m, &["check"]).expect(1);
    tool(&m, &["apply"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta"), answer(&m, "base")], ["alpha 1.0", "beta 1.0", ""]);
    assert_eq!(channel.take_fetched().len(), 3);

    channel.publish("base", "1.1", &[]);
    m.profile("tools.conda = { alpha = '2' }");
    tool(&m, &["apply"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta")], ["alpha 2.0", ""]);
    assert_eq!(channel.take_fetched(), ["alpha-2.0-0.conda"]);

    channel.set_down(true);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta")], ["alpha 1.0", "beta 1.0"]);
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 2.0");

    m.profile("");
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "");
}

#[test]
fn a_lock_pins_each_platform_names_no_mirror_and_moves_only_when_asked() {
    let (mut m, channel) = machine();
    m.profile("[tools]\nconda = { alpha = '*', beta = '*' }\nplatforms = ['linux-64', 'linux-aarch64']");
    assert!(tool(&m, &["apply", "--locked"]).expect(2).stderr.contains("preflight lock"));
    m.preflight(&["lock"]).expect(0);
    let lock = m.read("~/preflight.lock");
    assert!(lock.contains("linux-64/base-1.0") && lock.contains("linux-aarch64/base-1.0") && !lock.contains("127.0"));
    assert_eq!(channel.take_fetched(), [""; 0]);

    channel.publish("alpha", "3.0", &["base"]);
    channel.publish("beta", "2.0", &[]);
    m.preflight(&["lock", "--offline"]).expect(0);
    assert_eq!(m.read("~/preflight.lock"), lock);
    m.preflight(&["lock", "--update", "beta"]).expect(0);
    tool(&m, &["apply", "--locked"]).expect(0);
    assert_eq!([answer(&m, "alpha"), answer(&m, "beta")], ["alpha 2.0", "beta 2.0"]);

    m.profile("tools.conda = { alpha = '1', beta = '*' }");
    assert!(tool(&m, &["apply", "--locked"]).expect(2).stderr.contains("alpha@1"));
    m.preflight(&["lock", "--update"]).expect(0);
    assert!(m.read("~/preflight.lock").contains("linux-aarch64/alpha-1.0"));
}

#[test]
fn a_lock_that_was_tampered_with_is_refused() {
    let (mut m, _channel) = machine();
    m.profile("tools.conda.beta = '1'");
    m.preflight(&["lock"]).expect(0);
    let lock = m.read("~/preflight.lock");
    for (old, new) in [("/beta-1.0-0", "/../beta-1.0-0"), ("\"sha256\": \"", "\"sha256\": \"../"), ("1.0", "2.0")] {
        m.write("~/preflight.lock", lock.replace(old, new));
        assert!(tool(&m, &["apply"]).expect(2).stderr.contains("preflight.lock"), "{new}");
    }
}

#[test]
fn what_cannot_be_solved_is_named() {
    let (mut m, channel) = machine();
    channel.publish("gamma", "1.0", &["alpha <2"]);
    for (tools, words) in [
        ("{ alpha = '2', gamma = '*' }", "alpha <2"),
        ("{ alpha = '7' }", "it has 2.0 and 1.0"),
        ("{ alpah = '*' }", "did you mean `alpha`"),
    ] {
        m.profile(&format!("tools.conda = {tools}"));
        let ran = m.preflight(&["lock"]).expect(2);
        assert!(format!("{}{}", ran.stdout, ran.stderr).contains(words), "{ran:?}");
    }
}

#[test]
fn each_kind_of_drift_fails_and_is_repaired_with_no_network() {
    let (mut m, channel) = machine();
    m.profile("tools.conda.alpha = '1'");
    tool(&m, &["apply"]).expect(0);
    channel.set_down(true);
    let v1 = store(&m).join("v1");
    for (script, named, flags) in [
        ("echo alpha 6.6 >share/alpha/version", "version (altered)", &[][..]),
        ("rm share/base/version", "version (missing)", &[]),
        ("touch bin/extra", "extra (added)", &[]),
        ("rm ../../environments/*/bin/alpha", "alpha (missing)", &[]),
        ("cd ..; rm -r ./* ../packages/*", "conda (missing)", &[]),
        (
            "f=share/alpha/version; echo alpha 6.6 >$f; touch -r share/base/version $f",
            "version (altered)",
            &["--verify"],
        ),
    ] {
        m.sh(&format!("chmod -R u+w {0}; cd {0}/tools/*; {script}", v1.display())).expect(0);
        let ran = tool(&m, &[&["check"], flags].concat()).expect(1);
        assert!(ran.stdout.contains(named), "{script}: {ran:?}");
        tool(&m, &[&["apply"], flags].concat()).expect(0);
        tool(&m, &["check", "--verify"]).expect(0);
        assert_eq!(answer(&m, "alpha"), "alpha 1.0");
    }
}

#[test]
fn a_new_tool_does_not_inherit_a_file_that_was_altered_in_an_old_one() {
    let (mut m, _channel) = machine();
    m.profile("tools.conda.alpha = '1'");
    tool(&m, &["apply"]).expect(0);
    let file = store(&m).join("v1/tools/*/share/alpha/version");
    m.sh(&format!("for f in {}; do chmod u+w $f; echo altered >$f; done", file.display())).expect(0);
    m.profile("tools.conda = { alpha = '1', beta = '1' }");
    tool(&m, &["apply"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");
}

#[test]
fn a_package_of_scripts_finds_the_programs_of_its_dependencies() {
    let (mut m, channel) = machine();
    channel.publish_files("gamma", "1.0", &["base"], &[("bin/gamma".into(), "#!/usr/bin/env base\n".into())]);
    m.profile("tools.conda.gamma = '1'");
    tool(&m, &["apply"]).expect(0);
    assert_eq!([answer(&m, "gamma"), answer(&m, "base")], ["base 1.0", ""]);
}

#[test]
fn a_rollback_survives_damage_and_a_gc_from_another_state_folder() {
    let (mut m, channel) = machine();
    for tools in ["alpha", "beta"] {
        m.profile(&format!("tools.conda.{tools} = '1'"));
        tool(&m, &["apply"]).expect(0);
    }
    channel.set_down(true);
    Ran::of(m.command(binary()).env("XDG_STATE_HOME", m.path("~/other")).arg("gc")).expect(0);
    m.sh(&format!("cd {}/v1/tools; chmod -R u+w .; rm */bin/alpha", store(&m).display())).expect(0);
    m.preflight(&["rollback"]).expect(0);
    assert_eq!(answer(&m, "alpha"), "alpha 1.0");
}

#[test]
fn a_mirror_s_password_is_never_shown() {
    let (mut m, channel) = machine();
    channel.set_down(true);
    m.profile("tools.conda.beta = '1'");
    let token = format!("{}/t/sesame-1729", channel.url);
    for address in ["http://me:open/sesame-1729@127.0.0.1:9", "me:sesame-1729@127.0.0.1:9", &token] {
        m.set("CONDA_CHANNEL_ALIAS", address);
        for ran in [tool(&m, &["apply"]).expect(1), m.preflight(&["lock"]).expect(2)] {
            assert!(!format!("{ran:?}").contains("sesame"), "{ran:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_store_that_another_user_could_not_read_or_could_change_fails() {
    throwaway(|| {
        let (mut m, _channel) = machine();
        m.profile("tools.conda.beta = '1'");
        tool(&m, &["apply"]).expect(0);
        for script in
            ["chmod 700 v1/tools", "chmod 700 .", "chown -R nobody v1/tools", "chown nobody v1/tools/*/bin/beta"]
        {
            m.as_administrator(&format!("cd {}; {script}", store(&m).display()));
            assert!(tool(&m, &["check"]).expect(1).stdout.contains("(altered)"), "{script}");
            tool(&m, &["apply"]).expect(0);
        }
    });
}

#[test]
fn a_mirror_s_login_arrives_as_it_was_given() {
    let (mut m, channel) = machine();
    m.env.remove("CONDA_CHANNEL_ALIAS");
    let guard = http::serve(move |asked, out| {
        // "me:open/sesame" in base64, and in lower case as all the headers are.
        match asked.headers.matches("authorization: basic bwu6b3blbi9zzxnhbwu=").count() {
            1 => http::respond(out, &format!("302 Found\nlocation: {}{}", channel.url, &asked.target[4..]), ""),
            _ => http::respond(out, "401 Unauthorized", ""),
        }
    });
    m.write("~/.condarc", format!("channel_alias: {}", guard.replace("//", "//me:${TOKEN}@")));
    m.set("TOKEN", "open/sesame");
    m.profile("tools.conda.beta = '1'");
    tool(&m, &["apply"]).expect(0);
}
