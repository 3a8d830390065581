//! XML as a tree of elements that know their lines, and remember what has been read of them.

use std::{cell::Cell, fmt::Display, fs::File, io::Read, path::Path, sync::Arc};

use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};

use super::limits;
use crate::{
    error::{Error, Result},
    model::Location,
};

pub struct Element {
    pub tag: String,
    /// The tag that errors name. It differs from `tag` in an element translated from URDF.
    pub written_tag: String,
    pub location: Location,
    pub children: Vec<Element>,
    attributes: Vec<Attribute>,
    is_read: Cell<bool>,
}

struct Attribute {
    name: String,
    value: String,
    is_read: Cell<bool>,
}

impl Element {
    pub fn new(tag: &str, location: Location) -> Self {
        Self {
            tag: tag.into(),
            written_tag: tag.into(),
            location,
            children: Vec::new(),
            attributes: Vec::new(),
            is_read: Cell::new(false),
        }
    }

    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        let is_read = Cell::new(name == "xmlns" || name.contains(':'));
        self.attributes.push(Attribute { name: name.into(), value: value.into(), is_read });
        self
    }

    pub fn with_numbers(self, name: &str, numbers: &[f64]) -> Self {
        self.with(name, Vec::from_iter(numbers.iter().map(f64::to_string)).join(" "))
    }

    /// The value of an attribute, which this leaves unread.
    pub fn peek(&self, name: &str) -> Option<&str> {
        self.attribute(name).map(|attribute| attribute.value.as_str())
    }

    /// The value of an attribute, which then counts as read.
    pub fn get(&self, name: &str) -> Option<&str> {
        let attribute = self.attribute(name)?;
        attribute.is_read.set(true);
        Some(&attribute.value)
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn mark_read(&self) {
        self.is_read.set(true);
    }

    /// The children with this tag, which then count as read, though their attributes do not.
    pub fn all<'a>(&'a self, tag: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.tag == tag).inspect(|it| it.mark_read())
    }

    /// The children of all children with this tag.
    pub fn section<'a>(&'a self, tag: &'a str) -> impl Iterator<Item = &'a Element> {
        self.all(tag).flat_map(|section| &section.children)
    }

    /// This element and all inside it, in the order of the file.
    pub fn descendants(&self) -> impl Iterator<Item = &Element> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.children.iter().rev());
            Some(next)
        })
    }

    pub fn is_read(&self) -> bool {
        self.is_read.get()
    }

    /// Counts this element as read, with everything inside it.
    pub fn ignore(&self) {
        for element in self.descendants() {
            element.mark_read();
            element.attributes.iter().for_each(|attribute| attribute.is_read.set(true));
        }
    }

    pub fn refuse_unread(&self) -> Result<()> {
        for element in self.descendants() {
            if !element.is_read() {
                return Err(element.unknown());
            }
            if let Some(attribute) = element.attributes.iter().find(|it| !it.is_read.get()) {
                return Err(element.unsupported(format!("the attribute `{}`", attribute.name)));
            }
        }
        Ok(())
    }

    pub fn invalid(&self, reason: impl Display) -> Error {
        let (location, element) = (self.location.clone(), self.written_tag.clone());
        Error::Invalid { location, element, reason: reason.to_string() }
    }

    pub fn ensure(&self, holds: bool, reason: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(reason)) }
    }

    pub fn unsupported(&self, feature: impl Display) -> Error {
        let (location, element) = (self.location.clone(), self.written_tag.clone());
        Error::Unsupported { location, element, feature: feature.to_string() }
    }

    pub fn unknown(&self) -> Error {
        self.unsupported("this element in this place")
    }
}

/// Reads at most one byte more than `parse` accepts. Bytes that are not UTF-8, as in the comments of
/// old files, are replaced.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::BYTES.most as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::Io { path: path.into(), error })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The outermost element.
pub fn parse(text: &str, path: &Path) -> Result<Element> {
    let file: Arc<str> = path.display().to_string().into();
    let mut location = Location { file, line: 1 };
    limits::BYTES.check(text.len(), &location)?;
    if text.contains('\0') {
        return Err(malformed(&location, "the file is binary or UTF-16; save it as UTF-8"));
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut root) = (Vec::<Element>::new(), None);
    let (mut counted, mut elements) = (0, 0);
    loop {
        let position = reader.buffer_position() as usize;
        location.line += line_breaks(&text.as_bytes()[counted..position]);
        counted = position;
        match reader.read_event().map_err(|error| malformed(&location, error))? {
            Event::Start(_) if root.is_some() => {
                return Err(malformed(&location, "an element follows the outermost one"));
            }
            Event::Start(start) => {
                elements += 1;
                limits::ELEMENTS.check(elements, &location)?;
                limits::DEPTH.check(open.len() + 1, &location)?;
                open.push(element(&start, &location)?);
            }
            Event::End(_) => {
                let closed = open.pop();
                match open.last_mut() {
                    Some(parent) => parent.children.extend(closed),
                    None => root = closed,
                }
            }
            Event::Eof => break,
            _ => {}
        }
    }
    if let Some(unclosed) = open.last() {
        return Err(malformed(&unclosed.location, format!("<{}> is never closed", unclosed.tag)));
    }
    root.ok_or_else(|| malformed(&location, "there is no element"))
}

fn element(start: &BytesStart, location: &Location) -> Result<Element> {
    let mut element = Element::new(start.name().0, location.clone());
    for attribute in start.attributes() {
        let attribute = attribute.map_err(|error| malformed(location, error))?;
        // MuJoCo takes an `&` that starts no entity as it stands.
        let value = attribute.normalized_value(XmlVersion::Implicit1_0);
        element = element.with(attribute.key.0, value.unwrap_or(attribute.value));
        limits::ATTRIBUTES.check(element.attributes.len(), location)?;
    }
    Ok(element)
}

fn line_breaks(bytes: &[u8]) -> u32 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u32
}

fn malformed(location: &Location, reason: impl Display) -> Error {
    Error::Malformed { location: location.clone(), reason: reason.to_string() }
}
