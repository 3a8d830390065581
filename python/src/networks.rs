//! Matrix products, convolutions and networks over whole fields, and files of weights.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use costate::{
    Real,
    dynamic::{DynField, ScalarType},
    physics::{self, Convolution, Factor, Padding},
};
use pyo3::prelude::*;

use crate::{
    constructs::{note_type, require_tracing},
    dtype::DType,
    errors::{FirstFailure, argument_error},
    expr::Expr,
    field::{Field, owner_of},
    host::{Host, Keeper, keep},
    runtime::Runtime,
};

/// Calls a function of the sum, and of whatever else is given, for the scalar to store.
pub fn activated<T: Real>(
    failure: &FirstFailure,
    activation: &Bound<PyAny>,
    sum: costate::Expr<T>,
    indices: &[costate::Expr<i32>],
) -> costate::Expr<T> {
    let arguments = [Expr::from(sum)].into_iter().chain(indices.iter().copied().map(Expr::from));
    let arguments = Vec::from_iter(arguments);
    let call = || {
        Expr::of(&activation.call1(pyo3::types::PyTuple::new(activation.py(), arguments)?)?)?
            .scalar()
    };
    failure.run(call).unwrap_or(sum)
}

/// Each factor comes with whether it is transposed. `activation` takes the sum and its indices.
#[pyfunction]
pub fn matmul(
    left: (PyRef<Field>, bool),
    right: (PyRef<Field>, bool),
    output: &Field,
    activation: &Bound<PyAny>,
) -> PyResult<()> {
    require_tracing()?;
    let failure = FirstFailure::default();
    by_float!(output.ty(), T => {
        let factor = |(field, is_transposed): &(PyRef<Field>, bool)| {
            field.typed::<T>().map(|field| if *is_transposed { physics::transposed(field) } else { Factor::from(field) })
        };
        let (left, right, sums) = (factor(&left)?, factor(&right)?, output.typed::<T>()?);
        match output.ranges.len() {
            3 => physics::batched_matmul(left, right, sums, |sum, at| activated(&failure, activation, sum, &at)),
            _ => physics::matmul(left, right, sums, |sum, at| activated(&failure, activation, sum, &at)),
        }
    });
    failure.finish(())
}

/// `axes` has the stride and the padding of each.
#[pyfunction]
pub fn convolve(
    input: &Field,
    weights: &Field,
    bias: Option<&Field>,
    output: &Field,
    axes: Vec<(usize, String)>,
    activation: &Bound<PyAny>,
) -> PyResult<()> {
    require_tracing()?;
    let padding = |(_, name): &(usize, String)| match &**name {
        "none" => Ok(Padding::None),
        "zero" => Ok(Padding::Zero),
        "periodic" => Ok(Padding::Periodic),
        _ => Err(argument_error(format!(
            "the padding {name:?} is none of 'none', 'zero' and 'periodic'"
        ))),
    };
    let (paddings, failure) =
        (axes.iter().map(padding).collect::<PyResult<Vec<_>>>()?, FirstFailure::default());
    by_float!(output.ty(), T => by_size!([1, 2, 3], axes.len(), D => {
        let (weights, bias) = (weights.typed::<T>()?, bias.map(Field::typed).transpose()?);
        let (stride, padding) = (std::array::from_fn(|k| axes[k].0), std::array::from_fn(|k| paddings[k]));
        let convolution = Convolution::<T, D> { weights, bias, stride, padding };
        convolution.apply(input.typed()?, output.typed()?, |sum| activated(&failure, activation, sum, &[]));
        failure.finish(())
    }, else Err(argument_error("a convolution has one to three dimensions"))))
}

fn transfer_weights(
    py: Python,
    path: PathBuf,
    fields: BTreeMap<String, Py<Field>>,
    saves: bool,
) -> PyResult<()> {
    let first = fields
        .values()
        .next()
        .ok_or_else(|| argument_error("there must be at least one field"))?
        .get();
    by_float!(first.ty(), T => {
        let named = fields.iter().map(|(name, field)| Ok((name, field.get().typed::<T>()?))).collect::<PyResult<Vec<_>>>()?;
        first.host.run(py, |rt| if saves { physics::save_weights(rt, path, &named) } else { physics::load_weights(rt, path, &named) })
    })
}

