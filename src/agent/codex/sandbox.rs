//! codex's sandbox: which mode it runs in, and what that forbids.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::config::{BYPASS, Codex};
use crate::{
    agent::{
        Fails, Origin, Problem, Requirement, Sandbox, Sourced,
        tree::strings,
        workspace::{self, WorkTree},
    },
    catalogue::CheckId,
    change::Fix,
    host::fs,
    profile::Work,
    text,
};

pub const FULL_ACCESS: &str = "danger-full-access";
const WORKSPACE: &str = "workspace-write";
const READ_ONLY: &str = "read-only";
pub const MODES: &[&str] = &[READ_ONLY, WORKSPACE, FULL_ACCESS];

const PROTECTED: [&str; 3] = [".git", ".agents", ".codex"];
const ROOTS: &[&str] = &["sandbox_workspace_write", "writable_roots"];
/// The newer way to choose, which overrides `sandbox_mode` and takes no `writable_roots`.
const NAMED: &[&str] = &["default_permissions"];

impl Codex {
    /// One of [`MODES`], or the name of a set of permissions of the user's own.
    pub(super) fn mode(&self) -> Sourced<String> {
        let named = self.settings.string(NAMED).map(|named| {
            named.map(|name| if name == ":workspace" { WORKSPACE.into() } else { name.trim_start_matches(':').into() })
        });
        let is_known = self.entry.level.is_some() || self.flags.has(&["--trust"]);
        self.flags
            .implied(BYPASS, FULL_ACCESS.into())
            .or_else(|| self.flags.sourced(&["-s", "--sandbox"]))
            .or_else(|| self.flags.implied(&["--full-auto", "--approve-for-me"], WORKSPACE.into()))
            .or(named)
            .or_else(|| self.settings.string(&["sandbox_mode"]))
            .unwrap_or_else(|| self.install.by_default(if is_known { WORKSPACE } else { READ_ONLY }.into()))
    }

    pub(super) fn find_sandbox(&self) -> Option<Sandbox> {
        let mode = self.mode();
        if mode.value == FULL_ACCESS {
            return None;
        }
        // bwrap took over from Landlock in 0.115, and that is when `.git` is known to be protected.
        let has_bwrap = self.install.is_at_least(0, 115);
        let needs = match has_bwrap && !self.settings.is_true(&["features", "use_legacy_landlock"]) {
            true => Requirement::Namespaces { bundled: self.bundled_bwrap(), mounts_proc: false },
            false => Requirement::Landlock,
        };
        let open_git = if has_bwrap { self.open_git() } else { None };
        let link = if has_bwrap { self.protected_link() } else { None };
        let forbids = match mode.value.as_str() {
            READ_ONLY => {
                let message =
                    format!("No edit will be made, and codex will exit 0: its sandbox is read-only ({}).", mode.origin);
                let fix = match &link {
                    Some(link) => Fix::advice(format!("{}, and choose {WORKSPACE}", self.replace_link(link))),
                    None => Fix::all([self.change_mode(&mode, WORKSPACE)].into_iter().chain(open_git)),
                };
                Some(Problem::new(Fails::IfWork(Work::Edit), message, fix))
            }
            WORKSPACE if let Some(link) = link => {
                let message = format!(
                    "Commands will fail: {} is a symbolic link, which {WORKSPACE} ({}) cannot protect.",
                    self.launch.user.shorten(&link),
                    mode.origin
                );
                let fails = match mode.origin {
                    // Above the directory that it may write in, the link is only in the way of git.
                    _ if fs::dir_of(&link) != self.dir => Fails::IfWork(Work::Commit),
                    Origin::Default(_) => Fails::UnlessFlagged,
                    _ => Fails::IfUsed,
                };
                Some(
                    Problem::new(fails, message, Fix::advice(self.replace_link(&link))).stops(CheckId::REHEARSE_COMMIT),
                )
            }
            WORKSPACE => open_git.map(|fix| {
                let message =
                    format!("`git add` and `git commit` will fail: {WORKSPACE} ({}) protects .git.", mode.origin);
                Problem::new(Fails::IfWork(Work::Commit), message, fix)
            }),
            _ => None,
        };
        let turn_off = self.change_mode(&mode, FULL_ACCESS);
        Some(Sandbox { mode: mode.value, origin: mode.origin, needs: vec![needs], optional: false, turn_off, forbids })
    }

