//! Names the places where kernels can run, and opens their back ends.

use std::{fmt, str::FromStr};

use crate::{
    codegen::{Backend, Interpreter},
    error::{Error, Result},
};

/// Where a [`Runtime`](crate::Runtime) keeps its fields and runs its kernels.
///
/// It parses from `best`, `cpu`, `cpu:THREADS` and `interpreter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Cpu { threads: Option<usize>, vector_bits: Option<u32> },
    Interpreter,
}

impl Device {
    /// The fastest device of this machine.
    pub fn best() -> Self {
        Self::cpu()
    }

    /// All cores of the processor, with its widest vectors.
    pub fn cpu() -> Self {
        Self::cpu_with(None, None)
    }

    /// The processor, with this many threads, and vectors of at most 128, 256 or 512 bits.
    pub fn cpu_with(threads: Option<usize>, vector_bits: Option<u32>) -> Self {
        Self(Kind::Cpu { threads, vector_bits })
    }

    /// The reference interpreter: slow, with nothing to compile, and what the others are tested
    /// against.
    pub fn interpreter() -> Self {
        Self(Kind::Interpreter)
    }

    pub(super) fn open(self) -> Result<Box<dyn Backend>> {
        let opened: Result<Box<dyn Backend>, String> = match self.0 {
            Kind::Interpreter => Ok(Box::new(Interpreter::default())),
            #[cfg(feature = "cpu")]
            Kind::Cpu { threads, vector_bits } => {
                crate::codegen::Cpu::new(threads, vector_bits).map(|cpu| Box::new(cpu) as _)
            }
            #[cfg(not(feature = "cpu"))]
            Kind::Cpu { .. } => Err("costate was built without the feature `cpu`".into()),
        };
        opened.map_err(|reason| Error::DeviceUnavailable { device: self.to_string(), reason })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Cpu { threads: Some(threads), .. } => write!(f, "cpu:{threads}"),
            Kind::Cpu { .. } => f.write_str("cpu"),
            Kind::Interpreter => f.write_str("interpreter"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let (name, number) = lower.split_once(':').map_or((&*lower, None), |(a, b)| (a, Some(b)));
        match (name, number.map(str::parse).transpose()) {
            ("best", Ok(None)) => Ok(Self::best()),
            ("cpu", Ok(threads)) => Ok(Self::cpu_with(threads, None)),
            ("interpreter", Ok(None)) => Ok(Self::interpreter()),
            _ => Err(Error::DeviceUnavailable {
                device: text.into(),
                reason: "the devices are `best`, `cpu`, `cpu:THREADS` and `interpreter`".into(),
            }),
        }
    }
}
