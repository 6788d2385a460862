//! What is known of an agent stays in that agent's folder.

use std::{fs, path::Path};

const MAX_FILES: usize = 25;

#[test]
fn few_files_outside_the_agents_folders_name_an_agent() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = |pattern| glob::glob(&format!("{}/{pattern}", src.display())).unwrap().map(Result::unwrap);
    let homes: Vec<_> = paths("agent/*").filter(|path| path.is_dir()).collect();
    let names: Vec<_> = homes.iter().map(|home| home.file_name().unwrap().to_str().unwrap()).collect();
    // The words of prose, of snake_case and of CamelCase. An agent's name may be part of an ordinary word.
    let word = regex::Regex::new("[A-Z]?[a-z0-9]+|[A-Z0-9]+").unwrap();
    let naming: Vec<_> = paths("**/*.rs")
        .filter(|path| !homes.iter().any(|home| path.starts_with(home)))
        .filter(|path| {
            let text = fs::read_to_string(path).unwrap();
            word.find_iter(&text).any(|word| names.iter().any(|name| word.as_str().eq_ignore_ascii_case(name)))
        })
        .collect();
    assert!(naming.contains(&src.join("agent/mod.rs")), "the search misses the list of agents itself");
    assert!(naming.len() <= MAX_FILES, "move what these know to an agent's spec.rs: {naming:#?}");
}
