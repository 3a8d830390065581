//! Turns the host's array of a field into a version of its storage, and back.
//!
//! A dense field is copied with [strides](Strides). A large one that is compact, nested or sparse passes through a
//! dense mirror, which a kernel fills or empties. What is left goes scalar by scalar.

use ndarray::ArrayD;

use super::{
    cells::Image,
    located::Located,
    session::{Mirror, Session},
    strides::Strides,
};
use crate::{
    codegen::host,
    dsl::Scalar,
    engine::{State, Version},
    error::Result,
    ir::Constant,
    plan::Operation,
};

/// The scalars, in all the fields of its node, of a sparse field that the host sees as one array.
const MAX_SPARSE_SCALARS: usize = 1 << 28;
/// The host moves so many cells one by one in the time that it takes to compile a kernel.
const CELLS_PER_COMPILATION: usize = 1 << 16;
/// It moves one cell in the time in which so many of a mirror are copied.
const MIRRORED_PER_CELL: usize = 32;

impl Session {
    /// The field's array, as `state` has it.
    pub fn download<T: Scalar>(&mut self, field: &Located, state: &State) -> Result<ArrayD<T>> {
        self.check_size(field)?;
        if let Some(mirror) = self.dense_mirror(field) {
            let mut state = state.clone();
            self.run_builtin_on(&mut state, Operation::Spread(field.field), &mirror, &[])?;
            return self.download(&mirror, &state);
        }
        let (shape, queue) = (field.shape(), &mut self.engine.queue);
        let mut scalars = queue.on_host(|| host::zeros(shape.iter().product()))?;
        match (self.strides(field), state.get(field.storage().primal())) {
            (Some(strides), Some(version)) => match T::bytes_of_mut(&mut scalars) {
                Some(array) => strides.download(&mut self.engine, version, array)?,
                None => {
                    let mut words: Vec<u32> = host::zeros(scalars.len())?;
                    strides.download(
                        &mut self.engine,
                        version,
                        bytemuck::cast_slice_mut(&mut words),
                    )?;
                    for (scalar, word) in scalars.iter_mut().zip(words) {
                        *scalar = T::from_constant(Constant::bool(word != 0));
                    }
                }
            },
            (Some(_), None) => {}
            (None, _) => {
                let image = self.image(state, field.storage(), &field.layout)?;
                self.for_each_scalar(state, field, |number, component, cell| {
                    scalars[number] = T::from_constant(image.scalar(component, cell));
                })?;
            }
        }
        Ok(ArrayD::from_shape_vec(shape, scalars).expect("there is a scalar for each place"))
    }

    /// A version of the field's storage with the scalars of its array in the cells that are active in `state`, and
    /// zeros in the other fields.
    pub(super) fn upload<T: Scalar>(
        &mut self,
        state: &State,
        field: &Located,
        scalars: &[T],
    ) -> Result<Version> {
        if self.engine.registry.branch(field.storage()).is_none()
            && let Some(mirror) = self.dense_mirror(field)
        {
            let (array, mut state) = (self.upload(state, &mirror, scalars)?, State::default());
            state.set(mirror.storage().primal(), Some(array));
            self.run_builtin_on(&mut state, Operation::Copy(mirror.field), field, &[])?;
            return Ok(state
                .get(field.storage().primal())
                .expect("the copy has written it")
                .clone());
        }
        match (self.strides(field), T::bytes_of(scalars)) {
            (Some(strides), Some(array)) => strides.upload(&mut self.engine, array),
            (Some(strides), None) => {
                let words = host::collect(scalars.iter().map(|own| own.constant().bits as u32))?;
                strides.upload(&mut self.engine, bytemuck::cast_slice(&words))
            }
            (None, _) => self.upload_each(state, field, |number| scalars[number].constant()),
        }
    }

    /// The same, from a function that gives each scalar by its number in the array.
    pub(super) fn upload_each(
        &mut self,
        state: &State,
        field: &Located,
        scalar: impl Fn(usize) -> Constant,
    ) -> Result<Version> {
        let Image { layout, mut bytes } = self.blank(field.storage(), &field.layout)?;
        self.for_each_scalar(state, field, |number, component, cell| {
            layout.spot(component, cell).write(&mut bytes, scalar(number));
        })?;
        self.engine.queue.upload(bytes).map(Version::new)
    }

    /// `None` if the field needs none, or that would not pay.
    fn dense_mirror(&mut self, field: &Located) -> Option<Located> {
        let (registry, plain) = (&self.engine.registry, field.layout.plain());
        // The derivative of a compact field lies in its storage, but has a layout that kernels do not know there.
        if self.strides(field).is_some() || registry.logical_layout(field.storage()) != field.layout
        {
            return None;
        }
        let cells = registry.buffer_layout(field.storage()).cells();
        let pays = cells >= CELLS_PER_COMPILATION.max(plain.cells() / MIRRORED_PER_CELL)
            && Strides::of(&plain, field.components()).is_some()
            && plain.bytes() <= self.engine.queue.default_budget();
        pays.then(|| self.mirror(field, Mirror::Array))
    }

    /// `None` unless the buffer holds the field's scalars as they are, in row-major order.
    fn strides(&self, field: &Located) -> Option<Strides> {
        let (registry, storage) = (&self.engine.registry, field.storage());
        let is_row_major = registry.node(storage).is_none() && registry.capacity(storage).is_none();
        is_row_major.then(|| Strides::of(&field.layout, field.components()))?
    }

    pub(super) fn check_size(&self, field: &Located) -> Result<()> {
        let scalars = field.layout.cells().saturating_mul(field.layout.types().len());
        let is_pool = self.engine.registry.capacity(field.storage()).is_some();
        if is_pool && scalars > MAX_SPARSE_SCALARS {
            let reason = "its cells are too many for one array; use `read_active`, `get` and `set`";
            return Err(self.invalid(field, reason));
        }
        Ok(())
    }
}
