//! Scalar types and their constants.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a value. Vectors and matrices exist only in the builder API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[doc(hidden)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Type {
    Bool,
    I32,
    U32,
    I64,
    F32,
    F64,
    /// These two are units of compact storage, which are only loaded, stored and cast.
    #[serde(skip)]
    U8,
    #[serde(skip)]
    U16,
}

#[doc(hidden)]
impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I32 | Self::U32 | Self::I64)
    }

    /// Bytes in memory. A `bool` takes a word, the least that every GPU can address.
    pub fn size(self) -> usize {
        match self {
            Self::I64 | Self::F64 => 8,
            Self::U16 => 2,
            Self::U8 => 1,
            _ => 4,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A typed scalar, held as its zero-extended bits so that it can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    pub ty: Type,
    pub bits: u64,
}

impl Constant {
    #[inline]
    pub fn bool(value: bool) -> Self {
        Self { ty: Type::Bool, bits: value.into() }
    }

    /// Converts as Rust's `as` does: integers wrap, floats round.
    #[inline]
    pub fn from_i64(ty: Type, value: i64) -> Self {
        let bits = match ty {
            Type::Bool => (value != 0).into(),
            Type::I32 | Type::U32 => (value as u32).into(),
            Type::U8 => (value as u8).into(),
            Type::U16 => (value as u16).into(),
            Type::I64 => value as u64,
            Type::F32 => (value as f32).to_bits().into(),
            Type::F64 => (value as f64).to_bits(),
        };
        Self { ty, bits }
    }

    /// Converts as Rust's `as` does: integers saturate, and NaN becomes zero.
    #[inline]
    pub fn from_f64(ty: Type, value: f64) -> Self {
        let bits = match ty {
            Type::Bool => (value != 0.0).into(),
            Type::I32 => (value as i32 as u32).into(),
            Type::U32 => (value as u32).into(),
            Type::U8 => (value as u8).into(),
            Type::U16 => (value as u16).into(),
            Type::I64 => value as i64 as u64,
            Type::F32 => (value as f32).to_bits().into(),
            Type::F64 => value.to_bits(),
        };
        Self { ty, bits }
    }

    /// Whether its bits are those of a value of its type.
    pub fn is_valid(self) -> bool {
        let width = if self.ty == Type::Bool { 1 } else { 8 * self.ty.size() as u32 };
        self.bits.checked_shr(width).is_none_or(|rest| rest == 0)
    }

    #[inline]
    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    #[inline]
    pub fn to_i64(self) -> i64 {
        match self.ty {
            Type::I32 => (self.bits as i32).into(),
            Type::F32 | Type::F64 => self.to_f64() as i64,
            _ => self.bits as i64,
        }
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        match self.ty {
            Type::F32 => f32::from_bits(self.bits as u32).into(),
            Type::F64 => f64::from_bits(self.bits),
            _ => self.to_i64() as f64,
        }
    }

    /// Reads a value from the start of `bytes`.
    pub fn read(ty: Type, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..ty.size()].copy_from_slice(&bytes[..ty.size()]);
        Self { ty, bits: u64::from_le_bytes(word) }
    }

    /// Writes the value to the start of `bytes`.
    pub fn write(self, bytes: &mut [u8]) {
        let size = self.ty.size();
        bytes[..size].copy_from_slice(&self.bits.to_le_bytes()[..size]);
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Type::Bool => write!(f, "{}", self.is_true()),
            Type::F32 => write!(f, "{:?}", self.to_f64() as f32),
            Type::F64 => write!(f, "{:?}", self.to_f64()),
            _ => write!(f, "{}", self.to_i64()),
        }
    }
}
