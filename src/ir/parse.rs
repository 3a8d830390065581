//! Reads the text that `print` writes, so that a pass can be tested from text to text.
//!
//! `//` starts a comment. The source of each statement is its line in the text.

use std::{str::FromStr, sync::Arc};

use strum::VariantArray;
use winnow::{
    ModalResult, Parser,
    ascii::{dec_int, dec_uint, multispace1, space0, till_line_ending},
    combinator::{
        alt, cut_err, delimited, opt, peek, preceded, repeat, separated, separated_pair, terminated,
    },
    error::{ContextError, ErrMode},
    stream::{LocatingSlice, Location, Stateful},
    token::{take_till, take_while},
};

use super::intern;
use super::{print::name_of, *};

type Text<'a> = Stateful<LocatingSlice<&'a str>, Reader<'a>>;
type Failed = ErrMode<ContextError>;

#[derive(Debug)]
struct Reader<'a> {
    text: &'a str,
    types: Vec<Type>,
    functions: Vec<Arc<Function>>,
}

impl Reader<'_> {
    fn declare(&mut self, number: u32, ty: Type) {
        self.types.resize(self.types.len().max(number as usize + 1), Type::Bool);
        self.types[number as usize] = ty;
    }
}

impl FromStr for Task {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let state = Reader { text, types: Vec::new(), functions: Vec::new() };
        let parsed =
            terminated(task, blank).parse(Stateful { input: LocatingSlice::new(text), state });
        parsed.map_err(|error| format!("line {} cannot be read", line_at(text, error.offset())))
    }
}

fn line_at(text: &str, offset: usize) -> u32 {
    text[..offset].matches('\n').count() as u32 + 1
}

fn task(input: &mut Text) -> ModalResult<Task> {
    while let Some(body) =
        opt(preceded((blank, word("function"), numbered("f")), block)).parse_next(input)?
    {
        let types = std::mem::take(&mut input.state.types);
        input.state.functions.push(Function::new(Task { types, body, ..Task::default() }));
    }
    let mut task = Task::default();
    while opt((blank, word("slot"), numbered("s"), sign(":"))).parse_next(input)?.is_some() {
        cut_err(|input: &mut Text| slot(input, &mut task)).parse_next(input)?;
    }
    let axis = separated_pair(bound, sign(".."), bound).map(|(start, end)| Axis { start, end });
    let domain =
        alt((word("serial").value(Vec::new()), preceded(word("parallel"), bracketed(axis))));
    (task.domain, task.body) = (preceded(blank, domain), block).parse_next(input)?;
    task.types = std::mem::take(&mut input.state.types);
    Ok(task)
}

fn slot(input: &mut Text, task: &mut Task) -> ModalResult<()> {
    let scalars = list((named::<Type>, opt(preceded(word("as"), format))));
    let arrangement = alt((
        word("apart in rows").value(Arrangement::Tiled),
        word("apart").value(Arrangement::Planar),
        "".value(Arrangement::Interleaved),
    ));
    let (axes, scalars, arrangement) = (
        bracketed(extent),
        preceded(word("of"), delimited(sign("("), scalars, sign(")"))),
        arrangement,
    )
        .parse_next(input)?;
    let (types, formats): (_, Vec<_>) = scalars.into_iter().unzip();
    let number =
        task.add_slot(Arc::new(Layout::new(axes, types, arrangement).with_formats(&formats)));

    let (slot, flag) =
        (&mut task.slots[number], |text| opt(word(text)).map(|found| found.is_some()));
    let binding = (flag("dual"), flag("adjoint"), preceded(word("of"), numbered("s")));
    if let Some((dual, adjoint, origin)) = opt(preceded(sign(","), binding)).parse_next(input)? {
        slot.binding = Binding { origin: origin as usize, adjoint, dual };
    }
    (slot.bookkeeping, slot.is_log, slot.is_race_free) =
        (flag(", bookkeeping"), flag(", log"), flag(", race-free")).parse_next(input)?;
    let sole_stores = opt(preceded(word(", sole stores"), bracketed(index))).parse_next(input)?;
    slot.sole_stores = sole_stores.into_iter().flatten().collect();
    slot.guards =
        opt(preceded(word(", guards"), numbered("s"))).parse_next(input)?.map(|slot| slot as usize);
    Ok(())
}

