//! Reads a [`Model`] from MJCF or URDF.
//!
//! A file becomes a tree of XML elements, and that of a URDF file is translated to MJCF's. The readers
//! mark each element and attribute that they understand. Whatever is unmarked at the end is refused, so
//! a feature that nobody here has heard of cannot change the physics unnoticed.

mod actuators;
mod attributes;
mod bodies;
mod defaults;
mod document;
mod equalities;
mod force_law;
mod geoms;
mod hull;
mod includes;
mod joints;
mod keyframes;
mod limits;
mod mass;
mod meshes;
mod mjcf;
mod names;
mod orientation;
mod pairs;
mod sensors;
mod settings;
mod tendons;
mod tree;
mod urdf;
mod xml;

use std::path::Path;

use crate::{Model, error::Result};

impl Model {
    /// Reads an MJCF or URDF file, with the files and meshes that it refers to.
    ///
    /// What only affects looks is ignored. Anything else that the physics lacks is refused, with its
    /// element and line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read(&xml::read_text(path.as_ref())?, path.as_ref())
    }

    /// The same from the text of such a file. Paths in it start from the working directory.
    pub fn parse(text: &str) -> Result<Self> {
        read(text, Path::new("<text>"))
    }
}

fn read(text: &str, path: &Path) -> Result<Model> {
    let mut root = xml::parse(text, path)?;
    let folder = path.parent().unwrap_or(path);
    let mut included = Vec::new();
    match root.tag.as_str() {
        "mujoco" => included = includes::expand(&mut root, path, folder)?,
        "robot" => root = urdf::translate(root, folder)?,
        _ => return Err(root.invalid("the outermost element must be <mujoco> or <robot>")),
    }
    let mut model = mjcf::read(&root, folder)?;
    model.files.extend(included);
    Ok(model)
}
