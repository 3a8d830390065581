//! What a sweep starts from: values for the duals or the adjoints of some fields.

use std::sync::Arc;

use ndarray::{ArrayRef, Dimension};

use super::{
    Derivative,
    located::Located,
    session::{Mirror, Session},
    transfer::row_major,
};
use crate::{
    dsl::{AnyElement, AnyField, Field, Real},
    engine::{State, Version},
    error::{Error, Result},
    fields::{StorageId, StorageKey},
    ir::{Constant, Source},
    plan::Operation,
};

/// Values for some fields: the direction of a [`jvp`](crate::Tape::jvp) or an
/// [`hvp`](crate::Tape::hvp), or the weights of a [`vjp`](crate::Tape::vjp). Other fields count as
/// zero.
///
/// The values come from arrays, from other fields, or from a [`Derivative`] by `Seed::from`. The last
/// two never leave the device.
#[derive(Default)]
pub struct Seed(Vec<SeedPart>);

#[derive(Clone)]
struct SeedPart {
    field: Arc<dyn AnyField>,
    values: Arc<SeedValues>,
    factor: f64,
}

impl SeedPart {
    fn new(field: impl AnyField + 'static, values: SeedValues) -> Self {
        Self { field: Arc::new(field), values: values.into(), factor: 1.0 }
    }
}

enum SeedValues {
    Array { shape: Vec<usize>, upload: Uploader },
    Field(Box<dyn AnyField>),
    Derivative(Derivative),
}

/// Puts an array on the device, for a field whose active cells are those of the state.
type Uploader = Box<dyn Fn(&mut Session, &State, &Located) -> Result<Version> + Send + Sync>;

impl Seed {
    /// A seed for one field, from an array of its [`shape`](crate::Runtime::shape).
    pub fn new<E: AnyElement<Scalar: Real>>(
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        Self::default().and(field, values)
    }

    /// The seed with one more field.
    pub fn and<E: AnyElement<Scalar: Real>>(
        mut self,
        field: Field<E>,
        values: &ArrayRef<E::Scalar, impl Dimension>,
    ) -> Self {
        // If the host has no room for the copy, the sweep reports that.
        let scalars = row_major(values);
        let upload: Uploader = Box::new(move |session, structure, field| {
            session.upload(structure, field, scalars.as_ref().map_err(Error::clone)?)
        });
        let values = SeedValues::Array { shape: values.shape().to_vec(), upload };
        self.0.push(SeedPart::new(field, values));
        self
    }

    /// A seed for one field, from a field with the same coordinates. That is read when the derivative
    /// is taken.
    pub fn of_field<E: AnyElement<Scalar: Real>>(field: Field<E>, values: Field<E>) -> Self {
        Self::default().and_field(field, values)
    }

    /// The seed with one more field, whose values are those of another.
    pub fn and_field<E: AnyElement<Scalar: Real>>(
        mut self,
        field: Field<E>,
        values: Field<E>,
    ) -> Self {
        self.0.push(SeedPart::new(field, SeedValues::Field(Box::new(values))));
        self
    }

    /// A direction in which every scalar of `fields` moves, and no two alike.
    pub(super) fn irregular(fields: &[Located]) -> Self {
        let part = |(salt, field): (u32, &Located)| {
            let (shape, ty) = (field.shape(), field.element.0);
            let phase = move |number: usize| (number + 1) as f64 + f64::from(salt) / 7.0;
            let scalar = move |number| Constant::from_f64(ty, 1.5 + phase(number).sin());
            let upload: Uploader = Box::new(move |session, structure, field| {
                session.upload_each(structure, field, scalar)
            });
            SeedPart::new(field.clone(), SeedValues::Array { shape, upload })
        };
        Self((0..).zip(fields).map(part).collect())
    }

    pub(super) fn times(&self, factor: f64) -> Self {
        Self(
            self.0
                .iter()
                .map(|part| SeedPart { factor: part.factor * factor, ..part.clone() })
                .collect(),
        )
    }

    pub(super) fn fields(&self, session: &Session, at: Source) -> Result<Vec<Located>> {
        self.0.iter().map(|part| session.locate(&*part.field, at)).collect()
    }

