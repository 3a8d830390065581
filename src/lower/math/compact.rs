//! Conversions between scalars and the bits of compact formats, which an `i32` holds. They give
//! what `ir::Format` does, and use no subnormal `f32`, which a device may take for zero.

use crate::{
    ir::{Binary, Builder, Format, FormatKind, Steps, Type, Unary, Value},
    lower::formula::{Formulas, Num},
};

/// The bits above those of the format are zero.
pub fn encode(builder: &mut Builder, format: Format, value: Value) -> Value {
    let formulas = Formulas::new(builder, Type::F32);
    let x = formulas.num(value);
    let code = match (format.kind, format.steps()) {
        (FormatKind::Half, _) => return x.bits().unary(Unary::ToHalf).value,
        (FormatKind::BrainFloat, _) => x.ne(x).select(0x7fc0, drop_bits(x.bits(), 16)),
        (_, Some(Steps { step, least, most })) => {
            let steps = (x * f64::from(step.recip())).binary(Binary::Max, f64::from(least));
            let steps = steps.binary(Binary::Min, f64::from(most)).round();
            steps.cast(integer_type(format)).cast(Type::I32)
        }
        _ => x.cast(Type::I32),
    };
    (code & i64::from(format.mask())).value
}

/// The bits above those of the format must be zero.
pub fn decode(builder: &mut Builder, format: Format, code: Value, ty: Type) -> Value {
    let formulas = Formulas::new(builder, Type::F32);
    let (code, spare) = (formulas.num(code), i64::from(32 - format.bits));
    let integer = if format.is_signed { code << spare >> spare } else { code };
    let value = match (format.kind, format.steps()) {
        (FormatKind::Half, _) => code.unary(Unary::FromHalf).as_float(),
        (FormatKind::BrainFloat, _) => (code << 16).as_float(),
        (_, Some(steps)) => integer.cast(integer_type(format)).cast(ty) * f64::from(steps.step),
        _ => integer.cast(ty),
    };
    value.value
}

/// Signed conversions are the quicker ones.
fn integer_type(format: Format) -> Type {
    if format.codes()[1] > i32::MAX.into() { Type::U32 } else { Type::I32 }
}

/// Rounds to nearest, ties to even.
pub fn drop_bits(bits: Num<'_>, count: i64) -> Num<'_> {
    (bits + ((1i64 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
}
