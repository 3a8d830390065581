//! Points where a step is singular but the loss is differentiable, and a second derivative.

use costate::{ndarray::array, prelude::*};

use super::assert_case;
use crate::support::*;

conformance! {
    fn squared_norm_at_zero(rt: &Runtime) -> Result<()> {
        let x = rt.field::<Vector<f64, 2>>("x", [3])?;
        rt.write(x, &array![[0.3, -0.4], [0.3, -0.4], [1.0, 0.2]])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 2, |i| (x.at(i + 1) - x.at(i)).norm().squared())?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_close(&rt.read(loss)?, &[0.85], 1e-12);
        assert_slopes(&tape, loss, x, &[0.0, 0.0, -1.4, -1.2, 1.4, 1.2])
    }

    fn power_at_zero_base(rt: &Runtime) -> Result<()> {
        let depth = field_of(rt, "depth", &[0.6, -0.2, 0.0])?;
        let exponent = scalar_of(rt, "exponent", 2.5)?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure = sum_into(rt, loss, 3, |i| depth.at(i).max(0.0).powf(exponent.at(())))?;
        let expected = (0.27885480092693404, [1.1618950038622253, 0.0, 0.0, -0.14244617762364226]);
        assert_case(rt, &[depth, exponent], loss, expected, || measure.launch(()))
    }

    fn select_with_nan_arm(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[2.25, -1.0])?;
        let loss = rt.field::<f64>("loss", [])?;
        let measure =
            sum_into(rt, loss, 2, |i| select(x.at(i).gt(0.0), x.at(i).sqrt(), 0.5 * x.at(i)))?;
        let expected = (1.0, [0.3333333333333333, 0.5]);
        assert_case(rt, &[x], loss, expected, || measure.launch(()))
    }

    fn hessian_vector_product(rt: &Runtime) -> Result<()> {
        let x = field_of(rt, "x", &[0.4, 1.1, -0.6])?;
        let loss = rt.field::<f64>("loss", [])?;
        let energy = sum_into(rt, loss, 2, |i| x.at(i) * (x.at(i + 1) - x.at(i)).sin())?;
        let tape = rt.record(&[&x], || energy.launch(()))?;
        let direction = Seed::new(x, &array![1.0, -2.0, 0.5]);
        let (slope, product) =
            (1.3554143240885486, [-3.8324299738231833, -1.768975041104433, 2.984767217335339]);
        assert_close(&tape.jvp(&direction, &[&loss])?.read(loss)?, &[slope], 1e-12);
        assert_close(&tape.hvp(loss, &direction)?.read(x)?, &product, 1e-12);

        // The same in the other order: the slope is computed in a kernel, and differentiated.
        let along = rt.kernel("slope", || {
            let energy = |x: Vector<f64, 3>| (0..2).map(|i| x[i] * (x[i + 1] - x[i]).sin()).sum();
            let slopes = gradient(Vector::from_fn(|i| x.at(i)), energy);
            loss.set((), slopes.dot(vector([1.0, -2.0, 0.5])));
        })?;
        assert_case(rt, &[x], loss, (slope, product), || along.launch(()))
    }
}
