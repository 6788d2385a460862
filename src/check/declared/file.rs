//! `[files]`.

use std::{
    cell::LazyCell,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{download, folder, lines, owner, private, secret};
use crate::{
    Result,
    change::{Desired, Edit, Fix, Node},
    check::{Cache, Context, Finding, Probe, Status},
    host::{
        Rights,
        fs::{self, Owner},
        validator::{Aliases, Config, Validator, Versions, sudos_distrust},
    },
    profile::{Copied, Declaration, File, Mode},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    // The engine reports an entry that still has a `source`, whose saved content is lost.
    let has_probe = |file: &File| file.source.is_none() && matches!(file.copied, None | Some(Copied::Top));
    let files = cx.profile.files.iter().filter(|(_, file)| has_probe(file));
    let probe = |(declared, file): (&'static PathBuf, &'static File)| {
        owner::probe(cx, &cx.launch.user.expand(declared), |owner| probe_of_body(cx, declared, file, owner))
    };
    Ok(files.map(probe).collect())
}

fn probe_of_body(cx: &'static Context, declared: &'static Path, file: &'static File, owner: Option<Owner>) -> Probe {
    let path = cx.launch.user.expand(declared);
    let mode = file.mode.map(|mode| mode.0).or(default_mode(&path));
    match file {
        File { copied: Some(_), .. } => folder::probe(cx, declared),
        File { secret: Some(source), .. } => secret::file_probe(cx, declared, source, owner),
        File { lines: Some(wanted), .. } => lines::probe(cx, declared, wanted, mode, owner),
        File { link: Some(target), .. } => {
            let target = if target.starts_with("~") { cx.launch.user.expand(target) } else { target.clone() };
            probe(cx, declared, Edit { rights: rights_of_link(cx, &path), owner, ..Edit::link(&path, &target) })
        }
        File { content: Some(content), private: true, .. } if mode.is_none() => {
            private::probe(cx, declared, content, owner)
        }
        File { content: Some(content), .. } => {
            let want = Desired::File { content: content.bytes.clone(), mode };
            probe(cx, declared, Edit { owner, ..Edit::declared(path, want, &cx.launch.actor) })
        }
        _ => download::probe(cx, declared, file, mode, owner),
    }
}

/// `visudo -c` fails for a sudoers file with any other mode.
pub fn default_mode(path: &Path) -> Option<u32> {
    (Validator::of(path) == Some(Validator::Sudo)).then_some(0o440)
}

/// Returns the rights for replacing a symlink, which depend on its directory, and not on where it leads.
pub fn rights_of_link(cx: &Context, path: &Path) -> Rights {
    let beside = fs::staging_path(path, Path::new(""));
    cx.launch.actor.rights_at(&beside)
}

pub fn awaiting_user() -> Finding {
    Finding::skip("Its user does not exist yet.")
}

/// The probe of a declared file, symlink or directory. `declared` is its path as the profile writes it.
pub fn probe(cx: &'static Context, declared: &Path, edit: Edit) -> Probe {
    let wanted = edit.clone();
    let observe = move || {
        if cx.awaits_user(&edit.path) || matches!(&edit.want, Desired::Link(target) if cx.awaits_user(target)) {
            return Ok(awaiting_user());
        }
        cx.launch.actor.with(edit.rights).act(|| observe(cx, edit))
    };
    Probe::new(cx.show(&wanted.path), observe).declares(Declaration::Path(declared.into()), [&wanted])
}

fn observe(cx: &Context, edit: Edit) -> Result<Finding> {
    let found = if edit.is_link() { Node::read_no_follow(&edit.path)? } else { Node::read(&edit.path)? };
    let path = cx.show(&edit.path);
    let (message, summary) = match (edit.want.is_met_by(&found), &found, &edit.want) {
        (Err(in_the_way), ..) => {
            return Ok(Finding::of_error(Status::Fail, in_the_way).advice("move it out of the way"));
        }
        // Most paths have no `owner`, and need not be resolved for one.
        (Ok(true), ..) if edit.owner.is_none() => return as_declared(cx, &edit),
        (Ok(true), ..) => match owner::mismatch(&edit.place(), edit.owner)? {
            Some(message) => (message, format!("change the owner of {path}")),
            None => return as_declared(cx, &edit),
        },
        (_, Node::Absent, _) => ("It does not exist.".into(), format!("create {path}")),
        (_, Node::Link { target }, Desired::Link(wanted)) => {
            (format!("It leads to {}.", target.display()), format!("point {path} at {}", wanted.display()))
        }
        (_, Node::File { content: found, .. }, Desired::File { content, .. }) if found != content => {
            ("Its content is not as declared.".into(), format!("rewrite {path}"))
        }
        (_, found, want) => {
            let [found, wanted] = [found.mode(), want.mode()].map(|mode| Mode(mode.unwrap_or_default()));
            (format!("Its mode is {found}."), format!("set the mode of {path} to {wanted}"))
        }
    };
    Ok(Finding::fail(message).fix(Fix::safe(summary, [edit])))
}

/// The finding of a path that needs no change. A symlink that leads nowhere is a warning, since its target may come later.
fn as_declared(cx: &Context, edit: &Edit) -> Result<Finding> {
    let pass = Finding::pass("It is as declared.");
    let Desired::Link(target) = &edit.want else { return unless_rejected(cx, &edit.path, pass) };
    let problem = match fs::exists(&edit.path) {
        Ok(true) => return unless_rejected(cx, &edit.path, pass),
        Ok(false) => format!("nothing is at {}", cx.show(&fs::dir_of(&edit.path).join(target))),
        Err(error) => format!("it cannot be followed: {error}"),
    };
    Ok(Finding::warn(format!("It is as declared, but {problem}."))
        .advice("correct `link`, or declare what it leads to"))
}

/// For a file that is as declared, returns `pass`, unless it is one of sudo's or sshd's, and that program ignores or
/// rejects it. It may have been written before the program was installed.
pub fn unless_rejected(cx: &Context, path: &Path, pass: Finding) -> Result<Finding> {
    static OBJECTIONS: Cache<Result<Option<String>>, Validator> = Cache::new();
    let is_watched = Validator::are_watched(&cx.own_env);
    let aliases = LazyCell::new(|| Aliases::of(path));
    let is_read_by = |validator| is_watched && config_of(cx, validator).is_ok_and(|config| config.reads(&aliases));
    let Some(validator) = Validator::of(path).or_else(|| Validator::ALL.into_iter().find(|it| is_read_by(*it))) else {
        return Ok(pass);
    };
    let (name, command) = (validator.name(), validator.command());
    if validator.program(&cx.own_env).is_none() {
        return Ok(pass.append(&format!("It was not tried with `{command}`, since {name} is not installed.")));
    }
    // Only root may read all of their files.
    if !nix::unistd::geteuid().is_root() {
        return Ok(pass.append(&format!("It was not tried with `{command}`, which needs root.")));
    }
    if !is_read_by(validator)
        && let Some(reason) = validator.reason_to_ignore(path)?
    {
        return Ok(Finding::warn(format!("{name} does not read it, since {reason}."))
            .advice(format!("declare it under a name that {} includes", validator.main_file().display())));
    }
    let objection =
        cx.try_cached(&OBJECTIONS, validator, || validator.objection(config_of(cx, validator)?, &cx.own_env))?;
    let Some(words) = objection else {
        return if validator == Validator::Sudo { unless_distrusted(path, pass) } else { Ok(pass) };
    };
    let is_named = [":", " line"].iter().any(|after| words.contains(&format!("{}{after}", path.display())));
    let message = format!("It is as declared, and `{command}` fails:\n{}", text::excerpt(words.as_bytes(), 12));
    Ok(Finding::fail_if(is_named, message).advice(format!("correct what `{command}` names")))
}

fn config_of(cx: &Context, validator: Validator) -> Result<&'static Config> {
    static CONFIGS: Cache<Result<Config>, Validator> = Cache::new();
    cx.try_cached(&CONFIGS, validator, || Config::read(validator, &Versions::new()))
}

/// For a sound sudoers file, returns `pass`, unless its owner or its mode is amiss. sudo asks only that nobody but root
/// may write it, and `visudo -c` asks for root:root and 0440.
fn unless_distrusted(path: &Path, pass: Finding) -> Result<Finding> {
    let advice = format!("give {} `owner = \"root\"` and `mode = \"0440\"`", fs::canonical(path).display());
    if let Some(reason) = sudos_distrust(path)? {
        return Ok(Finding::fail(format!("sudo ignores it, since {reason}.")).advice(advice));
    }
    let message = match fs::metadata(path)?.filter(|found| found.is_file()) {
        Some(found) if found.mode() & 0o777 != 0o440 => format!("its mode is {}", Mode(found.mode() & 0o7777)),
        Some(found) if found.gid() != 0 => "its group is not root's".into(),
        _ => return Ok(pass),
    };
    Ok(Finding::warn(format!("sudo reads it, but `visudo -c` fails, since {message}.")).advice(advice))
}
