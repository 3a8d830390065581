//! Replaces each `<include>` by the contents of its file.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::{
    limits,
    xml::{self, Element},
};
use crate::error::{Error, Result};

/// Gives the paths of the files that it has included.
pub fn expand(root: &mut Element, path: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let identities = path.canonicalize().into_iter().collect();
    let mut includer = Includer { folder, paths: Vec::new(), identities, elements: 0 };
    includer.expand(root, 1)?;
    Ok(includer.paths)
}

/// Looks for a file from `folder`, and then from the folder of the file that holds `element`.
pub fn locate(file: &str, folder: &Path, element: &Element) -> PathBuf {
    let file = file.replace('\\', "/");
    let (usual, beside) = (folder.join(&file), Path::new(&*element.location.file).parent());
    let beside = beside.map(|beside| beside.join(&file));
    beside.filter(|beside| !usual.exists() && beside.exists()).unwrap_or(usual)
}

struct Includer<'a> {
    /// That of the main file.
    folder: &'a Path,
    paths: Vec<PathBuf>,
    /// The canonical paths of those files, and of the main one.
    identities: HashSet<PathBuf>,
    elements: usize,
}

impl Includer<'_> {
    fn expand(&mut self, parent: &mut Element, depth: usize) -> Result<()> {
        let mut pending = std::mem::take(&mut parent.children);
        pending.reverse();
        while let Some(mut child) = pending.pop() {
            self.elements += 1;
            limits::ELEMENTS.check(self.elements, &child.location)?;
            limits::DEPTH.check(depth + 1, &child.location)?;
            if child.tag == "include" {
                pending.extend(self.open(&child)?.children.into_iter().rev());
            } else {
                self.expand(&mut child, depth + 1)?;
                parent.children.push(child);
            }
        }
        Ok(())
    }

    fn open(&mut self, include: &Element) -> Result<Element> {
        include.mark_read();
        let file = include.get("file").ok_or_else(|| include.invalid("`file` is missing"))?;
        include.refuse_unread()?;
        let path = locate(file, self.folder, include);
        let identity = path.canonicalize().map_err(|error| Error::Io { path: path.clone(), error });
        let is_new = self.identities.insert(identity.map_err(|error| include.invalid(error))?);
        include.ensure(is_new, format!("`{file}` is included twice, or includes itself"))?;
        self.paths.push(path.clone());
        xml::parse(&xml::read_text(&path).map_err(|error| include.invalid(error))?, &path)
    }
}
