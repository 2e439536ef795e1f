use std::{collections::BTreeSet, fs, path::Path};

const FOLDERS: [&str; 8] =
    ["base", "wire", "hook", "stall", "model", "policy", "client", "testing"];

/// The words in the `use crate::` statements under `path`.
fn named(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| named(&entry.unwrap().path())).collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let paths = code.split("use crate::").skip(1).filter_map(|rest| rest.split(';').next());
    paths.flat_map(|path| path.split(|c: char| !c.is_alphanumeric())).map(str::to_owned).collect()
}

#[test]
fn each_folder_imports_only_what_the_architecture_page_allows() {
    let page = include_str!("../../docs/architecture.md");
    for (place, folder) in FOLDERS.into_iter().enumerate() {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{folder}/`"))).unwrap();
        let allowed = row.rsplit('|').nth(1).unwrap();
        let named = named(&Path::new("src").join(folder));
        for (other_place, other) in FOLDERS.into_iter().enumerate() {
            let may =
                other_place < place && (allowed.contains(other) || allowed.contains("all of"));
            assert!(may || other == folder || !named.contains(other), "{folder} imports {other}");
        }
    }
}