    /// The component and the cell of each scalar of the `k`th field that is not zero, and is active
    /// in `structure`.
    pub(super) fn for_each_nonzero(
        &self,
        session: &mut Session,
        structure: &State,
        (k, field): (usize, &Located),
        mut each: impl FnMut(usize, usize),
    ) -> Result<()> {
        let field = &field.plain();
        let mut values = State::default();
        values.set(field.storage().primal(), assemble(session, structure, &[(field, &self.0[k])])?);
        let image = session.image(&values, field.storage(), &field.layout)?;
        session.for_each_scalar(structure, field, |_, component, cell| {
            if image.scalar(component, cell).to_f64() != 0.0 {
                each(component, cell);
            }
        })
    }

    /// Puts the values into the adjoints of their fields, or else into the duals. Only the cells
    /// that are active in `structure` get theirs.
    pub(super) fn write_to(
        &self,
        session: &mut Session,
        structure: &State,
        state: &mut State,
        adjoint: bool,
        at: Source,
    ) -> Result<()> {
        let fields: Vec<_> = self.fields(session, at)?.iter().map(Located::plain).collect();
        let mut parts: Vec<_> = fields.iter().zip(&self.0).collect();
        parts.sort_by_key(|(field, _)| field.storage());
        for parts in parts.chunk_by(|(a, _), (b, _)| a.storage() == b.storage()) {
            let key = StorageKey { storage: parts[0].0.storage(), adjoint, dual: !adjoint };
            state.set(key, assemble(session, structure, parts)?);
        }
        Ok(())
    }
}

impl From<&Derivative> for Seed {
    /// Gives each field of the derivative its array. So the gradient of one window of a rollout
    /// becomes the weights of the window before.
    fn from(derivative: &Derivative) -> Self {
        let part = |field: &Located| {
            SeedPart::new(field.clone(), SeedValues::Derivative(derivative.share()))
        };
        Self(derivative.fields().map(part).collect())
    }
}

/// The contents of a derivative of one storage, from the values for some of its fields. Where a field
/// is given twice, the later values count.
fn assemble(
    session: &mut Session,
    structure: &State,
    parts: &[(&Located, &SeedPart)],
) -> Result<Option<Version>> {
    let mut assembled = None;
    for &(field, &SeedPart { ref values, factor, .. }) in parts {
        let source = match &**values {
            SeedValues::Array { shape, upload } => {
                session.check_shape(field, shape)?;
                let version = upload(session, structure, field)?;
                if assembled.is_none() && factor == 1.0 {
                    assembled = Some(version);
                    continue;
                }
                let (staging, mut state) =
                    (session.mirror(field, Mirror::SeedArray), structure.clone());
                state.set(staging.storage().primal(), Some(version));
                (staging, state)
            }
            SeedValues::Field(source) => {
                let source = session.locate(&**source, field.at)?;
                with_contents(session, structure, field, source)?
            }
            SeedValues::Derivative(derivative) => {
                let source = derivative.show(session, field)?;
                with_contents(session, structure, field, source)?
            }
        };
        let ((source, mut state), target) = (source, session.mirror(field, Mirror::Seed));
        state.set(target.storage().primal(), assembled);
        session.run_builtin_on(&mut state, Operation::Copy(source.field), &target, &[])?;
        if factor != 1.0 {
            let factor = Constant::from_f64(field.element.0, factor).bits;
            session.run_builtin_on(&mut state, Operation::Scale, &target, &[factor])?;
        }
        assembled = state.take(target.storage().primal());
    }
    Ok(assembled)
}

/// `source`, and a state that has its present contents beside the active cells of `field`.
fn with_contents(
    session: &Session,
    structure: &State,
    field: &Located,
    source: Located,
) -> Result<(Located, State)> {
    let registry = &session.engine.registry;
    if source.layout.axes() != field.layout.axes() {
        let reason =
            format!("its coordinates are not those of `{}`, to be its seed", session.name(field));
        return Err(session.invalid(&source, reason));
    }
    let branch = registry.branch(source.storage());
    if branch == registry.branch(field.storage()) && !session.has_structure_of(structure, &source) {
        let reason = "it shares its active cells with the field that it is the seed of, and they have \
                      changed since the recording; copy it to a `field_like`";
        return Err(session.invalid(&source, reason));
    }
    let mut state = structure.clone();
    for key in session.companions(&source).into_iter().map(StorageId::primal) {
        state.set(key, session.state.get(key).cloned());
    }
    Ok((source, state))
}
