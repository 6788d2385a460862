//! Inside the worker: schedule the checks, plan, apply, and check again.

mod apply;
mod change_set;
mod gc;
mod generations;
mod init;
mod inspection;
mod install;
mod lockout;
mod lost_tools;
mod managed;
mod pin;
mod plan;
mod pool;
mod prerequisites;
mod profile_warnings;
mod proof;
mod rehearse;
mod secrets;
mod services;
mod survey;
mod tools;
mod user_copy;
mod validate;
mod withheld;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

pub use apply::{Apply, FAILED};
pub use gc::{Gc, GcOutcome};
pub use generations::{GenerationList, Generations, Rollback};
pub use init::{Init, SaveProfile};
pub use inspection::Inspection;
pub use pin::Pin;
pub use plan::{Inspect, Plan};
pub use rehearse::Rehearse;
pub use secrets::remember_secrets;

use crate::{
    Error, Result,
    agent::Launch,
    catalogue::Grade,
    change::{
        Secrets,
        journal::{Journal, Latest, Owned},
    },
    check::{Check, CheckId, Context, Finding, ProbeResult, Status, settings},
    fleet::{Changes, ProfileName, Supplied, WorkerRequest, WorkerResponse},
    host::{Env, apt::dpkg, watch},
    profile::{Applied, Content, ImportedCommit, LOCK_FILE, Level, Pins, Profile, Resolved, Selected},
    store::Toolset,
    text::{Period, Secret},
};

/// A request whose profile and secrets have been loaded. Each task on a host starts by opening one.
pub struct Engine {
    pub request: WorkerRequest,
    /// The profile as it is hashed and recorded.
    pub resolved: Resolved,
    /// The profile as the checks see it: templates filled in, and the launcher's real flags.
    pub profile: &'static Profile,
    pub env: Env,
    pub state: PathBuf,
    pins: Option<&'static Pins>,
    source_changed: bool,
    secrets: BTreeMap<String, Secret>,
}

impl Engine {
    pub fn open(mut request: WorkerRequest) -> Result<Self> {
        let env = Env::current();
        let state = env.state_dir();
        let (Selected { resolved, source_changed }, secrets) = match request.supplied.take() {
            Some(Supplied { resolved, secrets }) => {
                let resolved = resolved.with_vars(&request.selection.vars)?;
                resolved.profile.remember_undeclared_secrets();
                (Selected { resolved, source_changed: false }, secrets)
            }
            None => {
                let selected = request.selection.resolve(&state)?;
                let secrets = selected.resolved.read_secrets(&env)?;
                (selected, secrets)
            }
        };
        let mut profile = resolved.on_this_host();
        for (path, file) in profile.files.iter_mut().filter(|(_, file)| file.template.is_some()) {
            let rendered = file.bytes(&profile.vars).map_err(|error| error.at(path.display()))?;
            file.content = rendered.map(|bytes| Content::from(bytes.into_owned()));
        }
        if let Some((agent, flags)) = request.flags.clone() {
            profile.run.flags.insert(agent, flags);
            if let Some(agents) = &mut profile.run.agents {
                agents.insert(agent);
            }
        }
        request.options.disposable |= profile.disposable == Some(true);
        if let Some(Period(timeout)) = profile.stated(&settings::fs_latency::HUNG)? {
            watch::set_timeout(timeout);
        }
        let pins = resolved.pins.clone().map(|pins| &*Box::leak(Box::new(pins)));
        Ok(Self { request, resolved, profile: Box::leak(Box::new(profile)), pins, env, state, source_changed, secrets })
    }

    /// The same request, for a machine that has neither the profile's files nor the secrets' sources.
    pub fn self_contained(&self) -> WorkerRequest {
        let supplied = Supplied { resolved: self.resolved.clone(), secrets: self.secrets.clone() };
        WorkerRequest { supplied: Some(supplied), ..self.request.clone() }
    }

