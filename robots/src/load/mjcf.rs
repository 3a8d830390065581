//! Reads the sections of an MJCF document, each after those that it refers to.

use std::path::Path;

use super::{
    actuators, bodies, document::Document, equalities, geoms::GeomReader, joints, keyframes,
    names::Names, pairs, sensors, tendons, tree, xml::Element,
};
use crate::{Model, error::Result};

pub fn read(root: &Element, folder: &Path) -> Result<Model> {
    root.mark_read();
    root.get("model");
    for section in &root.children {
        match section.tag.as_str() {
            "compiler" | "option" | "default" | "asset" | "worldbody" | "contact" | "tendon"
            | "equality" | "actuator" | "sensor" | "keyframe" => {}
            // An element that would bring a plugin into play is refused itself.
            "visual" | "statistic" | "size" | "custom" | "extension" => section.ignore(),
            "deformable" => section.all("skin").for_each(Element::ignore),
            _ => return Err(section.unknown()),
        }
    }
    if let Some(flex) = root.section("deformable").find(|element| !element.is_read()) {
        return Err(flex.unknown());
    }

    let document = Document::read(root, folder)?;
    let mut geoms = GeomReader::new(&document)?;
    let bodies = tree::arrange(bodies::read(&document, &mut geoms)?, &document)?;
    geoms.meshes.ignore_unused();
    let mut model = Model {
        options: document.physics.options.clone(),
        bodies: Vec::new(),
        joints: Vec::new(),
        dofs: Vec::new(),
        geoms: Vec::new(),
        meshes: geoms.meshes.hulls,
        sites: Vec::new(),
        pairs: Vec::new(),
        tendons: Vec::new(),
        equalities: Vec::new(),
        actuators: Vec::new(),
        sensors: Vec::new(),
        keyframes: Vec::new(),
        qpos0: Vec::new(),
        qpos_spring: Vec::new(),
        files: geoms.meshes.files,
    };
    let mut names = Names::default();
    tree::add_to(&mut model, &mut names, &bodies)?;
    model.pairs = pairs::read(&document, &model, &names, &bodies)?;
    tendons::add_to(&mut model, &mut names, &document)?;
    model.equalities = equalities::read(&document, &model, &names)?;
    actuators::add_to(&mut model, &mut names, &document)?;
    sensors::add_to(&mut model, &mut names, root)?;
    model.keyframes = keyframes::read(root, &model, &mut names, &bodies)?;
    document.defaults.ignore_unused();
    root.refuse_unread()?;

    let drafts = Vec::from_iter(bodies.iter().flat_map(|body| &body.joints));
    joints::check_independent(&model, &drafts)?;
    joints::tune_springs(&mut model, &drafts);
    document.physics.flags.apply(&mut model);
    Ok(model)
}
