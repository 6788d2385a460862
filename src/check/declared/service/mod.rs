//! `[services]`. Each has two findings: `NAME`, that it is enabled, and `NAME running`.

mod inputs;
mod managed;

use std::path::Path;

pub use managed::{Managed, Remedy};

use crate::{
    Result,
    change::{Fix, Stage},
    check::{Cache, CheckId, Context, Excuse, Finding, Probe, apt, settings},
    host::{
        Rights,
        systemd::{Enablement, Systemd, UnitFile},
    },
    profile::Service,
    text::shell_word,
};

/// The subject of the finding that only a running systemd can answer.
pub fn running_subject(name: &str) -> String {
    format!("{name} running")
}

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for (name, service) in &cx.profile.services {
        let enabled = Probe::new(name, move || enabled(cx, name, service));
        let running = Probe::new(running_subject(name), move || running(cx, name, service));
        probes.extend([enabled, running].map(|probe| after_its_needs(cx, name, service, probe)));
    }
    Ok(probes)
}

/// Holds a fix back while a package, one of its commands or one of its declared files is not as it should be.
fn after_its_needs(cx: &Context, name: &str, service: &Service, mut probe: Probe) -> Probe {
    for command in &service.after {
        probe = probe.after(CheckId::COMMAND, command);
    }
    let unit = Path::new("/etc/systemd/system").join(UnitFile::full_name(name));
    let mut inputs: Vec<_> = service.restart_on.iter().map(|path| cx.launch.user.expand(path)).collect();
    inputs.extend([unit.with_added_extension("d"), unit]);
    for file in cx.profile.files.keys().map(|path| cx.launch.user.expand(path)) {
        if inputs.iter().any(|input| file.starts_with(input) || input.starts_with(&file)) {
            probe = probe.after(CheckId::FILE, cx.show(&file));
        }
    }
    probe.after_any(CheckId::PACKAGE)
}

/// `None` if systemd is not installed.
fn unit_file(cx: &Context, name: &'static str) -> Result<Option<&'static (Systemd, UnitFile)>> {
    static FILES: Cache<Result<Option<(Systemd, UnitFile)>>, &str> = Cache::new();
    let read = || Systemd::find().map(|systemd| Ok((systemd.clone(), systemd.unit_file(name)?))).transpose();
    cx.try_cached(&FILES, name, read).map(Option::as_ref)
}

fn fix(service: &Service, summary: String, perform: impl Fn() -> Result<()> + Send + Sync + 'static) -> Fix {
    let stage = if service.after.is_empty() { Stage::Services } else { Stage::Commands };
    apt::as_root(Fix::perform(summary, stage, Rights::Caller, perform))
}

fn enabled(cx: &'static Context, name: &'static str, service: &Service) -> Result<Finding> {
    let Some((systemd, UnitFile { name: unit, enablement })) = unit_file(cx, name)? else {
        return Ok(Finding::fail("systemd is not installed.").advice("add systemd to packages.apt"));
    };
    Ok(match enablement {
        Enablement::Enabled => Finding::pass(format!("{unit} is enabled.")),
        Enablement::Static => Finding::pass(format!("{unit} has nothing to enable, since other units start it.")),
        Enablement::Disabled => Finding::fail(format!("{unit} is not enabled, so it will not start at boot."))
            .fix(fix(service, format!("enable {unit}"), || systemd.enable(unit))),
        Enablement::Masked => Finding::fail(format!("{unit} is masked, so nothing can start it."))
            .advice(format!("if that is no longer meant, run `systemctl unmask {}`", shell_word(unit))),
        Enablement::Missing => Finding::fail(format!("There is no unit {unit}."))
            .advice("correct its name, or declare the package or the file that brings it")
            .may_await_command(),
    })
}

fn running(cx: &'static Context, name: &'static str, service: &'static Service) -> Result<Finding> {
    let usable = |(_, file): &&(_, UnitFile)| !matches!(file.enablement, Enablement::Masked | Enablement::Missing);
    let Some((systemd, file)) = unit_file(cx, name)?.filter(usable) else {
        return Ok(Finding::skip("It cannot be judged until there is a unit to start."));
    };
    if !systemd.is_running {
        let message = "It was not observed, since systemd is not running here.";
        return Ok(match cx.profile.setting(&settings::service::IMAGE)? {
            true => Finding::skip(message),
            false => Finding::unknown(message)
                .advice("if this builds an image, set checks.service.image = true")
                .excusable(Excuse::Systemd),
        });
    }
    let unit = &file.name;
    let managed =
        Managed { systemd: systemd.clone(), name: unit.clone(), service, profile: cx.profile, launch: cx.launch };
    let (finding, remedy) = managed.judge()?;
    let Some(remedy) = remedy else { return Ok(finding) };
    let summary = match &remedy {
        Remedy::Reload => format!("reload systemd for {unit}"),
        Remedy::Start => format!("start {unit}"),
        Remedy::Wait => format!("wait for {unit}"),
        Remedy::Restart(path) => format!("restart {unit} for {}", cx.show(path)),
        Remedy::RestartAndWatch => format!("restart {unit}, and see that it stays up"),
    };
    Ok(finding.fix(fix(service, summary, move || managed.perform(&remedy))))
}
