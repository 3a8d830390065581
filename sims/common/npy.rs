//! NumPy's `.npy` files, whatever type of number they hold.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use costate::prelude::Real;
use ndarray::{ArrayD, Dimension, ShapeBuilder};
use ndarray_npy::npy::header::{Header, Layout};
use ndarray_npy::{ReadableElement, WritableElement};

use super::arrays::check_shape;
use super::numbers::LARGEST;

/// How many numbers are converted at a time, so that a large file is never held in a third form.
const CHUNK: usize = 1 << 16;

/// The bytes of a `.npy` file whose header has been read.
pub struct Npy<'a> {
    header: Header,
    data: &'a [u8],
}

impl<'a> Npy<'a> {
    /// Reads the header.
    pub fn new(mut bytes: &'a [u8]) -> Result<Self> {
        let header = Header::from_reader(&mut bytes).context("it is not a .npy file")?;
        Ok(Self { header, data: bytes })
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// Checks that it has a shape, in which `None` stands for any length.
    pub fn require_shape(&self, needed: &[Option<usize>]) -> Result<()> {
        check_shape("it", self.shape(), needed)
    }

    /// As [`require_shape`](Self::require_shape), with the names of the axes for the error.
    pub fn require_axes(&self, names: &str, needed: &[Option<usize>]) -> Result<()> {
        self.require_shape(needed).with_context(|| format!("its axes must be [{names}]"))
    }

    /// Checks that its type is `float32` or `float64`.
    pub fn require_floats(&self) -> Result<()> {
        let kind = &self.header.type_descriptor;
        ensure!(
            matches!(self.kind(), "f4" | "f8"),
            "its type is {kind}, not float32 or float64: save it with .astype(float)"
        );
        Ok(())
    }

    /// Its numbers in row-major order. A NaN is refused, as is a magnitude beyond that of a scene.
    pub fn finite<T: Real>(&self) -> Result<ArrayD<T>> {
        self.numbers(|value| value.abs() <= LARGEST)
    }

    /// As [`finite`](Self::finite), but a NaN stays, to mark a missing value.
    pub fn finite_or_nan<T: Real>(&self) -> Result<ArrayD<T>> {
        self.numbers(|value| value.is_nan() || value.abs() <= LARGEST)
    }

    /// Its entries as a mask, which holds booleans, or zeros and ones of any type.
    pub fn flags(&self) -> Result<ArrayD<bool>> {
        let numbers = self.numbers::<f32>(|value| value == 0.0 || value == 1.0);
        Ok(numbers.context("a mask holds only 0 and 1")?.mapv(|value| value == 1.0))
    }

    /// NumPy's code for the type, without the byte order.
    fn kind(&self) -> &str {
        self.header.type_descriptor.as_string().and_then(|kind| kind.get(1..)).unwrap_or("")
    }

    fn numbers<T: Real>(&self, is_allowed: impl Fn(f64) -> bool) -> Result<ArrayD<T>> {
        let numbers = match self.kind() {
            "f4" => self.convert::<f32, T>(f64::from),
            "f8" => self.convert::<f64, T>(f64::from),
            "i1" => self.convert::<i8, T>(f64::from),
            "i2" => self.convert::<i16, T>(f64::from),
            "i4" => self.convert::<i32, T>(f64::from),
            "i8" => self.convert::<i64, T>(|number| number as f64),
            "u1" => self.convert::<u8, T>(f64::from),
            "u2" => self.convert::<u16, T>(f64::from),
            "b1" => self.convert::<bool, T>(f64::from),
            _ => bail!("its type is {}: save it with .astype(float)", self.header.type_descriptor),
        }?;
        let shape = self.shape().set_f(self.header.layout == Layout::Fortran);
        let array = ArrayD::from_shape_vec(shape, numbers)?;
        // To find the index takes longer than to see that there is none.
        let is_bad = |value: &T| !is_allowed(value.as_f64());
        if array.fold(false, |has_bad, value| has_bad | is_bad(value))
            && let Some((index, value)) = array.indexed_iter().find(|(_, value)| is_bad(value))
        {
            bail!("it holds {:e} at {:?}", value.as_f64(), index.slice());
        }
        Ok(if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() })
    }

    fn convert<A: ReadableElement, T: Real>(&self, widen: impl Fn(A) -> f64) -> Result<Vec<T>> {
        let size = size_of::<A>();
        let bytes = self.shape().iter().fold(size, |bytes, &length| bytes.saturating_mul(length));
        ensure!(bytes <= self.data.len(), "it is cut short");
        ensure!(bytes == self.data.len(), "it holds more than the one array that its header names");
        let mut numbers = Vec::with_capacity(bytes / size);
        for chunk in self.data.chunks(CHUNK * size) {
            let kind = &self.header.type_descriptor;
            let chunk = A::read_to_end_exact_vec(chunk, kind, chunk.len() / size)?;
            numbers.extend(chunk.into_iter().map(|number| T::of(widen(number))));
        }
        Ok(numbers)
    }

    /// Begins a file of `float32`, whose numbers are to follow in row-major order.
    pub fn write_header(file: &mut dyn Write, shape: Vec<usize>) -> Result<()> {
        let type_descriptor = f32::type_descriptor();
        Ok(Header { type_descriptor, layout: Layout::Standard, shape }.write(file)?)
    }
}
