//! The report of a bug. A foreseen error is one plain message; only a panic gets this.

use std::io::Write;

use color_eyre::config::{HookBuilder, Theme};

use crate::text;

const REQUEST: &str =
    concat!("This is a bug in preflight ", env!("CARGO_PKG_VERSION"), ". Please report it, with this output.");

/// Has each panic print color-eyre's report, with secrets masked. `RUST_BACKTRACE=1` adds the names of the functions.
pub fn install_hook() {
    let (hook, _) = HookBuilder::default().theme(Theme::new()).panic_section(REQUEST).into_hooks();
    std::panic::set_hook(Box::new(move |panic| {
        let _ = writeln!(std::io::stderr(), "{}", text::safe(&hook.panic_report(panic).to_string()));
    }));
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    /// The hook is the whole process's, so this test runs itself again to panic.
    #[test]
    fn a_report_names_functions_and_masks_secrets() {
        if let Ok(key) = env::var("LEAKED") {
            super::install_hook();
            crate::text::secret::remember(&key);
            panic!("the key is {key}");
        }
        let name = "cli::panic::tests::a_report_names_functions_and_masks_secrets";
        let mut test = Command::new(env::current_exe().unwrap());
        test.args([name, "--exact"]).env_clear().envs([("LEAKED", "hunter2hunter2"), ("RUST_BACKTRACE", "1")]);
        let report = String::from_utf8(test.output().unwrap().stderr).unwrap();
        assert!(report.contains("the key is [redacted]") && report.contains(name), "{report}");
    }
}
