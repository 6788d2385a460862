//! Moves a test that needs root or a real agent onto a throwaway copy of this machine.

use std::{env, path::PathBuf, process::Command, time::Duration};

use super::{Ran, binary};

/// Where `.ci/tools` installs the real agents and other programs.
pub fn tools() -> PathBuf {
    env::var_os("PREFLIGHT_TEST_TOOLS").map_or("/var/tmp/preflight-tools".into(), PathBuf::from)
}

#[derive(PartialEq)]
pub enum Network {
    Loopback,
    /// Only for installing packages.
    Kept,
}

/// Runs the calling test again, alone, in its own mount, pid and network namespaces, where `test` may write anywhere.
pub fn throwaway(test: impl FnOnce()) {
    throwaway_with(Network::Loopback, test);
}

pub fn throwaway_with(network: Network, test: impl FnOnce()) {
    if env::var_os("PREFLIGHT_TEST_INSIDE").is_some() {
        return test();
    }
    let name = std::thread::current().name().expect("a test's thread has the test's name").to_owned();
    let (this, checkout) = (env::current_exe().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new("unshare");
    command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    command
        .envs(env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PREFLIGHT_TEST_")))
        .env("PREFLIGHT_TEST_INSIDE", "1")
        .env("PREFLIGHT_TEST_TOOLS", tools())
        .env("PREFLIGHT_TEST_BINARY", binary());
    command.args(["--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]);
    command.args((network == Network::Loopback).then_some("--net"));
    command.args(["bash", &format!("{checkout}/tests/cli/support/throwaway.sh"), checkout]);
    command.args([tools(), this.parent().unwrap().into(), binary().parent().unwrap().into()]);
    command.arg("--").arg(&this).args([&name, "--exact", "--include-ignored", "--nocapture"]);
    let ran = Ran::within(Duration::from_secs(900), &mut command).expect(0);
    assert!(ran.stdout.contains("1 passed"), "{ran:?}");
    eprint!("{}", ran.stderr);
}