fn block(input: &mut Text) -> ModalResult<Block> {
    let params = terminated(opt(delimited(sign("|"), definitions, sign("|"))), sign("{"))
        .parse_next(input)?;
    let (mut stmts, ends) = (Vec::new(), || peek(preceded(blank, alt((word("yield"), sign("}"))))));
    while opt(ends()).parse_next(input)?.is_none() {
        stmts.push(preceded(blank, cut_err(stmt)).parse_next(input)?);
    }
    let yields = delimited(blank, opt(preceded(word("yield"), values)), (blank, sign("}")))
        .parse_next(input)?;
    Ok(Block { params: params.unwrap_or_default(), stmts, yields: yields.unwrap_or_default() })
}

fn stmt(input: &mut Text) -> ModalResult<Stmt> {
    let source =
        Source { file: "ir", line: line_at(input.state.text, input.current_token_start()) };
    let results = opt(terminated(definitions, sign("="))).parse_next(input)?.unwrap_or_default();
    let ty = results.first().map(|result| input.state.types[result.index()]);
    let constant = token.verify_map(|text| Some((Op::Const(constant(ty?, text)?), Values::new())));
    let (op, operands) = alt((
        memory_access,
        special,
        (call, values),
        (plain_op, values),
        (gpu_op.map(Op::Gpu), values),
        constant,
    ))
    .parse_next(input)?;
    if let Op::Set(variable) = op {
        input.state.declare(variable.0, input.state.types[operands[0].index()]);
    }
    Ok(Stmt { op, operands, blocks: repeat(0.., block).parse_next(input)?, results, source })
}

fn call(input: &mut Text) -> ModalResult<Op> {
    let number = preceded(word("call"), numbered("f")).parse_next(input)?;
    let function = input.state.functions.get(number as usize).cloned();
    function.map(Op::Call).ok_or(ErrMode::Cut(ContextError::new()))
}

/// The operations that are written as a name and their operands.
fn plain_op(input: &mut Text) -> ModalResult<Op> {
    const OTHERS: &[Op] = &[
        Op::Barrier,
        Op::LoggedResult,
        Op::Fma,
        Op::Norm,
        Op::Select,
        Op::Cast,
        Op::Bitcast,
        Op::If,
        Op::Loop,
        Op::Custom,
        Op::Parallel,
        Op::Gradient,
        Op::Outline,
    ];
    let array = || {
        let id = alt((numbered("a").map(|id| (id, false)), numbered("g").map(|id| (id, true))));
        separated_pair(id, "/", dec_uint).map(|((id, is_shared), len)| Scratch {
            id,
            len,
            is_shared,
        })
    };
    let edge = (numbered("s"), index, alt((word("start").value(false), word("end").value(true))));
    alt((
        named.map(Op::Unary),
        named.map(Op::Binary),
        one_of(OTHERS),
        preceded(word("triple"), named).map(Op::TripleProduct),
        preceded(word("argument"), index).map(Op::Argument),
        alt((
            preceded(word("stash"), array()).map(Op::Stash),
            preceded(word("recall"), array()).map(Op::Recall),
            preceded(word("combine"), (named, array())).map(|(how, array)| Op::Combine(array, how)),
            preceded(word("exchange"), named).map(Op::Exchange),
        )),
        alt((
            preceded(word("get"), numbered("x")).map(|number| Op::Get(Variable(number))),
            preceded(word("set"), numbered("x")).map(|number| Op::Set(Variable(number))),
        )),
        preceded(word("edge"), edge).map(|(slot, axis, upper)| Op::Edge {
            slot: slot as usize,
            axis,
            upper,
        }),
        preceded(word("print"), string).map(|text| Op::Print(text.into())),
    ))
    .parse_next(input)
}

fn gpu_op(input: &mut Text) -> ModalResult<GpuOp> {
    use GpuOp::*;
    let bare = [
        NoLimit,
        ActiveLanes,
        Ballot,
        Any,
        Shuffle,
        CountOnes,
        HighestBit,
        SubgroupBarrier,
        WorkgroupBarrier,
        IsLive,
        Iteration,
    ];
    alt((
        preceded(word("input"), named).map(Input),
        preceded(word("read"), address).map(Read),
        preceded(word("write"), address).map(Write),
        preceded(word("atomic"), (named, address)).map(|(how, to)| Atomic(to, how)),
        (total, named, address).map(|(number, how, to)| Total(to, how, number)),
        one_of(bare),
    ))
    .parse_next(input)
}

