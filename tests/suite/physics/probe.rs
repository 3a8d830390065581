//! Runs and differentiates a function of `N` numbers that gives `M`, at a few points.

use costate::{
    ndarray::{Array2, Array3, s},
    prelude::*,
};

use crate::support::assert_close;

pub struct Probe<'a, T, const N: usize, const M: usize> {
    rt: &'a Runtime,
    input: Field<Vector<T, N>>,
    output: Field<Vector<T, M>>,
    apply: Kernel<Expr<i32>>,
}

const MOST_POINTS: usize = 16;

/// What rounding may cost a short calculation.
pub fn rounding<T: Real>() -> f64 {
    200.0 * T::epsilon().as_f64()
}

impl<'a, T: Real, const N: usize, const M: usize> Probe<'a, T, N, M> {
    pub fn new(rt: &'a Runtime, function: impl Fn([Expr<T>; N]) -> [Expr<T>; M]) -> Result<Self> {
        let input = rt.field::<Vector<T, N>>("input", [MOST_POINTS])?;
        let output = rt.field::<Vector<T, M>>("output", [MOST_POINTS])?;
        let apply = rt.kernel("apply", |len: Expr<i32>| {
            parallel(len, |i| output.set(i, function(input.at(i).entries())));
        })?;
        Ok(Self { rt, input, output, apply })
    }

    pub fn tape(&self, points: &[[f64; N]]) -> Result<Tape> {
        let point = |(i, k): (usize, usize)| T::of(points[i % points.len()][k]);
        self.rt.write(self.input, &Array2::from_shape_fn((MOST_POINTS, N), point))?;
        self.rt.record(&[&self.input], || self.apply.launch(points.len() as i32))
    }

    /// A row for each point.
    pub fn values(&self, points: &[[f64; N]]) -> Result<Array2<f64>> {
        self.tape(points)?;
        Ok(self.rt.read(self.output)?.slice(s![..points.len(), ..]).mapv(T::as_f64))
    }

    /// Points × outputs × inputs, on which reverse and forward mode agree.
    #[track_caller]
    pub fn slopes(&self, points: &[[f64; N]]) -> Result<Array3<f64>> {
        let (tape, len) = (self.tape(points)?, points.len());
        let unit = |width, k| {
            Array2::from_shape_fn((MOST_POINTS, width), |(_, j)| T::of(f64::from(j == k)))
        };
        let [mut reverse, mut forward] = [(); 2].map(|()| Array3::zeros((len, M, N)));
        for k in 0..M {
            let rows = tape.vjp(&Seed::new(self.output, &unit(M, k)))?.read(self.input)?;
            reverse.slice_mut(s![.., k, ..]).assign(&rows.slice(s![..len, ..]).mapv(T::as_f64));
        }
        for k in 0..N {
            let change = tape.jvp(&Seed::new(self.input, &unit(N, k)), &[&self.output])?;
            let columns = change.read(self.output)?.slice(s![..len, ..]).mapv(T::as_f64);
            forward.slice_mut(s![.., .., k]).assign(&columns);
        }
        assert_close(&forward, reverse.as_slice().unwrap(), rounding::<T>());
        Ok(reverse)
    }

    #[track_caller]
    pub fn assert_values(&self, cases: &[([f64; N], [f64; M])]) -> Result<()> {
        let (points, expected): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
        assert_close(&self.values(&points)?, expected.as_flattened(), rounding::<T>());
        Ok(())
    }

    /// The function is zero at each point: it subtracts two ways to find the same thing.
    #[track_caller]
    pub fn assert_zero(&self, points: &[[f64; N]]) -> Result<()> {
        self.assert_values(&Vec::from_iter(points.iter().map(|&point| (point, [0.0; M]))))
    }

    #[track_caller]
    pub fn assert_slopes(&self, point: [f64; N], expected: [[f64; N]; M]) -> Result<()> {
        assert_close(&self.slopes(&[point])?, expected.as_flattened(), rounding::<T>());
        Ok(())
    }

    /// Both modes agree with central differences.
    #[track_caller]
    pub fn assert_smooth(&self, points: &[[f64; N]]) -> Result<()> {
        let (slopes, step) = (self.slopes(points)?, T::epsilon().as_f64().cbrt());
        for k in 0..N {
            let moved = |by: f64| {
                let mut points = points.to_vec();
                points.iter_mut().for_each(|point| point[k] += by);
                self.values(&points)
            };
            let expected = Vec::from_iter((moved(step)? - moved(-step)?) / (2.0 * step));
            assert_close(slopes.slice(s![.., .., k]), &expected, 1000.0 * step * step);
        }
        Ok(())
    }
}
