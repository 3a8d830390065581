//! Random programs on random trees, against a plain model. `COSTATE_PROGRAMS` sets their number.

use costate::prelude::*;

use super::{
    model::{Dual, Model},
    plan::{POINTS, Plan, plans},
    subject::Subject,
};
use crate::support::*;

const TOLERANCE: f64 = 1e-9;

conformance! {
    fn random_trees_agree_with_a_model_in_f64(rt: &Runtime) -> Result<()> {
        let cases = setting("COSTATE_PROGRAMS", if rt.device() == Device::interpreter() { 150 } else { 3 });
        for_all(cases, plans(), |plan| check(&Runtime::new(rt.device())?, &plan));
        Ok(())
    }
}

fn check(rt: &Runtime, plan: &Plan) -> Result<()> {
    let (mut model, subject) = (Model::new(plan), Subject::new(rt, plan)?);
    (0..2).for_each(|_| plan.steps.iter().for_each(|&step| model.run(step)));
    let steps = plan.steps.iter().map(|&step| subject.step(step)).collect::<Result<Vec<_>>>()?;
    let (measure, p, x) = (subject.measure()?, subject.parameters, subject.fields[0]);
    // A tape refuses an output that none of its kernels has a write to, and a parameter that is
    // overwritten before it is read.
    let ([_, y, _], sink) = (subject.fields, rt.field::<f64>("sink", [])?);
    let mention = rt.kernel("mention", || {
        parallel_over(x, |cell| sink.add((), x.at(cell)));
        parallel_over(y, |cell| when(false.into(), || y.set(cell, 0.0)));
    })?;
    let record = || {
        rt.record(&[&p, &x], || {
            mention.launch(())?;
            (0..2).try_for_each(|_| steps.iter().try_for_each(|step| step()))?;
            measure()
        })
    };
    let mut tape = record()?;
    if plan.is_tight {
        tape.rewind()?;
        rt.set_memory_budget(Some(0));
        if let Err(Error::BudgetTooSmall { minimum, .. }) = record() {
            rt.set_memory_budget(Some(minimum));
        }
        tape = record()?;
    }
    check_values(rt, &subject, &model)?;

    let slopes =
        |of: &Dual, count| Vec::from_iter((0..count).map(|k| of.1.get(&k).copied().unwrap_or(0.0)));
    let (loss, gradient) = (model.loss(), tape.gradient(subject.loss)?);
    let found = [gradient.read(p)?, gradient.read(x)?];
    let count = POINTS + found[1].len();
    assert_close(&rt.read(subject.loss)?, &[loss.0], TOLERANCE);
    assert_close(found.iter().flatten(), &slopes(&loss, count), TOLERANCE);
    assert_eq!(rt.read(gradient.field(x)?)?, found[1]);

    let direction = found.map(|slopes| slopes.mapv(|slope| (9.0 * slope).cos()));
    let along = |of: &Dual| -> f64 {
        slopes(of, count).iter().zip(direction.iter().flatten()).map(|(a, b)| a * b).sum()
    };
    let changes =
        tape.jvp(&Seed::new(p, &direction[0]).and(x, &direction[1]), &[&subject.loss, &y])?;
    assert_close(&changes.read(subject.loss)?, &[along(&loss)], TOLERANCE);
    let expected = Vec::from_iter(model.cells(1).iter().map(|cell| along(&model.at(1, cell))));
    assert_close(&rt.read_active(changes.field(y)?)?.1, &expected, TOLERANCE);
    Ok(())
}

fn check_values(rt: &Runtime, subject: &Subject, model: &Model) -> Result<()> {
    for (k, &field) in subject.fields.iter().enumerate() {
        let (cells, (coordinates, values)) = (model.cells(k), rt.read_active(field)?);
        let expected = cells.iter().flat_map(|cell| subject.coordinates(cell));
        assert!(coordinates.iter().copied().eq(expected.filter_map(|at| at.constant())));
        assert_close(&values, &Vec::from_iter(cells.iter().map(|at| model.at(k, at).0)), TOLERANCE);
    }
    for (number, list) in model.lists.iter().enumerate() {
        assert_eq!(rt.length(&subject.lists, number)?, list.len());
    }
    let expected = Vec::from_iter(model.lists.iter().flatten().map(|element| element.0));
    assert_close(&rt.read_active(subject.lists)?.1, &expected, TOLERANCE);
    Ok(())
}