    /// Opens the journal, which is to omit this profile's secrets and those of the last one, which this one may have
    /// dropped.
    fn journal(&self) -> Journal {
        let mut secrets = Secrets::default();
        secrets::add_declared(&mut secrets, self.profile, &self.secrets, &self.env);
        if let Ok(Some(last)) = Applied::under(&self.state).as_recorded()
            && last.hash != self.resolved.hash
        {
            secrets::add_readable(&mut secrets, &last, &self.env);
        }
        Journal::under(&self.state).with_secrets(secrets)
    }

    /// Notes on what the last apply of this profile declared, and stays though it is no longer declared.
    fn left_in_place(&self) -> Vec<String> {
        match Applied::under(&self.state).as_recorded() {
            Ok(Some(last)) if last.origin == self.resolved.origin => self.profile.left_in_place(&last.profile),
            _ => Vec::new(),
        }
    }

    /// `--locked` refuses a lock that is missing or stale.
    fn validate_lock(&self) -> Result<()> {
        if self.request.options.locked
            && let Some(import) = self.resolved.commits.iter().find(|import| import.unpinned_at.is_some())
        {
            return Err(ImportedCommit::refusal().at(format!("cannot import {}", import.url)));
        }
        if !self.request.options.locked {
            return Ok(());
        }
        let Some(stale) = self.stale_lock()? else { return Ok(()) };
        Err(Error::new(format!("--locked was given, and {LOCK_FILE} {stale}"))
            .hint("run `preflight lock`, with the same -p and -H"))
    }

    /// Says how the lock falls short of the profile, if it does.
    fn stale_lock(&self) -> Result<Option<String>> {
        Ok(match (&self.resolved.withheld, self.pins) {
            (Some(withheld), _) => withheld.stale_lock.clone(),
            _ if !self.profile.has_anything_to_pin() => None,
            (None, Some(pins)) => pins.staleness(self.profile, &dpkg::platform(&self.env)?.name),
            (None, None) => Some(format!("does not pin the profile {}", self.resolved.name)),
        })
    }

    /// Works out the user, the workspace and the environment with which the run would be started.
    pub fn launch(&self) -> Result<Launch> {
        let mut launch =
            Launch::working_in(self.request.dir.as_deref(), self.profile, &self.env, self.secrets.clone())?;
        if let Some(mut toolset) = Toolset::of(self.profile, self.pins, &self.env, &launch.user.name)? {
            toolset.pushed = self.request.pushed.clone().filter(|closure| closure.fits(&toolset.tools));
            launch.toolset = Some(Arc::new(toolset));
        }
        launch.use_tools(match &launch.toolset {
            Some(toolset) => toolset.environment(),
            None => launch.tools_in_force()?,
        })?;
        for change in &self.request.env {
            change.apply_to(&mut launch.env);
        }
        Ok(Launch { programs: self.request.programs.clone(), ..launch })
    }

