//! Indices into vectors and matrices, and their products.

use costate::{
    Vector,
    dynamic::{self, DynExpr, ScalarType},
};
use pyo3::{
    exceptions::PyIndexError,
    prelude::*,
    types::{PySlice, PyTuple},
};

use super::{Expr, operators::Operator};
use crate::{constructs::require_tracing, errors::argument_error};

impl Expr {
    /// The entries of a vector, or the rows of a matrix.
    pub fn rows(&self) -> PyResult<Vec<Self>> {
        let Some((_, inner)) = self.shape.split_first() else {
            return Err(argument_error("a scalar has no entries"));
        };
        let rows = self.scalars.chunks(inner.iter().product());
        Ok(rows.map(|row| self.with_scalars(inner, row.iter().copied())).collect())
    }

    pub fn transposed(&self) -> Self {
        let [rows, columns] = self.shape[..] else { return self.clone() };
        let entry = |k: usize| self.scalars[k % rows * columns + k / rows];
        self.with_scalars(&[columns, rows], (0..rows * columns).map(entry))
    }

    pub fn item(&self, key: &Bound<PyAny>) -> PyResult<Self> {
        self.at(&keys_of(key))
    }

    fn at(&self, keys: &[Bound<PyAny>]) -> PyResult<Self> {
        let Some((key, inner)) = keys.split_first() else { return Ok(self.clone()) };
        let rows = self.rows()?;
        if let Some(positions) = positions_of(key, rows.len())? {
            let chosen = positions.into_iter().map(|k| rows[k].at(inner));
            return Self::stack(&chosen.collect::<PyResult<Vec<_>>>()?);
        }
        let mut candidates = matches_of(key, rows.len())?.into_iter();
        let first = candidates.next().map_or(0, |(k, _)| k);
        candidates.try_fold(rows[first].at(inner)?, |others, (k, is_it)| {
            Self::select(&is_it, &rows[k].at(inner)?, &others)
        })
    }

    pub fn with_item(&self, key: &Bound<PyAny>, value: &Self) -> PyResult<Self> {
        self.with(&keys_of(key), value)
    }

    fn with(&self, keys: &[Bound<PyAny>], value: &Self) -> PyResult<Self> {
        let Some((key, inner)) = keys.split_first() else {
            return value.clone().broadcast(&self.shape);
        };
        let mut rows = self.rows()?;
        if let Some(positions) = positions_of(key, rows.len())? {
            let parts = value.clone().broadcast(&self.at(keys)?.shape)?.rows()?;
            for (k, part) in positions.into_iter().zip(parts) {
                rows[k] = rows[k].with(inner, &part)?;
            }
        } else {
            for (k, is_it) in matches_of(key, rows.len())? {
                rows[k] = Self::select(&is_it, &rows[k].with(inner, value)?, &rows[k])?;
            }
        }
        Self::stack(&rows)
    }

    pub fn inner_product(&self, other: &Self) -> PyResult<Self> {
        let (own, others) = (&self.shape, &other.shape);
        if own != others {
            return Err(argument_error(format!(
                "the shapes {own:?} and {others:?} have no product"
            )));
        }
        Operator::Mul.of(self, other)?.reduce(Operator::Add)
    }

    pub fn matrix_product(&self, other: &Self) -> PyResult<Self> {
        let each = |parts: Vec<Self>, product: &dyn Fn(&Self) -> PyResult<Self>| {
            Self::stack(&parts.iter().map(product).collect::<PyResult<Vec<_>>>()?)
        };
        match (self.shape.len(), other.shape.len()) {
            (0, _) | (_, 0) => {
                Err(argument_error("`@` takes vectors and matrices; a scalar takes `*`"))
            }
            (2, _) => each(self.rows()?, &|row| row.matrix_product(other)),
            (_, 2) => each(other.transposed().rows()?, &|column| self.inner_product(column)),
            _ => self.inner_product(other),
        }
    }

