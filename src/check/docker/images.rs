//! Images would be pulled in mid-run, where a registry's rate limit stops them.

use std::collections::HashSet;

use super::{docker, probe};
use crate::{
    Result,
    check::{CheckId, Context, Finding, Probe, settings},
    text,
};

pub fn probes(cx: &'static Context) -> Result<Vec<Probe>> {
    let Some(images) = cx.profile.stated(&settings::docker_images::IMAGES)? else { return Ok(Vec::new()) };
    let observe = move || {
        let names = "{{.Repository}}:{{.Tag}} {{.Repository}}@{{.Digest}}";
        let listing = docker(cx, &["image", "ls", "--digests", "--format", names])?.success()?;
        let present: HashSet<_> = listing.split_whitespace().map(normalize).collect();
        let missing: Vec<_> = images.iter().filter(|image| !present.contains(&normalize(image))).collect();
        let Some(first) = missing.first() else { return Ok(Finding::pass("Each is on the daemon.")) };
        let message =
            format!("A pull in mid-run could meet a rate limit: the daemon lacks {}.", text::some_of(&missing, 3));
        Ok(Finding::fail(message)
            .advice(format!("pull each ahead of the run: docker pull {}", text::shell_word(first))))
    };
    Ok(vec![probe(cx, "images", observe).explained_by_any(CheckId::DOCKER_DAEMON)])
}

/// The one spelling of a reference that `docker image ls` prints.
fn normalize(reference: &str) -> String {
    let short = reference
        .trim_start_matches("index.docker.io/")
        .trim_start_matches("docker.io/")
        .trim_start_matches("library/");
    let (name, digest) = short.split_once('@').map_or((short, None), |(name, digest)| (name, Some(digest)));
    let (repository, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    digest.map_or_else(|| format!("{repository}:{tag}"), |digest| format!("{repository}@{digest}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_an_image_is_one() {
        for (written, listed) in [
            ("docker.io/library/python", "python:latest"),
            ("localhost:5000/task", "localhost:5000/task:latest"),
            ("python:3.12@sha256:ab", "python@sha256:ab"),
        ] {
            assert_eq!(super::normalize(written), listed);
        }
    }
}
