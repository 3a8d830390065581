//! The building blocks that are functions of a kernel's values. `costate.physics` names their results.

use costate::{
    Matrix, Real, Vector,
    physics::{
        self, Edge, Impact, Lame, Material, Quaternion, SignedDistance, SoftContact, Spline,
    },
};
use pyo3::prelude::*;

use crate::{
    constructs::require_tracing,
    errors::{FirstFailure, argument_error},
    expr::Expr,
    field::Field,
    networks::activated,
};

macro_rules! values {
    ($($value:expr),*) => { vec![$(Expr::from($value)),*] };
}

struct Request<'a, 'py> {
    name: &'a str,
    values: &'a [Expr],
    /// What the block takes besides values: a name, a function, a field.
    option: &'a Bound<'py, PyAny>,
}

impl Request<'_, '_> {
    fn value(&self, k: usize) -> PyResult<&Expr> {
        self.values
            .get(k)
            .ok_or_else(|| argument_error(format!("`{}` lacks an argument", self.name)))
    }

    fn scalar<T: Real>(&self, k: usize) -> PyResult<costate::Expr<T>> {
        self.value(k)?.scalar()
    }

    fn vector<T: Real, const D: usize>(&self, k: usize) -> PyResult<Vector<T, D>> {
        self.value(k)?.vector()
    }

    fn refusal(&self) -> PyErr {
        let shapes = Vec::from_iter(self.values.iter().map(|value| &value.shape));
        argument_error(format!("`{}` takes no arguments of the shapes {shapes:?}", self.name))
    }

    fn answer<T: Real>(&self) -> PyResult<Vec<Expr>> {
        let size = self.value(0)?.shape.first().copied().unwrap_or(1);
        match self.name.split_once('.').map_or("", |(group, _)| group) {
            "matrix" => {
                by_size!([2, 3], size, D => self.of_matrix::<T, D>(), else Err(self.refusal()))
            }
            "system" => {
                by_size!([1, 2, 3, 4, 5, 6, 8, 9, 12], size, N => self.of_system::<T, N>(), else Err(self.refusal()))
            }
            "quaternion" => self.of_quaternion::<T>(),
            _ => by_size!([1, 2, 3], size, D => self.of_point::<T, D>(), else Err(self.refusal())),
        }
    }

    fn of_matrix<T: Real, const D: usize>(&self) -> PyResult<Vec<Expr>> {
        let (matrix, failure) = (self.value(0)?.matrix::<T, D>()?, FirstFailure::default());
        let function = |value| activated(&failure, self.option, value, &[]);
        let material = || {
            let lame =
                || self.scalar::<T>(1).and_then(|mu| Ok(Lame::new(mu, self.scalar::<T>(2)?)));
            match &*self.option.to_string() {
                "NeoHookean" => lame().map(Material::NeoHookean),
                "StableNeoHookean" => lame().map(Material::StableNeoHookean),
                "Corotated" => lame().map(Material::Corotated),
                _ => self.scalar(1).map(|bulk_modulus| Material::Fluid { bulk_modulus }),
            }
        };
        let results = match self.name {
            "matrix.energy" => values![material()?.energy(matrix)],
            "matrix.piola_stress" => values![material()?.piola_stress(matrix)],
            "matrix.kirchhoff_stress" => values![material()?.kirchhoff_stress(matrix)],
            "matrix.map_eigenvalues" => values![physics::map_eigenvalues(matrix, function)],
            "matrix.map_singular_values" => values![physics::map_singular_values(matrix, function)],
            "matrix.polar" => {
                let found = physics::polar(matrix);
                values![found.rotation, found.stretch]
            }
            "matrix.svd" => {
                let found = physics::svd(matrix);
                values![found.u, found.values, found.v]
            }
            _ => {
                let found = physics::symmetric_eigen(matrix);
                values![found.values, found.vectors]
            }
        };
        failure.finish(results)
    }

    fn of_system<T: Real, const N: usize>(&self) -> PyResult<Vec<Expr>> {
        let matrix: Matrix<T, N, N> = self.value(0)?.matrix()?;
        Ok(match self.name {
            "system.lu_solve" => values![physics::lu(matrix).solve(self.vector(1)?)],
            "system.is_singular" => values![physics::lu(matrix).is_singular()],
            "system.cholesky_solve" => values![physics::cholesky(matrix).solve(self.vector(1)?)],
            "system.is_definite" => values![physics::cholesky(matrix).is_definite()],
            _ => values![physics::cholesky(matrix).lower()],
        })
    }

    fn of_quaternion<T: Real>(&self) -> PyResult<Vec<Expr>> {
        let quaternion = |k| self.vector::<T, 4>(k).map(Quaternion::from);
        let result = match self.name {
            "quaternion.rotation_vector" => return Ok(values![quaternion(0)?.rotation_vector()]),
            "quaternion.matrix" => return Ok(values![quaternion(0)?.matrix()]),
            "quaternion.rotate" => return Ok(values![quaternion(0)?.rotate(self.vector(1)?)]),
            "quaternion.from_rotation_vector" => Quaternion::from_rotation_vector(self.vector(0)?),
            "quaternion.from_matrix" => Quaternion::from_matrix(self.value(0)?.matrix()?),
            "quaternion.inverse" => quaternion(0)?.inverse(),
            "quaternion.normalized" => quaternion(0)?.normalized(),
            "quaternion.slerp" => quaternion(0)?.slerp(quaternion(1)?, self.scalar::<T>(2)?),
            _ => quaternion(0)? * quaternion(1)?,
        };
        Ok(values![result.to_vector()])
    }