    pub fn length(&self) -> PyResult<Self> {
        let value = self.float()?;
        let length = by_float!(value.ty(), T => {
            dynamic::norm(&Vec::from_iter(value.scalars.iter().map(|entry| entry.cast::<T>()))).into()
        });
        Ok(value.with_scalars(&[], [length]))
    }

    pub fn cross_product(&self, other: &Self) -> PyResult<Self> {
        let ty = Self::common_type([&self.numeric()?, other]);
        let refusal =
            || Err(argument_error("a cross product takes vectors of two or three entries"));
        by_number!(ty, T => by_size!([2, 3], self.scalars.len(), N => {
            Ok(Vector::<T, N>::cross(self.vector()?, other.vector()?).into())
        }, else refusal()), else refusal())
    }

    /// The side of a square matrix.
    pub fn side(&self) -> PyResult<usize> {
        match self.shape[..] {
            [rows, columns] if rows == columns => Ok(rows),
            ref shape => {
                Err(argument_error(format!("{shape:?} is not the shape of a square matrix")))
            }
        }
    }

    pub fn diagonal_entries(&self) -> PyResult<Self> {
        let side = self.side()?;
        Ok(self.with_scalars(&[side], self.scalars.iter().copied().step_by(side + 1)))
    }

    /// Each index of a cell: one, a vector of them, or a tuple of both. `None` has none.
    pub fn indices(key: &Bound<PyAny>) -> PyResult<Vec<costate::Expr<i32>>> {
        let mut indices = Vec::new();
        for key in keys_of(key).iter().filter(|_| !key.is_none()) {
            if key.is_instance_of::<PySlice>() {
                return Err(argument_error(
                    "a field takes no slices; loop in a kernel, or `read` it",
                ));
            }
            let index = Self::of(key)?;
            if index.ty().is_float() {
                return Err(argument_error("an index must be an integer; convert it with `int`"));
            }
            indices.extend(index.narrowed()?);
        }
        Ok(indices)
    }

    /// Integers as `i32`. One that is too large stays out of every range, and does not wrap around.
    pub fn narrowed(&self) -> PyResult<Vec<costate::Expr<i32>>> {
        let narrow = |index: &DynExpr| match index.ty() {
            ScalarType::I64 | ScalarType::U32 => {
                index.cast::<i64>().clamp(i32::MIN, i32::MAX).cast()
            }
            _ => index.cast(),
        };
        Ok(self.scalars.iter().map(narrow).collect())
    }
}

fn keys_of<'py>(key: &Bound<'py, PyAny>) -> Vec<Bound<'py, PyAny>> {
    key.cast::<PyTuple>().map_or_else(|_| vec![key.clone()], |keys| keys.iter().collect())
}

/// Those of a slice.
fn positions_of(key: &Bound<PyAny>, len: usize) -> PyResult<Option<Vec<usize>>> {
    let Ok(slice) = key.cast::<PySlice>() else { return Ok(None) };
    let slice = slice.indices(len as isize)?;
    let position = |k: usize| (slice.start + k as isize * slice.step) as usize;
    Ok(Some((0..slice.slicelength).map(position).collect()))
}

/// The positions that an index may name, each with the condition that it does.
fn matches_of(key: &Bound<PyAny>, len: usize) -> PyResult<Vec<(usize, Expr)>> {
    let [index] = Expr::indices(key)?[..] else {
        return Err(argument_error("an axis of a vector or a matrix takes one index"));
    };
    if let Some(known) = index.constant() {
        let position = usize::try_from(if known < 0 { known + len as i32 } else { known }).ok();
        let outside = || PyIndexError::new_err(format!("index {known} is outside 0..{len}"));
        return Ok(vec![(position.filter(|&k| k < len).ok_or_else(outside)?, Expr::literal(true))]);
    }
    require_tracing()?;
    let message = format!("index {{}} is outside 0..{len}, the range of a vector");
    costate::assert(index.ge(0) & index.lt(len), &message, index);
    Ok((0..len).map(|k| (k, index.eq(k).into())).collect())
}
