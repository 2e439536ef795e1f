//! Who may use whom, read from every path in `src/`, imported or inline.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    ItemMod, ItemUse, UseTree, Visibility,
    visit::{self, Visit},
};

/// A module's path from the crate's root.
type Module = Vec<String>;

#[derive(Default)]
struct File {
    /// What each imported name stands for, as written.
    imports: BTreeMap<String, Vec<String>>,
    /// Every path that the file's own code uses, as written.
    uses: Vec<Vec<String>>,
}

impl File {
    fn import(&mut self, tree: &UseTree, mut path: Vec<String>, is_export: bool) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_export);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(tree, path.clone(), is_export));
            }
            UseTree::Name(name) if name.ident != "self" => path.push(name.ident.to_string()),
            UseTree::Rename(rename) => path.push(rename.ident.to_string()),
            UseTree::Name(_) | UseTree::Glob(_) => {}
        }
        if !is_export {
            self.uses.push(path.clone());
        }
        self.imports.insert(path.last().unwrap().clone(), path);
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
    }

    /// Inline modules are tests, or generated.
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.uses.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn read(path: &Path, files: &mut BTreeMap<Module, File>) {
    // A program is a crate of its own, which the compiler holds to the public API.
    if path.ends_with("bin") {
        return;
    } else if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| read(&entry.unwrap().path(), files));
    }
    let (source, mut file) = (fs::read_to_string(path).unwrap(), File::default());
    file.visit_file(&syn::parse_file(&source).unwrap());
    // The parser does not look inside macros.
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        for rest in line.split("crate::").skip(1) {
            let path = rest.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':').next();
            let path = ["crate"].into_iter().chain(path.unwrap().split("::")).map(str::to_owned);
            file.uses.extend(
                (!line.contains("use crate::") && !line.contains("(in crate::"))
                    .then(|| path.collect()),
            );
        }
    }
    let steps = path.with_extension("");
    let steps = steps.iter().skip(1).map(|step| step.to_str().unwrap().to_owned());
    files.insert(steps.filter(|step| step != "mod" && step != "lib").collect(), file);
}

/// The file that defines what `path` names, following imports. A foreign path stays in `module`.
fn resolve(files: &BTreeMap<Module, File>, mut module: Module, path: &[String]) -> Module {
    let Some((step, rest)) = path.split_first() else { return module };
    let child = [&module[..], std::slice::from_ref(step)].concat();
    match (step.as_str(), files[&module].imports.get(step)) {
        ("crate", _) => module.clear(),
        ("super", _) => drop(module.pop()),
        ("self", _) => {}
        _ if files.contains_key(&child) => module = child,
        (_, Some(import)) if matches!(&*import[0], "crate" | "super" | "self") => {
            let defined = resolve(files, module, import);
            return if defined.last() == Some(step) {
                resolve(files, defined, rest)
            } else {
                defined
            };
        }
        _ => return module,
    }
    resolve(files, module, rest)
}

fn graph() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    read(Path::new("src"), &mut files);
    let used = |module: &Module, file: &File| {
        // A lone name is a variable, unless it was imported.
        let paths =
            file.uses.iter().filter(|path| path.len() > 1 || file.imports.contains_key(&path[0]));
        let used = paths.map(|path| resolve(&files, module.clone(), path));
        used.filter(|used| used != module && !used.is_empty()).collect()
    };
    files.iter().map(|(module, file)| (module.clone(), used(module, file))).collect()
}

#[test]
fn each_folder_uses_only_what_the_architecture_page_allows() {
    let page = include_str!("../../docs/architecture.md");
    for (module, used) in graph().iter().filter(|(module, _)| !module.is_empty()) {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}/`", module[0])));
        let allowed = row.unwrap().rsplit('|').nth(1).unwrap();
        for other in used.iter().filter(|other| other[0] != module[0]) {
            assert!(allowed.contains(&format!("`{}`", other[0])), "{module:?} uses {other:?}");
        }
    }
}

#[test]
fn no_files_use_each_other_in_a_circle_but_the_test_encoders() {
    let mut graph = graph();
    // The list of the encoders names each of them, and each uses what that list defines.
    let encoders = ["testing", "encode"].map(str::to_owned);
    graph.get_mut(&encoders[..]).unwrap().retain(|used| !used.starts_with(&encoders));
    assert_no_circle(graph);
}

#[test]
fn no_parts_of_wire_use_each_other_in_a_circle() {
    let part =
        |module: &Module| (module.len() > 1 && module[0] == "wire").then(|| module[..2].to_vec());
    let mut parts = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (module, used) in graph() {
        if let Some(own) = part(&module) {
            let others: Vec<_> =
                used.iter().filter_map(part).filter(|other| *other != own).collect();
            parts.entry(own).or_default().extend(others);
        }
    }
    // A reply only stores the name of its dialect.
    let [reply, dialect] =
        ["reply", "dialect"].map(|part| vec!["wire".to_owned(), part.to_owned()]);
    parts.get_mut(&reply).unwrap().remove(&dialect);
    assert_no_circle(parts);
}

fn assert_no_circle(mut graph: BTreeMap<Module, BTreeSet<Module>>) {
    loop {
        let left = graph.clone();
        graph.retain(|module, used| {
            used.iter().any(|used| left.contains_key(used))
                && left.values().any(|by| by.contains(module))
        });
        if graph.len() == left.len() {
            break;
        }
    }
    assert!(
        graph.is_empty(),
        "in a circle: {:?}",
        graph.keys().map(|m| m.join("/")).collect::<Vec<_>>()
    );
}