    fn of_point<T: Real, const D: usize>(&self) -> PyResult<Vec<Expr>> {
        let (scalar, vector) = (|k| self.scalar::<T>(k), |k| self.vector::<T, D>(k));
        let surface =
            |k| PyResult::Ok(SignedDistance { normal: vector(k)?, distance: scalar(k + 1)? });
        let impact = |Impact { happens, time }: Impact<T>| values![happens, time];
        let shape = match self.name {
            "from_young" => {
                let lame = Lame::<T>::from_young(scalar(0)?, scalar(1)?);
                return Ok(values![lame.mu, lame.lambda]);
            }
            "collide" => {
                return Ok(values![physics::collide(
                    vector(0)?,
                    vector(1)?,
                    scalar(2)?,
                    scalar(3)?
                )]);
            }
            "with_plane" => {
                return Ok(impact(Impact::with_plane(scalar(0)?, scalar(1)?, scalar(2)?)));
            }
            "with_sphere" => {
                return Ok(impact(Impact::with_sphere(
                    vector(0)?,
                    vector(1)?,
                    scalar(2)?,
                    scalar(3)?,
                )));
            }
            "soft_contact" => {
                let contact = SoftContact {
                    stiffness: scalar(3)?,
                    damping: scalar(4)?,
                    friction: scalar(5)?,
                    slip_speed: scalar(6)?,
                };
                return Ok(values![contact.force(surface(0)?, vector(2)?)]);
            }
            "stencil" => return self.stencil(vector(0)?),
            "sample" => return self.sample(vector(0)?),
            "half_space" => SignedDistance::half_space(vector(0)?, vector(1)?),
            "sphere" => SignedDistance::sphere(vector(0)?, scalar(1)?),
            "capsule" => SignedDistance::capsule(vector(0)?, [vector(1)?, vector(2)?], scalar(3)?),
            "cuboid" => SignedDistance::cuboid(vector(0)?, vector(1)?),
            "union" => surface(0)?.union(surface(2)?),
            "intersection" => surface(0)?.intersection(surface(2)?),
            "complement" => surface(0)?.complement(),
            "grown" => surface(0)?.grown(scalar(2)?),
            _ => {
                let failure = FirstFailure::default();
                let evaluate = |point: Vector<T, D>| {
                    Expr::of(&self.option.call1((Expr::from(point),))?)?.scalar()
                };
                let shape = SignedDistance::of(vector(0)?, |point| {
                    failure.run(|| evaluate(point)).unwrap_or(point[0])
                });
                failure.finish(shape)?
            }
        };
        Ok(values![shape.distance, shape.normal])
    }

    /// The coordinates, the weight, the arm and the weight's gradient of each node in turn.
    fn stencil<T: Real, const D: usize>(&self, point: Vector<T, D>) -> PyResult<Vec<Expr>> {
        let (name, spacing): (String, f64) = self.option.extract()?;
        let spline = match &*name {
            "linear" => Spline::Linear,
            "quadratic" => Spline::Quadratic,
            "cubic" => Spline::Cubic,
            _ => {
                return Err(argument_error(format!(
                    "the spline {name:?} is none of 'linear', 'quadratic' and 'cubic'"
                )));
            }
        };
        Ok(spline
            .stencil(point, spacing)
            .flat_map(|at| values![at.node, at.weight, at.arm, at.weight_gradient()])
            .collect())
    }

    fn sample<T: Real, const D: usize>(&self, position: Vector<T, D>) -> PyResult<Vec<Expr>> {
        let (field, names): (PyRef<Field>, Vec<String>) = self.option.extract()?;
        let edge = |name: &String| match &**name {
            "clamp" => Ok(Edge::Clamp),
            "wrap" => Ok(Edge::Wrap),
            "mirror" => Ok(Edge::Mirror),
            "zero" => Ok(Edge::Zero),
            "refuse" => Ok(Edge::Refuse),
            _ => Err(argument_error(format!(
                "the edge {name:?} is none of 'clamp', 'wrap', 'mirror', 'zero' and 'refuse'"
            ))),
        };
        let edges: [Edge; D] = names
            .iter()
            .map(edge)
            .collect::<PyResult<Vec<_>>>()?
            .try_into()
            .map_err(|_| self.refusal())?;
        let (element, field) = (field.element(), field.in_kernel::<T>()?);
        let scalars = (0..element.count())
            .map(|k| physics::sample(field.component(k), position, edges).into());
        Ok(vec![Expr::new(element.shape(), scalars.collect())])
    }
}

/// Records a building block, in the type that its values have in common.
#[pyfunction]
pub fn block(name: &str, values: Vec<Expr>, option: &Bound<PyAny>) -> PyResult<Vec<Expr>> {
    require_tracing()?;
    let floats = values.iter().map(Expr::float).collect::<PyResult<Vec<_>>>()?;
    by_float!(Expr::common_type(&floats), T => Request { name, values: &values, option }.answer::<T>())
}
