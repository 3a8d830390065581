//! What a benchmark times, and the figures by which its result is checked.

use std::rc::Rc;

use costate::{Snapshot, ndarray::ArrayD, prelude::*};

use super::inputs::noise;

/// A loss, and the rollout that computes it from the initial state.
pub struct Workload<T> {
    rt: Runtime,
    parameters: Vec<Parameter<T>>,
    pub loss: Field<T>,
    rollout: Box<dyn Fn() -> Result<()>>,
    /// The state that each run starts from, unless the rollout sets all of it.
    initial: Option<Snapshot>,
    /// With a direction for the one parameter, a run takes the Hessian's product with it.
    direction: Option<ArrayD<T>>,
}

/// A field of scalars, and the place of each in the peers' flat list.
pub struct Parameter<T> {
    field: Field<T>,
    place: Box<dyn Fn(usize) -> usize>,
}

impl<T: Real> Parameter<T> {
    /// One for each scalar of an element. `place` maps from the order of the field's ndarray.
    pub fn all<E: Element<Scalar = T>>(
        field: Field<E>,
        place: impl Fn(usize) -> usize + 'static,
    ) -> Vec<Self> {
        let (scalars, place) = (E::SHAPE.iter().product(), Rc::new(place));
        let component = |k| {
            let place = Rc::clone(&place);
            Self {
                field: field.component(k),
                place: Box::new(move |cell| place(cell * scalars + k)),
            }
        };
        (0..scalars).map(component).collect()
    }

    /// The direction along which the gradient is compared with the peers', for each cell.
    fn probe(&self) -> impl Iterator<Item = f64> {
        (0..).map(|cell| noise(700 + (self.place)(cell)))
    }
}

/// What is compared with the reference.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Summary {
    pub loss: f64,
    pub grad_norm: f64,
    pub grad_probe: f64,
}

impl<T: Real> Workload<T> {
    pub fn new(
        rt: &Runtime,
        parameters: Vec<Parameter<T>>,
        loss: Field<T>,
        rollout: impl Fn() -> Result<()> + 'static,
    ) -> Result<Self> {
        let (rt, rollout) = (rt.clone(), Box::new(rollout));
        Ok(Self { rt, parameters, loss, rollout, initial: None, direction: None })
    }

    /// The loss alone, with no tape.
    pub fn value(
        rt: &Runtime,
        loss: Field<T>,
        rollout: impl Fn() -> Result<()> + 'static,
    ) -> Result<Self> {
        Self::new(rt, Vec::new(), loss, rollout)
    }

    /// The loss and its gradient by `fields`, which the peers list one after another.
    pub fn gradient<E: Element<Scalar = T>>(
        rt: &Runtime,
        fields: &[Field<E>],
        loss: Field<T>,
        rollout: impl Fn() -> Result<()> + 'static,
    ) -> Result<Self> {
        let (mut parameters, mut first) = (Vec::new(), 0);
        for &field in fields {
            parameters.extend(Parameter::all(field, move |k| first + k));
            first += rt.shape(&field)?.iter().product::<usize>();
        }
        Self::new(rt, parameters, loss, rollout)
    }

    /// Starts each run from what `fields` hold now.
    pub fn restoring(self, fields: &[&dyn AnyField]) -> Result<Self> {
        Ok(Self { initial: Some(self.rt.save(fields)?), ..self })
    }

    pub fn without_derivative(self) -> Self {
        Self { parameters: Vec::new(), ..self }
    }

    /// Takes the product of the Hessian and `direction` in place of the gradient.
    pub fn with_hessian_along(self, direction: ArrayD<T>) -> Self {
        Self { direction: Some(direction), ..self }
    }

    pub fn is_gradient(&self) -> bool {
        !self.parameters.is_empty() && self.direction.is_none()
    }

    fn restore(&self) -> Result<()> {
        self.initial.as_ref().map_or(Ok(()), |initial| self.rt.restore(initial))
    }

    pub fn record(&self) -> Result<Tape> {
        self.restore()?;
        let parameters: Vec<_> = self.parameters.iter().map(|parameter| parameter.field).collect();
        self.rt.record(&[&parameters], &self.rollout)
    }

    /// The timed part: resets the state, runs the rollout and its sweeps, and waits for the device.
    pub fn evaluate(&self) -> Result<Option<Derivative>> {
        let derivative = match (self.parameters.first(), &self.direction) {
            (None, _) => self.restore().and_then(|()| (self.rollout)()).map(|()| None)?,
            (Some(_), None) => Some(self.record()?.gradient(self.loss)?),
            (Some(parameter), Some(direction)) => {
                Some(self.record()?.hvp(self.loss, &Seed::new(parameter.field, direction))?)
            }
        };
        self.rt.synchronise().map(|()| derivative)
    }

    pub fn summarise(&self, derivative: Option<&Derivative>) -> Result<Summary> {
        let (mut squares, mut grad_probe) = (0.0, 0.0);
        if let Some(derivative) = derivative {
            for parameter in &self.parameters {
                let slopes = derivative.read(parameter.field)?;
                for (slope, probe) in slopes.iter().zip(parameter.probe()) {
                    squares += slope.as_f64().powi(2);
                    grad_probe += slope.as_f64() * probe;
                }
            }
        }
        let loss = self.rt.get(self.loss, ())?.as_f64();
        Ok(Summary { loss, grad_norm: squares.sqrt(), grad_probe })
    }

    /// `Summary::grad_probe`, by forward mode.
    pub fn slope_along_probe(&self) -> Result<f64> {
        let mut direction = Seed::default();
        for parameter in &self.parameters {
            let shape = self.rt.shape(&parameter.field)?;
            let probe = parameter.probe().take(shape.iter().product()).map(T::of).collect();
            let values = ArrayD::from_shape_vec(shape, probe);
            direction =
                direction.and(parameter.field, &values.expect("there is a value for each cell"));
        }
        Ok(self.record()?.jvp(&direction, &[&self.loss])?.read(self.loss)?.sum().as_f64())
    }
}
