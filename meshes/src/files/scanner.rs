//! Reads the numbers of a Gmsh file, which come in the same order as text and as binary.

use super::{EXCERPT, parse_number};
use crate::error::{MeshError, Result, ensure};

pub struct Scanner<'a> {
    bytes: &'a [u8],
    offset: usize,
    /// Present if the file is binary.
    pub binary: Option<BinaryLayout>,
}

#[derive(Clone, Copy)]
pub struct BinaryLayout {
    pub is_big_endian: bool,
    /// Whether a `size_t` has eight bytes rather than four.
    pub has_long_sizes: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, binary: None }
    }

    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.offset..]
    }

    /// Where the scanner is, for an error.
    pub fn place(&self) -> String {
        let breaks = self.bytes[..self.offset].iter().filter(|&&byte| byte == b'\n');
        match self.binary {
            Some(_) => format!("byte {}", self.offset),
            None => format!("line {}", breaks.count() + 1),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest().trim_ascii_start().is_empty()
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let rest = self.rest().trim_ascii_start();
        ensure!(!rest.is_empty(), "the file is cut short");
        let len = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
        self.offset = self.bytes.len() - rest.len() + len;
        Ok(str::from_utf8(&rest[..len]).unwrap_or("\u{fffd}"))
    }

    /// The rest of the line. Binary data may follow its end.
    pub fn line(&mut self) -> String {
        let line = self.rest().split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        self.offset += line.len();
        String::from_utf8_lossy(line).trim().into()
    }

    /// Moves to the next occurrence of `word`.
    pub fn skip_to(&mut self, word: &str) -> Result<()> {
        let found = self.rest().windows(word.len()).position(|bytes| bytes == word.as_bytes());
        self.offset +=
            found.ok_or_else(|| MeshError::new(format!("there is no `{word:.EXCERPT$}`")))?;
        Ok(())
    }

    /// The next bytes, with the least significant first.
    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let next = self.rest().first_chunk::<N>().copied();
        let mut next = next.ok_or_else(|| MeshError::new("the file is cut short"))?;
        self.offset += N;
        if self.binary.is_some_and(|binary| binary.is_big_endian) {
            next.reverse();
        }
        Ok(next)
    }

    /// A whole number that is text in a binary file too.
    pub fn written_integer(&mut self) -> Result<i64> {
        let word = self.word()?;
        let complaint = |_| format!("expected a whole number, found `{word:.EXCERPT$}`");
        word.parse().map_err(complaint).map_err(MeshError::new)
    }

    /// What the format calls an `int`.
    pub fn int(&mut self) -> Result<i64> {
        match self.binary {
            Some(_) => Ok(i32::from_le_bytes(self.bytes()?).into()),
            None => self.written_integer(),
        }
    }

    /// What the format calls a `size_t`.
    pub fn size(&mut self) -> Result<i64> {
        match self.binary {
            Some(BinaryLayout { has_long_sizes: true, .. }) => {
                Ok(i64::from_le_bytes(self.bytes()?))
            }
            _ => self.int(),
        }
    }

    pub fn double(&mut self) -> Result<f64> {
        match self.binary {
            Some(_) => Ok(f64::from_le_bytes(self.bytes()?)),
            None => parse_number(self.word()?),
        }
    }

    /// Reads `count` values. Memory grows with those that are there, whatever the file claims.
    pub fn list<V>(&mut self, count: i64, read: impl Fn(&mut Self) -> Result<V>) -> Result<Vec<V>> {
        (0..count).map(|_| read(self)).collect()
    }
}
