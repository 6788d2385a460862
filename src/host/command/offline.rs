//! Keeps the package runners that a check starts, directly or through a wrapper, away from their registries.

use std::cell::Cell;

/// Each of these keeps one family of tools to its cache.
const VARIABLES: [(&str, &str); 10] = [
    ("npm_config_offline", "true"),
    // npm 10 asks for its own newest version even when it is offline.
    ("npm_config_update_notifier", "false"),
    ("pnpm_config_offline", "true"),
    ("YARN_ENABLE_NETWORK", "0"),
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("UV_OFFLINE", "1"),
    ("PIP_NO_INDEX", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("GOPROXY", "off"),
    ("CARGO_NET_OFFLINE", "true"),
];

thread_local! {
    static IS_OFFLINE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`. If `offline`, every command that it starts on this thread is told to stay off the network.
pub fn scope<T>(offline: bool, work: impl FnOnce() -> T) -> T {
    let before = IS_OFFLINE.replace(offline);
    let result = work();
    IS_OFFLINE.set(before);
    result
}

/// What a command that starts now must be given.
pub(super) fn variables() -> &'static [(&'static str, &'static str)] {
    if IS_OFFLINE.get() { &VARIABLES } else { &[] }
}