fn route(input: &mut Text) -> ModalResult<Route> {
    alt((
        total.map(Route::Total),
        one_of([Route::Runs, Route::Uniform, Route::Overlaps, Route::Direct]),
    ))
    .parse_next(input)
}

fn total(input: &mut Text) -> ModalResult<u32> {
    terminated(numbered("total("), ")").parse_next(input)
}

fn address(input: &mut Text) -> ModalResult<Address> {
    let array = (numbered("w"), preceded("/", dec_uint), preceded("/", named));
    let memory = alt((
        numbered("s").map(|slot| Space::Slot(slot as usize)),
        array.map(|(id, len, ty)| Space::Workgroup(WorkgroupArray { id, len, ty })),
        one_of([Space::Global, Space::Arguments]),
        one_of([Space::Workspace, Space::Faults, Space::Prints, Space::Counters]),
    ));
    separated_pair(memory, "@", dec_int).map(|(memory, at)| memory.at(at)).parse_next(input)
}

fn memory_access(input: &mut Text) -> ModalResult<(Op, Values)> {
    let op = alt((
        preceded(word("load"), component).map(Op::Load),
        preceded(word("logged"), component).map(Op::Logged),
        preceded(word("store"), component).map(Op::Store),
        preceded(word("fetch_add"), component).map(Op::FetchAdd),
        preceded(word("accumulate"), (named, component)).map(|(how, to)| Op::Accumulate(to, how)),
        preceded(word("share"), (named, component)).map(|(how, of)| Op::Share(of, how)),
        preceded(word("rescale"), (named, component)).map(|(how, to)| Op::Rescale(to, how)),
        preceded(word("routed"), (route, named, component))
            .map(|(route, how, to)| Op::Gpu(GpuOp::Routed(to, how, route))),
        preceded(word("structure"), (named, component)).map(|(what, of)| Op::Structure(of, what)),
    ));
    let (op, indices, written) =
        (op, bracketed(value), opt(preceded(sign(","), value))).parse_next(input)?;
    Ok((op, indices.into_iter().chain(written).collect()))
}

/// The operations whose operands come before the rest.
fn special(input: &mut Text) -> ModalResult<(Op, Values)> {
    let quantise = (word("quantise"), values, word("to"), format);
    let assert = (word("assert"), values, word("else"), failure);
    alt((
        quantise.map(|(_, operands, _, format)| (Op::Quantise(format), operands)),
        assert.map(|(_, operands, _, failure)| (Op::Assert(failure.into()), operands)),
    ))
    .parse_next(input)
}

fn failure(input: &mut Text) -> ModalResult<Failure> {
    let line = || index.map(|line| Source { file: "ir", line: line as u32 });
    alt((
        string.map(Failure::Message),
        preceded(word("singular"), string).map(|reason| Failure::Singular(intern(&reason))),
        preceded(word("out_of_bounds"), (component, word("axis"), index))
            .map(|(component, _, axis)| Failure::OutOfBounds { component, axis }),
        preceded(word("outside"), (string, word("axis"), index, extent))
            .map(|(field, _, axis, extent)| Failure::Outside { field, axis, extent }),
        word("division_by_zero").value(Failure::DivisionByZero),
        preceded(
            word("race"),
            (component, access_kind, word("against"), access_kind, word("on line"), line()),
        )
        .map(|(component, this, _, other, _, other_source)| Failure::Race {
            component,
            this,
            other,
            other_source,
        }),
        preceded(
            word("shared_race"),
            (access_kind, word("against"), access_kind, word("on line"), line()),
        )
        .map(|(this, _, other, _, other_source)| Failure::SharedRace {
            this,
            other,
            other_source,
        }),
        preceded(word("not_finite"), bracketed(line())).map(Failure::NotFinite),
    ))
    .parse_next(input)
}

fn access_kind(input: &mut Text) -> ModalResult<AccessKind> {
    alt((
        word("load").value(AccessKind::Load),
        word("store").value(AccessKind::Store),
        word("fetch_add").value(AccessKind::FetchAdd),
        preceded(word("accumulate"), named).map(AccessKind::Accumulate),
    ))
    .parse_next(input)
}

fn format(input: &mut Text) -> ModalResult<Format> {
    let bits = || delimited("(", dec_uint, ")");
    let steps = || delimited("(", separated_pair(dec_uint, ",", token.parse_to()), ")");
    alt((
        word("f16").value(Format::F16),
        word("bf16").value(Format::BF16),
        preceded(sign("int"), bits()).map(Format::int),
        preceded(sign("uint"), bits()).map(Format::uint),
        preceded(sign("fixed"), steps()).map(|(bits, range)| Format::fixed(bits, range)),
        preceded(sign("ufixed"), steps()).map(|(bits, range)| Format::ufixed(bits, range)),
    ))
    .parse_next(input)
}

