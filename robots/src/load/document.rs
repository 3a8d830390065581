//! An MJCF document, with the settings that the readers of all its parts need.

use std::{collections::HashSet, path::Path};

use super::{
    defaults::Defaults,
    settings::{Compiler, Physics},
    xml::Element,
};
use crate::error::Result;

pub struct Document<'a> {
    pub root: &'a Element,
    /// That of the main file.
    pub folder: &'a Path,
    pub compiler: Compiler<'a>,
    pub physics: Physics,
    pub defaults: Defaults<'a>,
}

impl<'a> Document<'a> {
    pub fn read(root: &'a Element, folder: &'a Path) -> Result<Self> {
        let (compiler, physics) = (Compiler::read(root)?, Physics::read(root)?);
        Ok(Self { root, folder, compiler, physics, defaults: Defaults::read(root)? })
    }

    /// The names that any element gives in one of these attributes, or for an object of these types.
    pub fn references(&self, attributes: &[&str], types: &[&str]) -> HashSet<&'a str> {
        let mut names = HashSet::new();
        for element in self.root.descendants() {
            names.extend(attributes.iter().filter_map(|attribute| element.peek(attribute)));
            for (kind, name) in [("objtype", "objname"), ("reftype", "refname")] {
                if element.peek(kind).is_some_and(|kind| types.contains(&kind)) {
                    names.extend(element.peek(name));
                }
            }
        }
        names.remove("");
        names
    }
}