/// Writes fields of scalars to NumPy's `.npz` format, by their names in the dictionary.
#[pyfunction]
pub fn save_weights(
    py: Python,
    path: PathBuf,
    fields: BTreeMap<String, Py<Field>>,
) -> PyResult<()> {
    transfer_weights(py, path, fields, true)
}

/// Reads what `save_weights` writes. If the file does not hold exactly these arrays, no field changes.
#[pyfunction]
pub fn load_weights(
    py: Python,
    path: PathBuf,
    fields: BTreeMap<String, Py<Field>>,
) -> PyResult<()> {
    transfer_weights(py, path, fields, false)
}

/// Fully connected layers for `batch` inputs at once, with tanh in all but the last.
///
/// `widths` counts its inputs, then each layer's units. The weights start normal, and follow `Runtime.seed`.
#[pyclass(frozen, module = "costate.physics")]
pub struct Network {
    host: Arc<Host>,
    network: Keeper,
    keeper: Keeper,
    /// Batch × inputs: what `apply` reads.
    #[pyo3(get)]
    input: Py<Field>,
    /// Batch × outputs: what `apply` sets.
    #[pyo3(get)]
    output: Py<Field>,
    /// The weights and then the bias of each layer.
    #[pyo3(get)]
    parameters: Vec<Py<Field>>,
}

impl Network {
    fn ty(&self) -> ScalarType {
        self.input.get().ty()
    }

    fn typed<T: Real>(&self) -> &physics::Network<T> {
        keep(&self.keeper);
        self.network.downcast_ref().expect("it was made for these scalars")
    }
}

#[pymethods]
impl Network {
    #[new]
    #[pyo3(signature = (runtime, name, batch, widths, dtype = None))]
    fn new(
        py: Python,
        runtime: &Runtime,
        name: &str,
        batch: usize,
        widths: Vec<usize>,
        dtype: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let (host, element) = (&runtime.0, DType::or_default(dtype)?);
        if !element.scalar().is_float() || !element.shape().is_empty() {
            return Err(argument_error(format!(
                "a network is of f32 or f64, and not of {element}"
            )));
        }
        let (handles, network): (Vec<DynField>, Keeper) = by_float!(element.scalar(), T => {
            let network = host.run(py, |rt| physics::Network::<T>::new(rt, name, batch, &widths))?;
            let fields = [network.input(), network.output()].into_iter().chain(network.parameters());
            (fields.map(Into::into).collect(), Arc::new(network))
        });
        let keeper = owner_of(host, &handles);
        let field = |k: usize, part: String| {
            Py::new(
                py,
                Field::new(py, host, &format!("{name} {part}"), handles[k], keeper.clone())?,
            )
        };
        let parameter =
            |k: usize| field(k, format!("{} {}", ["weights", "bias"][k % 2], k / 2 - 1));
        let parameters = (2..handles.len()).map(parameter).collect::<PyResult<_>>()?;
        let (input, output) = (field(0, "input".into())?, field(1, "output".into())?);
        Ok(Self { host: host.clone(), network, keeper, input, output, parameters })
    }

    /// At the top of a kernel: computes `output` from `input`.
    fn apply(&self) -> PyResult<()> {
        note_type(self.ty());
        require_tracing().map(|()| by_float!(self.ty(), T => self.typed::<T>().apply()))
    }

    /// Writes the arrays `weights_0`, `bias_0` and so on, in NumPy's `.npz` format.
    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        by_float!(self.ty(), T => self.host.run(py, |rt| self.typed::<T>().save(rt, path)))
    }

    /// Reads what `save` writes.
    fn load(&self, py: Python, path: PathBuf) -> PyResult<()> {
        by_float!(self.ty(), T => self.host.run(py, |rt| self.typed::<T>().load(rt, path)))
    }
}
