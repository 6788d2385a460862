use std::process::ExitCode;

fn main() -> color_eyre::Result<ExitCode> {
    // Foreseen errors are one plain message. Only a panic, which is a bug, gets the full report.
    color_eyre::config::HookBuilder::default()
        .panic_section("This is a bug in preflight. Please report it, with this output.")
        .install()?;
    preflight::host::process::restore_child_signal();
    Ok(preflight::cli::main())
}
