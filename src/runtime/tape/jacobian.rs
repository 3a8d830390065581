//! Whole Jacobians, from a seed for each row or for each column.
//!
//! The members of a batch that do not affect each other can share those seeds. One more sweep, in an
//! irregular direction, shows whether they are that independent.

use ndarray::{Array1, Array2, Array3, ArrayD, Axis, Zip, s};

use super::Tape;
use crate::{
    codegen::host,
    dsl::{AnyElement, Field, Real},
    error::{Error, Result},
    ir::Source,
    runtime::Seed,
};

const MAX_ENTRIES: usize = 1 << 28;
/// The scalars in the seeds and the results that are held at once, unless one seed has more.
const MAX_HELD_SCALARS: usize = 1 << 23;

impl Tape {
    /// The derivatives of the scalars of `output`, a row each, by those of `parameter`, a column
    /// each. It takes a seed for each row or for each column, whichever are fewer, and has at most
    /// 2²⁸ entries.
    #[track_caller]
    pub fn jacobian<T: Real>(
        &self,
        output: Field<impl AnyElement<Scalar = T>>,
        parameter: Field<impl AnyElement<Scalar = T>>,
    ) -> Result<Array2<T>> {
        let blocks = Blocks::new(self, output, parameter, false)?.compute()?;
        Ok(blocks.index_axis_move(Axis(0), 0))
    }

    /// A Jacobian for each member of a batch. The first axis of both fields counts the members, and so
    /// does that of the result. All members share their seeds, so it takes as many as the Jacobian of
    /// one does. If the output of one member depends on the parameter of another, it is refused.
    #[track_caller]
    pub fn batch_jacobian<T: Real>(
        &self,
        output: Field<impl AnyElement<Scalar = T>>,
        parameter: Field<impl AnyElement<Scalar = T>>,
    ) -> Result<Array3<T>> {
        let blocks = Blocks::new(self, output, parameter, true)?;
        let all = blocks.compute()?;
        blocks.refuse_coupling(&all).map(|()| all)
    }
}

/// The diagonal blocks of a Jacobian. Seeds go into one of its two fields, and results come from the other.
struct Blocks<'a, O, P> {
    tape: &'a Tape,
    output: Field<O>,
    parameter: Field<P>,
    members: usize,
    rows: usize,
    columns: usize,
    /// The seeds are weights for the output. Otherwise they are directions of the parameter.
    by_rows: bool,
    seed_shape: Vec<usize>,
}

impl<'a, T: Real, O: AnyElement<Scalar = T>, P: AnyElement<Scalar = T>> Blocks<'a, O, P> {
    #[track_caller]
    fn new(tape: &'a Tape, output: Field<O>, parameter: Field<P>, is_batch: bool) -> Result<Self> {
        let (state, at) = (tape.state.hold()?, Source::caller());
        let session = state.runtime.session()?;
        let fields = [session.locate(&output, at)?, session.locate(&parameter, at)?];
        let members = match fields.each_ref().map(|field| field.layout.axes().first()) {
            _ if !is_batch => 1,
            [Some(first), Some(second)] if first.len == second.len => first.len,
            _ => {
                let reason = format!(
                    "it and `{}` need first axes of one length, which count the members of the batch",
                    session.name(&fields[1])
                );
                return Err(session.invalid(&fields[0], reason));
            }
        };
        let shapes = fields.map(|field| field.shape());
        let [rows, columns] = shapes.each_ref().map(|shape| {
            shape[usize::from(is_batch)..].iter().copied().fold(1, usize::saturating_mul)
        });
        if members.saturating_mul(rows).saturating_mul(columns) > MAX_ENTRIES {
            let each = if is_batch { format!(" for each of {members} members") } else { "".into() };
            return Err(Error::InvalidArgument(format!(
                "a Jacobian of {rows} by {columns}{each} has more than {MAX_ENTRIES} entries; use `jvp` or `vjp`"
            )));
        }
        let by_rows = rows <= columns;
        let seed_shape = shapes[usize::from(!by_rows)].clone();
        Ok(Self { tape, output, parameter, members, rows, columns, by_rows, seed_shape })
    }

