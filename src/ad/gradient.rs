//! Expands `Op::Gradient`, the gradient of a function inside a kernel, into ordinary statements. A tape can
//! then differentiate those like any others.
//!
//! ```text
//! f = gradient a, |x| x * sin(x)   =>   f = a * cos(a) + sin(a)
//! ```

use super::{Products, activity::Activity, forward::Forward, reverse::pull_back};
use crate::{
    ir::{Binary, Block, Builder, Op, Refusal, Stmt, Task, Value, ValueMap, Values, rewrite},
    opt::remove_dead_code,
};

pub fn expand_gradients(task: &mut Task) -> Result<(), Refusal> {
    let mut refusal = None;
    rewrite(task, |builder, stmt| match stmt.op {
        Op::Gradient => expand(builder, &stmt.blocks[0], &stmt.operands).unwrap_or_else(|found| {
            refusal = Some(found);
            stmt.operands
        }),
        _ => builder.push(stmt),
    });
    refusal.map_or(Ok(()), Err)
}

fn expand(builder: &mut Builder, energy: &Block, point: &[Value]) -> Result<Values, Refusal> {
    // A sweep that is not finite is run again with guards; a kernel has no such second chance.
    let chooses = |stmt: &Stmt| {
        matches!(stmt.op, Op::If | Op::Select)
            || matches!(stmt.op, Op::Binary(op) if matches!(op.plain(), Binary::Min | Binary::Max))
    };
    let products = if energy.reaches(chooses) { Products::Guarded } else { Products::Plain };
    let mut arguments = ValueMap::default();
    arguments.bind(&energy.params, point);

    builder.open();
    let seed = builder.number(1.0, energy.yields[0]);
    let adjoints =
        pull_back(builder, energy, (&energy.params, arguments), &[Some(seed)], products)?;
    let gradient = (adjoints.iter().zip(point))
        .map(|(adjoint, &like)| adjoint.unwrap_or_else(|| builder.number(0.0, like)))
        .collect();
    let mut reversed = builder.close(Values::new(), gradient);
    remove_dead_code(&mut reversed);

    // Loop checkpoints cannot be reversed a second time; tangents can.
    if reversed.reaches(|stmt| matches!(stmt.op, Op::Recall(_))) {
        return by_tangents(builder, energy, point, products);
    }
    Ok(builder.inline(&reversed, &mut ValueMap::default(), |_| true))
}

fn by_tangents(
    builder: &mut Builder,
    energy: &Block,
    point: &[Value],
    products: Products,
) -> Result<Values, Refusal> {
    let slope = |&input: &Value| {
        let activity = Activity::of_function(builder.types(), energy, &[input])?;
        builder.open();
        let one = builder.number(1.0, input);
        let mut forward = Forward::new(builder, &activity, &[], products, energy);
        forward.tangents.insert(input, one);
        forward.statements(energy);
        let slope = forward.tangent(energy.yields[0]);
        let slope = builder.cast(slope, builder.ty(input));
        let function = builder.close(Values::new(), Values::from_slice(&[slope]));
        let mut arguments = ValueMap::default();
        arguments.bind(&energy.params, point);
        Ok(builder.inline(&function, &mut arguments, |_| true)[0])
    };
    energy.params.iter().map(slope).collect()
}