fn constant(ty: Type, text: &str) -> Option<Constant> {
    match ty {
        Type::Bool => text.parse().ok().map(Constant::bool),
        Type::F32 => text.parse::<f32>().ok().map(|value| Constant::from_f64(ty, value.into())),
        Type::F64 => text.parse().ok().map(|value| Constant::from_f64(ty, value)),
        _ => text.parse().ok().map(|value| Constant::from_i64(ty, value)),
    }
}

fn definitions(input: &mut Text) -> ModalResult<Values> {
    let typed: Vec<_> = separated(1.., separated_pair(value, ":", named), ",").parse_next(input)?;
    typed.iter().for_each(|&(value, ty)| input.state.declare(value.0, ty));
    Ok(typed.into_iter().map(|(value, _)| value).collect())
}

fn bound(input: &mut Text) -> ModalResult<Bound> {
    let number = preceded(space0, dec_int).map(Bound::Const);
    alt((
        number,
        preceded(word("argument"), index).map(Bound::Argument),
        component.map(Bound::Cell),
    ))
    .parse_next(input)
}

fn extent(input: &mut Text) -> ModalResult<Extent> {
    let (start, end): (i32, i32) =
        preceded(space0, separated_pair(dec_int, "..", dec_int)).parse_next(input)?;
    Ok(Extent { start, len: (end - start) as usize })
}

fn component(input: &mut Text) -> ModalResult<Component> {
    let (slot, index) = separated_pair(numbered("s"), ".", dec_uint).parse_next(input)?;
    Ok(Component { slot: slot as usize, index })
}

fn value(input: &mut Text) -> ModalResult<Value> {
    numbered("v").map(Value).parse_next(input)
}

fn values(input: &mut Text) -> ModalResult<Values> {
    list(value).map(Values::from_vec).parse_next(input)
}

fn index(input: &mut Text) -> ModalResult<usize> {
    preceded(space0, dec_uint).parse_next(input)
}

/// One of the variants of an enum, by the name that is printed for it.
fn named<T: VariantArray + Copy + std::fmt::Debug>(input: &mut Text) -> ModalResult<T> {
    one_of(T::VARIANTS).parse_next(input)
}

fn one_of<'a, T: Clone + std::fmt::Debug>(
    choices: impl AsRef<[T]>,
) -> impl Parser<Text<'a>, T, Failed> {
    token.verify_map(move |text| choices.as_ref().iter().find(|one| name_of(one) == text).cloned())
}

/// Text between double quotes, which holds none itself.
fn string(input: &mut Text) -> ModalResult<String> {
    delimited(sign("\""), take_till(0.., '"'), "\"").map(String::from).parse_next(input)
}

/// A name or a number.
fn token<'a>(input: &mut Text<'a>) -> ModalResult<&'a str> {
    preceded(space0, take_while(1.., |c: char| c.is_alphanumeric() || "_.-".contains(c)))
        .parse_next(input)
}

/// White space and comments, over any number of lines.
fn blank(input: &mut Text) -> ModalResult<()> {
    repeat(0.., alt((multispace1, preceded("//", till_line_ending)))).parse_next(input)
}

fn sign<'a>(text: &'static str) -> impl Parser<Text<'a>, &'a str, Failed> {
    preceded(space0, text)
}

/// As `sign`, where no letter or digit may follow.
fn word<'a>(text: &'static str) -> impl Parser<Text<'a>, &'a str, Failed> {
    terminated(
        sign(text),
        take_while(0.., |c: char| c.is_alphanumeric() || c == '_').verify(str::is_empty),
    )
}

fn numbered<'a>(prefix: &'static str) -> impl Parser<Text<'a>, u32, Failed> {
    preceded(sign(prefix), dec_uint)
}

fn list<'a, T>(item: impl Parser<Text<'a>, T, Failed>) -> impl Parser<Text<'a>, Vec<T>, Failed> {
    separated(0.., item, ",")
}

fn bracketed<'a, T>(
    item: impl Parser<Text<'a>, T, Failed>,
) -> impl Parser<Text<'a>, Vec<T>, Failed> {
    delimited(sign("["), list(item), sign("]"))
}