    #[track_caller]
    fn compute(&self) -> Result<Array3<T>> {
        let &Self { members, rows, columns, .. } = self;
        let entries = host::zeros(members * rows * columns)?;
        let mut blocks =
            Array3::from_shape_vec((members, rows, columns), entries).expect("they are counted");
        if blocks.is_empty() {
            return Ok(blocks);
        }
        let (count, axis) = (rows.min(columns), Axis(if self.by_rows { 1 } else { 2 }));
        let most = (MAX_HELD_SCALARS / (members * (rows + columns))).max(1);
        let at_once = count.div_ceil(count.div_ceil(most));
        for first in (0..count).step_by(at_once) {
            let units = (first..count.min(first + at_once)).map(|k| {
                let mut unit = Array2::zeros((members, count));
                unit.column_mut(k).fill(T::one());
                unit
            });
            for (k, line) in (first..).zip(self.products(units)?) {
                blocks.index_axis_mut(axis, k).assign(&line);
            }
        }
        Ok(blocks)
    }

    /// The product of the whole Jacobian, or of its transpose, with each vector. All have a row for each
    /// member.
    #[track_caller]
    fn products(&self, vectors: impl Iterator<Item = Array2<T>>) -> Result<Vec<Array2<T>>> {
        let &Self { tape, output, parameter, members, .. } = self;
        let arrays = vectors.map(|vector| {
            vector.into_shape_with_order(self.seed_shape.clone()).expect("it has the scalars")
        });
        let results: Result<Vec<ArrayD<T>>> = match self.by_rows {
            true => {
                let seeds = Vec::from_iter(arrays.map(|array| Seed::new(output, &array)));
                tape.vjp_many(&seeds)?.iter().map(|result| result.read(parameter)).collect()
            }
            false => {
                let seeds = Vec::from_iter(arrays.map(|array| Seed::new(parameter, &array)));
                tape.jvp_many(&seeds, &[&output])?
                    .iter()
                    .map(|result| result.read(output))
                    .collect()
            }
        };
        let shape = (members, self.rows.max(self.columns));
        let by_member =
            |array: ArrayD<T>| array.into_shape_with_order(shape).expect("it has the scalars");
        Ok(results?.into_iter().map(by_member).collect())
    }

    /// The member whose block predicts an irregular product worst is the suspect. Rounding may be the cause,
    /// so the test is exact: a seed for all the others must leave that member at zero.
    #[track_caller]
    fn refuse_coupling(&self, blocks: &Array3<T>) -> Result<()> {
        if self.members < 2 || blocks.is_empty() {
            return Ok(());
        }
        let count = self.rows.min(self.columns);
        let irregular = |(member, k): (usize, usize)| {
            let number = (member * count + k) as f64;
            T::of(0.5 + (number * number * 0.618_033_988_749_895).fract())
        };
        let mut probe = Array2::from_shape_fn((self.members, count), irregular);
        let found = self.products([probe.clone()].into_iter())?.remove(0);
        let mismatch = |member: usize| {
            let block = blocks.slice(s![member, .., ..]);
            let (block, mut worst) =
                (if self.by_rows { block.reversed_axes() } else { block }, 0f64);
            Zip::from(block.rows()).and(found.row(member)).for_each(|line, &found| {
                let (mut rest, mut size) = (found.as_f64(), found.as_f64().abs());
                for (&entry, &factor) in line.iter().zip(probe.row(member)) {
                    let term = entry.as_f64() * factor.as_f64();
                    (rest, size) = (rest - term, size + term.abs());
                }
                worst = worst.max(rest.abs() / size);
            });
            worst
        };
        let mismatches = Array1::from_shape_fn(self.members, mismatch);
        let suspect = (0..self.members).max_by(|&a, &b| mismatches[a].total_cmp(&mismatches[b]));
        let suspect = suspect.expect("there are members");
        probe.row_mut(suspect).fill(T::zero());
        let others = self.products([probe].into_iter())?.remove(0);
        if others.row(suspect).iter().all(|slope| slope.is_zero()) {
            return Ok(());
        }
        let (state, at) = (self.tape.state.hold()?, Source::caller());
        let session = state.runtime.session()?;
        let reason = format!(
            "its members depend on other members of `{}`, as member {suspect} shows, so they have no \
             Jacobians of their own; use `jacobian`",
            session.name(&session.locate(&self.parameter, at)?)
        );
        Err(session.invalid(&session.locate(&self.output, at)?, reason))
    }
}
