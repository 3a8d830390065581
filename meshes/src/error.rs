//! What can go wrong with a mesh on the host.

use std::path::{Path, PathBuf};
use std::{fmt::Display, io};

pub(crate) type Result<T, E = MeshError> = std::result::Result<T, E>;

/// Why a mesh could not be made, read or written. `?` turns it into a [`costate::Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MeshError {
    /// The system could not read or write a file.
    #[error("{}: {error}", .path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },

    /// The contents of a file, or the arguments of a call, do not make sense.
    #[error("{}{}{reason}", prefix(.path.as_ref().map(|path| path.display())), prefix(.place.as_ref()))]
    Invalid {
        /// The file, if there is one.
        path: Option<PathBuf>,
        /// Where the fault is, such as `line 12` or `element 7`.
        place: Option<String>,
        /// What is wrong there.
        reason: String,
    },

    /// The mesh has no group of that name.
    #[error("the mesh has no group `{name}`; its groups are {known:?}")]
    NoSuchGroup {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
}

fn prefix(part: Option<impl Display>) -> String {
    part.map(|part| format!("{part}: ")).unwrap_or_default()
}

impl MeshError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self::Invalid { path: None, place: None, reason: reason.into() }
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self::Io { path: path.into(), error }
    }

    /// Gives the error a place, unless it has one.
    pub(crate) fn at(mut self, here: impl Display) -> Self {
        if let Self::Invalid { place, .. } = &mut self {
            place.get_or_insert_with(|| here.to_string());
        }
        self
    }

    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        if let Self::Invalid { path, .. } = &mut self {
            *path = Some(file.into());
        }
        self
    }
}

impl From<MeshError> for costate::Error {
    fn from(error: MeshError) -> Self {
        let message = error.to_string();
        match error {
            MeshError::Io { error, .. } => Self::Io { kind: error.kind(), message },
            _ => Self::InvalidArgument(message),
        }
    }
}

/// Returns a [`MeshError::Invalid`] with the formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::MeshError::new(format!($($reason)*)).into());
        }
    };
}
pub(crate) use ensure;
