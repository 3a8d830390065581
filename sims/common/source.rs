//! The text of a scene, and errors that point into it.

use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use toml::Spanned;

const MAX_BYTES: u64 = 16 << 20;
/// How much of a long line an error shows on each side of its place.
const EXCERPT: usize = 70;

/// A scene's TOML, with the name that errors call it by.
#[derive(Clone, Debug)]
pub struct Source {
    /// A path, or the name of a bundled scene.
    pub name: String,
    /// The TOML.
    pub text: String,
}

impl Source {
    /// The bundled scene of this name, or else the file at this path.
    pub fn find(scene: &Path, bundled: &[(&str, &str)]) -> Result<Self> {
        let is_named = |(name, _): &&(&str, &str)| scene.as_os_str().eq_ignore_ascii_case(name);
        if let Some(&(name, text)) = bundled.iter().find(is_named) {
            return Ok(Self { name: name.into(), text: text.into() });
        }
        let name = scene.display().to_string();
        let mut bytes = Vec::new();
        match File::open(scene).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let names: Vec<_> = bundled.iter().map(|&(name, _)| name).collect();
                bail!("{name} is neither a file nor a bundled scene ({})", names.join(", "))
            }
            read => read.with_context(|| format!("cannot read {name}"))?,
        };
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "{name} is larger than {} MiB, the limit for a scene",
            MAX_BYTES >> 20
        );
        let text =
            String::from_utf8(bytes).with_context(|| format!("{name} must be saved as UTF-8"))?;
        Ok(Self { name, text })
    }

    /// The name without its folder and extension.
    pub fn stem(&self) -> String {
        Path::new(&self.name).file_stem().unwrap_or_default().to_string_lossy().into()
    }

    /// Reads the text into a type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text)
            .map_err(|error| self.error_at(error.span().unwrap_or(0..0).start, error.message()))
    }

    /// An error about a value that `parse` read.
    pub fn error<T>(&self, value: &Spanned<T>, message: impl Display) -> Error {
        self.error_at(value.span().start, message)
    }

    fn error_at(&self, offset: usize, message: impl Display) -> Error {
        let (before, after) = self.text.split_at_checked(offset).unwrap_or((&self.text, ""));
        let line = before.matches('\n').count() + 1;
        let left = before.rsplit('\n').next().unwrap_or("").trim_start_matches('\u{feff}');
        let right = after.lines().next().unwrap_or("");
        let column = left.chars().count();
        let excerpt: String = (left.chars().skip(column.saturating_sub(EXCERPT)))
            .chain(right.chars().take(EXCERPT))
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let indent = " ".repeat(column.min(EXCERPT));
        anyhow!("{}:{line}:{}: {message}\n    {excerpt}\n    {indent}^", self.name, column + 1)
    }
}
