//! Matrix products and convolutions, against sums on the host.

use costate::{
    ndarray::{ArrayD, Dimension, Ix2, indices},
    physics::{Convolution, Padding, batched_matmul, matmul, transposed},
    prelude::*,
};

use crate::support::{assert_close, assert_consistent, assert_refused, scramble};

/// Convolves scrambled fields, compares the result with its definition, and checks its derivatives.
fn check_convolution<const D: usize>(
    rt: &Runtime,
    [cells, taps, stride, outputs]: [[usize; D]; 4],
    padding: [Padding; D],
) -> Result<()> {
    let input = rt.field::<f64>("input", [&[2], &cells[..], &[3]].concat())?;
    let output = rt.field::<f64>("output", [&[2], &outputs[..], &[2]].concat())?;
    let weights = rt.field::<f64>("weights", [&taps[..], &[3, 2]].concat())?;
    let (bias, loss) = (rt.field::<f64>("bias", [2])?, rt.field::<f64>("loss", [])?);
    let (x, w, b) = (scramble(rt, input, 1)?, scramble(rt, weights, 2)?, scramble(rt, bias, 3)?);
    let expected = ArrayD::from_shape_fn(rt.shape(&output)?, |at| {
        let terms = indices([&taps[..], &[3]].concat()).into_iter().filter_map(|tap| {
            let mut source = vec![at[0]];
            for k in 0..D {
                let (cell, before) = (at[1 + k] * stride[k] + tap[k], (taps[k] - 1) / 2);
                source.push(match padding[k] {
                    Padding::Zero => cell.checked_sub(before).filter(|&cell| cell < cells[k])?,
                    Padding::Periodic => (cell + taps[k] * cells[k] - before) % cells[k],
                    _ => cell,
                });
            }
            source.push(tap[D]);
            Some(x[&source[..]] * w[&[tap.slice(), &[at[D + 1]]].concat()[..]])
        });
        (terms.sum::<f64>() + b[at[D + 1]]).sin()
    });
    let run = rt.kernel("run", || {
        Convolution { weights, bias: Some(bias), stride, padding }.apply(input, output, Expr::sin);
        loss.set((), 0.0);
        parallel_over(output, |at| loss.add((), output.at(at).squared()));
    })?;
    run.launch(())?;
    assert_close(&rt.read(output)?, &Vec::from_iter(expected), 1e-13);
    assert_consistent(rt, &[&input, &weights, &bias], loss, || run.launch(()))
}

fn outcome(rt: &Runtime, body: impl Fn()) -> Result<()> {
    rt.kernel("kernel", body)?.launch(())?;
    rt.synchronise()
}

