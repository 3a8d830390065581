//! Finds the number of an element from its name.

use std::collections::HashMap;

use super::{attributes::Attributes, xml::Element};
use crate::error::Result;

#[derive(Default)]
pub struct Names(HashMap<(&'static str, String), usize>);

impl Names {
    /// Notes the name of an element, if it has one. `kind` is a word such as `joint`.
    pub fn add(&mut self, kind: &'static str, element: &Element, number: usize) -> Result<()> {
        let Some(name) = Attributes::of(element).text("name") else { return Ok(()) };
        let is_new = self.0.insert((kind, name.into()), number).is_none();
        element.ensure(is_new, format!("another {kind} is called `{name}` too"))
    }

    pub fn add_world(&mut self) {
        self.0.insert(("body", "world".into()), 0);
    }

    /// The element of this kind that an attribute names, if the attribute is there.
    pub fn optional(
        &self,
        kind: &'static str,
        given: &Attributes,
        attribute: &str,
    ) -> Result<Option<usize>> {
        let number = |name: &str| {
            let unknown = || given.element.invalid(format!("there is no {kind} called `{name}`"));
            self.0.get(&(kind, name.into())).copied().ok_or_else(unknown)
        };
        given.text(attribute).map(number).transpose()
    }

    pub fn required(&self, kind: &'static str, given: &Attributes, key: &str) -> Result<usize> {
        given.require(key, self.optional(kind, given, key)?)
    }
}
