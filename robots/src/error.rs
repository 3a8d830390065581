//! What can go wrong with a robot.

use std::{io, path::PathBuf};

use crate::model::Location;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be read or simulated. `?` converts it to and from [`costate::Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what the variant and its fields mean")]
pub enum Error {
    #[error("cannot read {}: {error}", .path.display())]
    Io { path: PathBuf, error: io::Error },

    #[error("{location}: malformed XML: {reason}")]
    Malformed { location: Location, reason: String },

    #[error("{location}: <{element}>: {reason}")]
    Invalid { location: Location, element: String, reason: String },

    #[error("{location}: <{element}>: not supported: {feature}")]
    Unsupported { location: Location, element: String, feature: String },

    #[error("{location}: the model is past the limit of {limit} {unit}")]
    TooLarge { location: Location, limit: usize, unit: &'static str },

    #[error(transparent)]
    Runtime(#[from] costate::Error),
}

impl From<Error> for costate::Error {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Runtime(error) => error,
            Error::Io { error, .. } => Self::Io { kind: error.kind(), message },
            _ => Self::InvalidArgument(message),
        }
    }
}
