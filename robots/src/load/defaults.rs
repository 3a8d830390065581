//! The classes of `<default>`.

use std::collections::HashMap;

use super::{attributes::Attributes, limits, xml::Element};
use crate::error::Result;

pub const MAIN_CLASS: &str = "main";

/// A class has one default for all of these.
pub const ACTUATOR_TAGS: [&str; 8] =
    ["general", "motor", "position", "velocity", "intvelocity", "damper", "cylinder", "muscle"];
const UNSUPPORTED_ACTUATOR_TAGS: [&str; 4] = ["pid", "orientation", "adhesion", "dcmotor"];
const OTHER_TAGS: [&str; 12] = [
    "mesh", "texture", "material", "joint", "geom", "site", "camera", "light", "flex", "pair",
    "equality", "tendon",
];

/// The elements of the main class, and then those of each class on the way down to this one.
pub type DefaultClass<'a> = Vec<Vec<&'a Element>>;

pub struct Defaults<'a>(HashMap<&'a str, DefaultClass<'a>>);

impl<'a> Defaults<'a> {
    pub fn read(root: &'a Element) -> Result<Self> {
        let mut classes = HashMap::from([(MAIN_CLASS, vec![Vec::new()])]);
        for section in root.all("default") {
            let is_main = section.get("class").is_none_or(|name| name == MAIN_CLASS);
            section.ensure(is_main, "the outermost class must be called `main`")?;
            let mut pending = vec![(section, MAIN_CLASS, classes[MAIN_CLASS].clone())];
            while let Some((element, name, mut class)) = pending.pop() {
                let mut own = class.pop().unwrap_or_default();
                for child in element.children.iter().filter(|child| child.tag != "default") {
                    if !(OTHER_TAGS.contains(&child.tag.as_str()) || is_actuator(child)) {
                        return Err(child.unknown());
                    }
                    own.push(child);
                }
                class.push(own);
                limits::DEFAULTS.check(class.iter().map(Vec::len).sum(), &element.location)?;
                for child in element.all("default") {
                    let name = Attributes::of(child).required_text("class")?;
                    let is_new = classes.insert(name, DefaultClass::new()).is_none();
                    child.ensure(is_new, format!("there are two classes called `{name}`"))?;
                    pending.push((child, name, [class.as_slice(), &[Vec::new()]].concat()));
                }
                classes.insert(name, class);
            }
        }
        Ok(Self(classes))
    }

    /// The class that an attribute of `element` names, or else the inherited one.
    pub fn name(&self, element: &'a Element, key: &str, inherited: &'a str) -> Result<&'a str> {
        let name = Attributes::of(element).text(key).unwrap_or(inherited);
        element.ensure(self.0.contains_key(name), format!("there is no class called `{name}`"))?;
        Ok(name)
    }

    pub fn class(&self, element: &'a Element, inherited: &'a str) -> Result<&DefaultClass<'a>> {
        Ok(&self.0[self.name(element, "class", inherited)?])
    }

    /// The attributes of an element, over the defaults that have this tag.
    pub fn apply(
        &self,
        element: &'a Element,
        tag: &str,
        inherited: &'a str,
    ) -> Result<Attributes<'a>> {
        let defaults = self.class(element, inherited)?.iter().flatten().copied();
        Ok(Attributes::layered(defaults.filter(|it| it.tag == tag).chain([element]), element))
    }

    /// Accepts the defaults that no element has used, since they change nothing.
    pub fn ignore_unused(&self) {
        let own = self.0.values().filter_map(|class| class.last()).flatten();
        own.filter(|element| !element.is_read()).for_each(|element| element.ignore());
    }
}

pub fn is_actuator(element: &Element) -> bool {
    ACTUATOR_TAGS.iter().chain(&UNSUPPORTED_ACTUATOR_TAGS).any(|tag| element.tag == *tag)
}