    /// A fresh view of the host, which remembers nothing of earlier ones.
    pub fn context(&self, launch: Launch) -> &'static Context {
        let options = self.request.options.clone();
        Context::new(self.profile, self.pins, launch, options, self.env.clone(), self.state.clone())
    }

    /// Whether `--only`, `--skip` and `[checks]` let a check run.
    pub fn selects(&self, id: CheckId) -> bool {
        let WorkerRequest { only, skip, .. } = &self.request;
        (only.is_empty() || self.is_requested(id))
            && !skip.iter().any(|name| id.is_in(name))
            && self.profile.level(id) != Some(Level::Off)
    }

    /// Whether `--only` asks for a check.
    fn is_requested(&self, id: CheckId) -> bool {
        self.request.only.iter().any(|name| id.is_in(name))
    }

    /// Runs the selected checks, and has the real agents prove the verdict.
    pub fn inspect(&self) -> Result<Inspection> {
        // The journal only says what a profile has dropped, so the checks can do without it.
        let Latest { generation, notes } =
            Journal::under(&self.state).latest(u32::MAX).unwrap_or_else(|error| Latest {
                notes: vec![format!("What the profile no longer declares was not looked for: {error}.")],
                ..Latest::default()
            });
        let cx = self.context(self.launch()?);
        self.prefetch_proofs(cx);
        let mut inspection = self.inspect_with(cx, &generation.owned, |_| true)?;
        inspection.notes = notes;
        self.prove(&mut inspection)?;
        Ok(inspection)
    }

    /// Runs the selected checks that `is_wanted`, and looks among `owned` for what the profile no longer declares.
    fn inspect_with(
        &self,
        cx: &'static Context,
        owned: &[Owned],
        is_wanted: impl Fn(CheckId) -> bool,
    ) -> Result<Inspection> {
        self.validate_lock()?;
        let mut inspection = self.run_checks(cx, Check::all().filter(|check| is_wanted(check.id)));
        self.leave_to_root(&mut inspection);
        let ours = owned.iter().filter(|owned| owned.profile == self.resolved.origin && self.selects(owned.check));
        let others = [managed::no_longer_declared(&mut inspection, ours), self.lost_files(inspection.cx)];
        inspection.results.extend(others.into_iter().flatten().map(ProbeResult::from));
        inspection.results.extend(self.profile_warnings().into_iter().map(ProbeResult::from));
        inspection.results.extend(self.install_off_path(cx).map(ProbeResult::from));
        validate::fixes(&mut inspection);
        lockout::refuse_bad_files(&mut inspection, || self.journal());
        Ok(inspection)
    }

    /// Runs those of `checks` that are selected, and marks the fixes that `apply` is to make.
    fn run_checks(&self, cx: &'static Context, checks: impl Iterator<Item = &'static Check>) -> Inspection {
        let mut inspection = Inspection::run(cx, checks.filter(|check| self.selects(check.id)));

        for ProbeResult { finding, .. } in &mut inspection.results {
            self.mark_due(finding);
        }
        inspection.skip_dependents();
        inspection
    }

    fn mark_due(&self, finding: &mut Finding) {
        let disposable = self.request.options.disposable;
        let wanted = match finding.status {
            Status::Fail => true,
            Status::Warn => disposable || self.is_requested(finding.id),
            _ => false,
        };
        if let Some(fix) = &mut finding.fix {
            fix.due = wanted && (fix.grade == Grade::Safe || (fix.grade == Grade::Disposable && disposable));
        }
    }

    /// Reports the declared files whose content was kept in a blob that is now damaged, and whose source is gone too.
    fn lost_files(&self, cx: &Context) -> Vec<Finding> {
        if !self.selects(CheckId::FILE) {
            return Vec::new();
        }
        let lost = self.profile.files.iter().filter(|(_, file)| file.source.is_some());
        let finding = Finding::unknown("The saved copy of its declared content is missing or damaged.")
            .advice("apply the profile again, and name it with -p");
        lost.map(|(path, _)| finding.clone().of(CheckId::FILE, cx.show(&cx.launch.user.expand(path)))).collect()
    }

    pub fn answer<D: Default>(&self, inspection: &Inspection, detail: D) -> WorkerResponse<D> {
        let mut findings: Vec<_> =
            inspection.results.iter().map(|result| result.finding.clone().masked_from_probe()).collect();
        if !self.request.options.is_trial {
            findings.iter_mut().for_each(|finding| finding.excuse = None);
        }
        Finding::sort(&mut findings);
        let changes = Changes { notes: inspection.notes.clone(), ..Changes::default() };
        WorkerResponse { findings, changes, ..self.blank_answer(inspection.cx, detail) }
    }

    /// An answer that names the profile and the user, and has no findings yet.
    pub fn blank_answer<D: Default>(&self, cx: &Context, detail: D) -> WorkerResponse<D> {
        let Resolved { name, hash, .. } = &self.resolved;
        let profile = ProfileName { name: name.clone(), hash: hash.clone(), source_changed: self.source_changed };
        let user = Some(cx.launch.user.name.clone());
        WorkerResponse { user, profile: Some(profile), ..WorkerResponse::new(detail) }
    }
}
