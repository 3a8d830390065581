//! The text of a scene, the files that it names, and errors that point into it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::Scene;
use super::numbers::Count;

const MAX_BYTES: u64 = 16 << 20;
const MAX_FILE_BYTES: u64 = 2 << 30;
/// What the name of a file in the binary starts with.
const BUNDLED: &str = "bundled:";
/// How much of a long line an error shows on each side of its place.
const EXCERPT: usize = 70;

/// A scene's TOML, with the name that errors call it by.
#[derive(Clone)]
pub struct Source {
    /// A path, or the name of a bundled scene.
    pub name: String,
    /// The TOML.
    pub text: String,
    /// Where the paths in it start.
    pub(super) folder: PathBuf,
    bundled_files: &'static [(&'static str, &'static [u8])],
    /// The checksum of each file that has been read.
    pub(super) checksums: RefCell<BTreeSet<u32>>,
    /// The canonical paths of those files.
    files: RefCell<BTreeSet<PathBuf>>,
}

impl Source {
    /// A scene of `S`, whose paths start in `folder`.
    pub fn new<S: Scene>(name: &str, text: &str, folder: &Path) -> Self {
        let (name, text, folder) = (name.into(), text.into(), folder.into());
        let (checksums, files) = Default::default();
        Self { name, text, folder, bundled_files: S::FILES, checksums, files }
    }

    /// The bundled scene of this name, or else the file at this path.
    pub fn find<S: Scene>(scene: &Path) -> Result<Self> {
        let is_named = |(name, _): &&(&str, &str)| scene.as_os_str().eq_ignore_ascii_case(name);
        if let Some(&(name, text)) = S::BUNDLED.iter().find(is_named) {
            return Ok(Self::new::<S>(name, text, Path::new("")));
        }
        let name = scene.display().to_string();
        let bytes = match read_up_to(scene, MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let names: Vec<_> = S::BUNDLED.iter().map(|&(name, _)| name).collect();
                bail!("{name} is neither a file nor a bundled scene ({})", names.join(", "))
            }
            read => read.with_context(|| format!("cannot read {name}"))?,
        };
        let text =
            String::from_utf8(bytes).with_context(|| format!("{name} must be saved as UTF-8"))?;
        Ok(Self::new::<S>(&name, &text, scene.parent().unwrap_or(Path::new(""))))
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

    /// The bytes of a file that the scene names: by a path from the scene's own folder, or as
    /// `"bundled:NAME"` for one of [`Scene::FILES`].
    pub fn read(&self, file: &Spanned<String>) -> Result<Vec<u8>> {
        let bytes = if let Some(wanted) = file.as_ref().strip_prefix(BUNDLED) {
            let names: Vec<_> = self.bundled_files.iter().map(|&(name, _)| name).collect();
            let found = self.bundled_files.iter().find(|&&(name, _)| name == wanted);
            let missing = || self.error(file, format!("the bundled files are {names:?}"));
            found.ok_or_else(missing)?.1.to_vec()
        } else {
            let path = self.folder.join(file.as_ref());
            let cannot =
                |error| self.error(file, format!("cannot read {}: {error}", path.display()));
            self.files.borrow_mut().extend(path.canonicalize());
            read_up_to(&path, MAX_FILE_BYTES).map_err(cannot)?
        };
        self.checksums.borrow_mut().insert(crc32fast::hash(&bytes));
        Ok(bytes)
    }

    /// The path of a file that the scene names, unless it is bundled.
    pub fn path(&self, file: &Spanned<String>) -> Option<PathBuf> {
        (!file.as_ref().starts_with(BUNDLED)).then(|| self.folder.join(file.as_ref()))
    }

    /// Whether the scene has read the file at this path, by whatever name.
    pub(super) fn has_read(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.files.borrow().contains(&path))
    }

    /// What `decode` makes of a file that the scene names. Its error is given the file's name, and
    /// the place in the scene.
    pub fn decode<T>(
        &self,
        file: &Spanned<String>,
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let cannot = |error| self.error(file, format!("cannot use {}: {error:#}", file.as_ref()));
        decode(&self.read(file)?).map_err(cannot)
    }

    /// The whole numbers of a list that must have `N`.
    pub fn counts<const N: usize, const MIN: usize, const MAX: usize>(
        &self,
        list: &Spanned<Vec<Count<MIN, MAX>>>,
    ) -> Result<[usize; N]> {
        let wrong =
            |_| self.error(list, format!("expected {N} numbers, found {}", list.as_ref().len()));
        Ok(<[_; N]>::try_from(&list.as_ref()[..])
            .map_err(wrong)?
            .map(|count: Count<MIN, MAX>| count.0))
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

fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A pipe does not tell its length.
    if file.metadata()?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
    {
        return Err(io::Error::other(format!("it is larger than {} MiB, the limit", limit >> 20)));
    }
    Ok(bytes)
}