conformance! {
    fn products_take_either_factor_transposed(rt: &Runtime) -> Result<()> {
        let (a, b) = (rt.field::<f64>("a", [5, 3])?, rt.field::<f64>("b", [3, 7])?);
        let (ab, again, gram) = (rt.field("ab", [5, 7])?, rt.field("again", [5, 3])?, rt.field("gram", [3, 3])?);
        let loss = rt.field::<f64>("loss", [])?;
        let matrix = |array: ArrayD<f64>| array.into_dimensionality::<Ix2>().unwrap();
        let (on_host_a, on_host_b) = (matrix(scramble(rt, a, 1)?), matrix(scramble(rt, b, 2)?));
        let run = rt.kernel("run", || {
            matmul(a, b, ab, |sum, _| sum.tanh());
            matmul(ab, transposed(b), again, |sum, at| sum + a.at(at));
            matmul(transposed(a), again, gram, |sum, _| sum);
            loss.set((), 0.0);
            parallel_over(gram, |at| loss.add((), gram.at(at).squared()));
        })?;
        run.launch(())?;
        let expected = on_host_a.dot(&on_host_b).mapv(f64::tanh).dot(&on_host_b.t()) + &on_host_a;
        assert_close(&rt.read(gram)?, &Vec::from_iter(on_host_a.t().dot(&expected)), 1e-13);
        assert_consistent(rt, &[&a, &b], loss, || run.launch(()))
    }

    fn a_batch_is_multiplied_member_by_member(rt: &Runtime) -> Result<()> {
        let (a, b) = (rt.field::<f32>("a", [2, 3, 4])?, rt.field::<f32>("b", [2, 5, 4])?);
        let product = rt.field("product", [2, 3, 5])?;
        let (x, y) = (scramble(rt, a, 1)?, scramble(rt, b, 2)?);
        outcome(rt, || batched_matmul(a, transposed(b), product, |sum, _| sum))?;
        let entry = |(n, i, j)| (0..4).map(|k| f64::from(x[[n, i, k]] * y[[n, j, k]])).sum::<f64>();
        assert_close(&rt.read(product)?, &Vec::from_iter(indices((2, 3, 5)).into_iter().map(entry)), 1e-6);
        Ok(())
    }

    fn convolutions_follow_their_definition(rt: &Runtime) -> Result<()> {
        use Padding::{None, Periodic, Zero};
        // This filter goes round its input more than twice.
        check_convolution(rt, [[3], [7], [1], [3]], [Periodic])?;
        check_convolution(rt, [[5, 6], [3, 4], [2, 1], [3, 6]], [Periodic, Zero])?;
        check_convolution(rt, [[6, 2, 4], [3, 1, 3], [2, 1, 3], [2, 2, 2]], [None, Periodic, Zero])
    }

    fn a_convolution_counts_from_each_fields_first_cell(rt: &Runtime) -> Result<()> {
        let (input, weights, output) = rt.tree(|root| {
            let place = |name, shape: [usize; 3], first: [i32; 3]| root.dense(shape).offset(first).place::<f32>(name);
            (place("input", [1, 3, 1], [0, -5, 0]), place("weights", [3, 1, 1], [-1, 0, 0]), place("output", [1, 3, 1], [0, 9, 0]))
        })?;
        rt.fill(input, 1.0)?;
        rt.set(weights, [-1, 0, 0], 2.0)?;
        let layer = Convolution { weights, bias: None, stride: [1], padding: [Padding::Zero] };
        outcome(rt, || layer.apply(input, output, |x| x))?;
        assert_close(&rt.read(output)?, &[0.0, 2.0, 2.0], 0.0);
        Ok(())
    }

    fn shapes_that_do_not_fit_are_refused(rt: &Runtime) -> Result<()> {
        let field = |shape: &[usize]| rt.field::<f32>("field", shape);
        let (wide, square, cube) = (field(&[2, 3])?, field(&[3, 3])?, field(&[3, 3, 3])?);
        let multiply = |a, b, c| outcome(rt, || matmul(a, b, c, |sum, _| sum));
        assert_refused(multiply(square, wide, field(&[3, 3])?), &["left factor", "0..3 and 0..2"]);
        assert_refused(multiply(square, square, wide), &["rows", "0..3 and 0..2"]);
        assert_refused(multiply(square, cube, field(&[3, 3])?), &["3 axes"]);
        assert_refused(multiply(square, square, square), &["race"]);

        let layer = Convolution { weights: cube, bias: None, stride: [2], padding: [Padding::Zero] };
        let (input, output) = (field(&[1, 8, 3])?, field(&[1, 4, 3])?);
        let convolve = |layer: Convolution<f32, 1>, input| outcome(rt, || layer.apply(input, output, |x| x));
        convolve(layer, input)?;
        assert_refused(convolve(layer, field(&[1, 9, 3])?), &["gives 5 cells along axis 1", "has 4"]);
        assert_refused(convolve(layer, field(&[1, 8, 4])?), &["channels", "0..4 and 0..3"]);
        assert_refused(convolve(Convolution { stride: [0], ..layer }, input), &["stride"]);
        assert_refused(convolve(Convolution { bias: Some(field(&[4])?), ..layer }, input), &["bias"]);
        Ok(())
    }
}
