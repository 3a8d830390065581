//! Networks: their values against ndarray's products, and their gradients.

use costate::{
    ndarray::{ArrayD, Ix2, array},
    optim::Objective,
    physics::{Layer, Network},
    prelude::*,
};

use crate::support::{assert_close, assert_consistent, assert_refused, scramble};

conformance! {
    fn a_network_computes_its_layers_in_f64(rt: &Runtime) -> Result<()> {
        let network = Network::<f64>::new(rt, "net", 5, &[3, 40, 2])?;
        let parameters = network.parameters();
        let matrix = |array: ArrayD<f64>| array.into_dimensionality::<Ix2>().unwrap();
        let [first, second] = [matrix(rt.read(parameters[0])?), matrix(rt.read(parameters[2])?)];
        assert!((first.std(0.0) / (2.0f64 / 43.0).sqrt() - 1.0).abs() < 0.25);

        let input = matrix(scramble(rt, network.input(), 1)?);
        let hidden = input.dot(&first) + scramble(rt, parameters[1], 2)?;
        let expected = matrix(hidden).mapv(f64::tanh).dot(&second) + scramble(rt, parameters[3], 3)?;
        let loss = rt.field::<f64>("loss", [])?;
        let run = rt.kernel("run", || {
            network.apply();
            loss.set((), 0.0);
            parallel_over(network.output(), |i| loss.add((), network.output().at(i).squared()));
        })?;
        run.launch(())?;
        assert_close(&rt.read(network.output())?, &Vec::from_iter(expected), 1e-13);
        assert_consistent(rt, &[&parameters], loss, || run.launch(()))
    }

    fn a_network_takes_other_activations(rt: &Runtime) -> Result<()> {
        let network = Network::<f32>::new(rt, "net", 2, &[1, 1, 1])?.with_activations(|x| x.max(0.0), |x| x + 10.0);
        network.parameters().into_iter().try_for_each(|field| rt.fill(field, 2.0))?;
        rt.write(network.input(), &array![[-3.0], [3.0]])?;
        rt.kernel("run", || network.apply())?.launch(())?;
        assert_close(&rt.read(network.output())?, &[12.0, 28.0], 0.0);
        Ok(())
    }

    fn a_vec_of_fields_stands_for_them_all_in_a_list(rt: &Runtime) -> Result<()> {
        let pair = vec![rt.field::<Vec2>("a", [2])?, rt.field("b", [])?];
        let (scale, loss) = (rt.field::<f32>("scale", [])?, rt.field::<f32>("loss", [])?);
        let measure = rt.kernel("measure", || loss.set((), scale.at(()) * pair[0].at(1).dot(pair[1].at(()))))?;
        let objective = Objective::new(rt, &[&pair, &scale], loss, || measure.launch(()))?;
        let point = array![1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 2.0];
        assert_eq!(objective.value_and_gradient(&point)?, (78.0, array![0.0, 0.0, 10.0, 12.0, 6.0, 8.0, 39.0]));

        let zeros = rt.save(&[&pair])?;
        objective.set_point(&point)?;
        rt.restore(&zeros)?;
        assert_eq!(objective.point()?, array![0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0]);
        assert_refused(rt.shape(&pair), &["one field", "Vec"]);
        Ok(())
    }

    fn shapes_that_do_not_fit_are_refused(rt: &Runtime) -> Result<()> {
        assert_refused(Network::<f32>::new(rt, "net", 5, &[3]), &["net", "widths"]);
        let layer = Layer::<f32> { weights: rt.field("weights", [3, 2])?, bias: None };
        let (input, output) = (rt.field("input", [1, 4])?, rt.field("output", [1, 2])?);
        let apply = rt.kernel("apply", || layer.apply(input, output, Expr::tanh))?;
        assert_refused(apply.launch(()).and_then(|()| rt.synchronise()), &["do not agree"]);
        Ok(())
    }
}