    /// A link in the place of something that the sandbox keeps read-only. No writable root makes up for it.
    fn protected_link(&self) -> Option<PathBuf> {
        let git = workspace::repository_around(&self.dir).map(|top| top.join(".git"));
        PROTECTED.iter().map(|name| self.dir.join(name)).chain(git).find(|path| fs::read_link(path).is_some())
    }

    fn replace_link(&self, link: &Path) -> String {
        let (shown, target) = (self.launch.user.shorten(link), fs::canonical(link));
        match link.ends_with(".git") {
            true => format!("replace {shown} with a file that holds `gitdir: {}`", target.display()),
            false => format!("replace {shown} with a copy of {}", target.display()),
        }
    }

    fn change_mode(&self, from: &Sourced<String>, to: &str) -> Fix {
        match &from.origin {
            Origin::Flag(flag) => Fix::advice(format!("pass --sandbox {to} in place of the launcher's {flag}")),
            _ if !self.permits(to) => Fix::advice(format!("have {to:?} allowed in {}", self.requirements.label)),
            _ if self.settings.get(NAMED).is_some() => Fix::advice(format!("pass --sandbox {to}")),
            _ => Fix::all([self.settings.set(&["sandbox_mode"], to).disposable()].into_iter().chain(self.own_trust())),
        }
    }

    fn permits(&self, mode: &str) -> bool {
        let allowed = &self.requirements.tree["allowed_sandbox_modes"];
        allowed.is_null() || strings(allowed).any(|allowed| allowed == mode)
    }

    /// The fix that lets git write, unless it can already. A writable root above `.git` is not enough, and a linked
    /// worktree needs both its own git directory and the common one.
    fn open_git(&self) -> Option<Fix> {
        let WorkTree { own, common, .. } = WorkTree::around(&self.dir)?;
        let is_named = self.settings.get(NAMED).is_some() && self.flags.value(&["-s", "--sandbox"]).is_none();
        let listed = if is_named { None } else { self.settings.get(ROOTS) };
        let listed = listed.into_iter().flat_map(|roots| strings(roots.value));
        let roots = listed.chain(self.flags.values(&["--add-dir"]));
        let roots: Vec<_> =
            roots.map(|root| fs::canonical(&self.dir.join(self.launch.user.expand(Path::new(root))))).collect();
        let closed = [&common, &own].into_iter().filter(|git| !roots.contains(git));
        let closed = closed.filter_map(|git| git.to_str()).dedup().collect_vec();
        match closed.is_empty() {
            true => None,
            false if is_named => Some(Fix::advice(format!("let default_permissions write to {}", text::list(closed)))),
            false => Some(self.settings.extend(self.settings.place(ROOTS), ROOTS, &closed).disposable()),
        }
    }

    /// Its own bwrap lies beside the native program, which npm keeps in a package of its own.
    fn bundled_bwrap(&self) -> Option<PathBuf> {
        let top = fs::canonical(self.install.program.as_ref()?).parent()?.parent()?.to_owned();
        let arch = std::env::consts::ARCH;
        let native =
            format!("codex-linux-{}/vendor/{arch}-unknown-linux-musl", if arch == "x86_64" { "x64" } else { "arm64" });
        let homes = [top.join("node_modules/@openai").join(&native), top.with_file_name(native), top];
        homes.into_iter().map(|home| home.join("codex-resources/bwrap")).find(|bwrap| fs::is_visible(bwrap))
    }

    /// A mode that the administrator forbids.
    pub(super) fn forbidden_mode(&self) -> Option<Problem> {
        let mode = self.mode();
        let is_chosen = MODES.contains(&mode.value.as_str()) && !matches!(mode.origin, Origin::Default(_));
        if !is_chosen || self.permits(&mode.value) {
            return None;
        }
        let list = &self.requirements.label;
        let message = format!("codex will not run with {} ({}): {list} forbids it.", mode.value, mode.origin);
        let fails = if self.flags.has(BYPASS) { Fails::Always } else { Fails::Never };
        let fix = Fix::advice(format!("use one of allowed_sandbox_modes in {list}"));
        Some(Problem::new(fails, message, fix).stops(CheckId::REHEARSE_START))
    }
}
