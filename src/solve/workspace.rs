//! The fields that a solver or a matrix owns, as kernels and as the host see them.

use std::sync::Arc;

use super::unknowns::Unknowns;
use crate::{
    Source,
    dsl::KEY_ARGUMENTS,
    engine::{Engine, Version},
    fields::StorageId,
    ir::{Constant, Layout, Spot, Type},
    plan::{Action, Arguments, Contents, Plan},
    prelude::*,
    runtime::{Owner, Purpose},
};

/// Fields that are freed with it.
pub struct Workspace {
    pub rt: Runtime,
    owner: Owner,
}

impl Workspace {
    pub fn new(rt: &Runtime) -> Self {
        Self { rt: rt.clone(), owner: Owner::new(rt) }
    }

    pub fn is_on_gpu(&self) -> Result<bool> {
        Ok(self.rt.session()?.engine.queue.backend.machine().is_gpu())
    }

    pub fn field<E: Element>(&mut self, name: &str, shape: &[usize]) -> Result<Field<E>> {
        self.adopt(self.rt.field(name, shape)?)
    }

    pub fn vector_like<T: Real>(&mut self, name: &str, other: Unknowns<T>) -> Result<Unknowns<T>> {
        let field = self.rt.plain_field_like(name, other.part()?, Source::caller())?;
        self.adopt(field).map(Unknowns::placed)
    }

    /// A field with one axis.
    pub fn vector<T: Real>(
        &mut self,
        name: &str,
        cells: usize,
        width: usize,
    ) -> Result<Unknowns<T>> {
        let field = self
            .rt
            .declare_tree(|root| root.dense([cells]).place_scalars(name, (T::TYPE, width), None))?;
        self.adopt(Unknowns { first: Field::placed(field), width })
    }

    /// Most are used only in the state of a solve, so none has memory until it needs it.
    fn adopt<F: AnyField>(&mut self, field: F) -> Result<F> {
        let storage = self.storage(&field)?;
        self.rt.session()?.state.remove(storage);
        Ok(self.owner.adopt(field))
    }

    /// One that the user gets a handle of.
    pub fn visible_field<E: Element>(&mut self, name: &str, shape: &[usize]) -> Result<Field<E>> {
        Ok(self.owner.adopt_visible(self.rt.field(name, shape)?))
    }

    pub fn array(&self, field: &dyn AnyField) -> Result<Array> {
        let field = self.rt.locate(field, Source::caller())?;
        Ok(Array { storage: field.storage(), layout: field.layout })
    }

    pub fn storage(&self, field: &dyn AnyField) -> Result<StorageId> {
        Ok(self.array(field)?.storage)
    }

    /// Some plans are made only when a solve first needs them, which must not shift the user's random numbers.
    pub fn capture(&self, launches: impl FnOnce() -> Result<()>) -> Result<Plan> {
        let random_state = self.rt.session()?.random_state;
        let plan = self.rt.capture(Purpose::Operator, launches)?;
        self.rt.session()?.random_state = random_state;
        Ok(plan.flattened())
    }

    pub fn plan(&self, name: &str, body: impl Fn()) -> Result<Plan> {
        let kernel = self.rt.kernel(name, body)?;
        self.capture(|| kernel.launch(()))
    }
}

/// The launches of one kernel, with other numbers of type `ty` and another key for its random numbers.
/// Those that are left out are zeros.
pub fn with_arguments(plan: &Plan, ty: Type, numbers: &[f64], key: u64) -> Plan {
    let mut arguments = Arguments::from_slice(&[key; KEY_ARGUMENTS]);
    arguments.extend(numbers.iter().map(|&number| Constant::from_f64(ty, number).bits));
    let mut plan = plan.clone();
    for action in &mut plan.0 {
        if let Action::Launch(_, given) = action {
            arguments.resize(given.len(), 0);
            given.clone_from(&arguments);
        }
    }
    plan
}

/// A storage that holds one field.
#[derive(Clone)]
pub struct Array {
    pub storage: StorageId,
    pub layout: Arc<Layout>,
}

impl Array {
    /// The scalars of `contents`, in the order of the field's ndarray.
    pub fn read(&self, engine: &mut Engine, contents: &Contents) -> Result<Vec<f64>> {
        let mut bytes = vec![0; self.layout.bytes()];
        contents.iter().try_for_each(|version| engine.download(version, 0, &mut bytes))?;
        Ok(self.spots().map(|spot| spot.read(&bytes).to_f64()).collect())
    }

    pub fn upload(&self, engine: &mut Engine, scalars: &[f64]) -> Result<Contents> {
        let (ty, mut bytes) = (self.layout.types()[0], vec![0; self.layout.bytes()]);
        for (spot, &scalar) in self.spots().zip(scalars) {
            spot.write(&mut bytes, Constant::from_f64(ty, scalar));
        }
        Ok(Some(Version::new(engine.queue.upload(bytes)?)))
    }

    /// For a field of scalars of `i32`.
    pub fn upload_indices(&self, engine: &mut Engine, indices: &[i32]) -> Result<Contents> {
        let mut bytes = bytemuck::cast_slice(indices).to_vec();
        bytes.resize(self.layout.bytes(), 0);
        Ok(Some(Version::new(engine.queue.upload(bytes)?)))
    }

    fn spots(&self) -> impl Iterator<Item = Spot> {
        let layout = &self.layout;
        (0..layout.cells())
            .flat_map(move |cell| (0..layout.types().len()).map(move |k| layout.spot(k, cell)))
    }
}
