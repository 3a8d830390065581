//! Copies the body of a stencil for one cell of a strip, with its accesses redirected to the tile.
//!
//! A cell outside the task's domain runs the body too, with its indices clamped, and keeps its old values. Short
//! branches become selects. So the cells of a strip need no branch between them, and their loads wait together.

use super::{
    roles::TileSource,
    stencil::Stencil,
    view::{Strip, TileView, address_in, clamp},
};
use crate::{
    analysis::Interval,
    ir::{
        Block, Builder, Component, GpuOp, Op, Reduction, Space, Stmt, ValueMap, Values, Variable,
    },
    lower::{formula::Num, gpu::location::argument_from},
};

/// Both arms of a branch are run if neither has more statements.
const SHORT_ARM: usize = 24;

pub struct Iteration<'i, 'b> {
    pub tile: &'i TileView<'i, 'b>,
    pub stencil: &'i Stencil,
    /// The number of the operand in the first slot.
    pub first: usize,
    /// By operand.
    pub strips: &'i [Strip<Variable>],
    /// The address of each slot, and then the arguments.
    pub words: &'i [Num<'b>],
    pub cell: usize,
}

impl<'b> Iteration<'_, 'b> {
    pub fn run(&self) {
        let on_grid = [0, 1].map(|side| clamp(self.tile.index(self.cell, side), self.domain(side)));
        let indices = self.tile.members.iter().chain(&on_grid).map(|index| index.value);
        let (body, mut map) = (&self.stencil.task.body, ValueMap::default());
        map.bind(&body.params, &Vec::from_iter(indices));
        self.statements(body, &mut map, self.tile.is_in(self.cell, |side| self.domain(side)));
    }

    fn domain(&self, side: usize) -> Interval {
        self.stencil.domain[self.stencil.first_axis() + side]
    }

    /// Gives what the block yields. Its writes count only if it `runs`.
    fn statements(&self, block: &Block, map: &mut ValueMap, runs: Num<'b>) -> Values {
        let (f, task) = (self.tile.f, &self.stencil.task);
        for stmt in &block.stmts {
            f.build(|b| b.source = stmt.source);
            let operands =
                Vec::from_iter(map.all(&stmt.operands).into_iter().map(|own| f.num(own)));
            let result = match stmt.op {
                Op::Argument(k) => {
                    argument_from(self.words[task.slots.len() + k], task.ty(stmt.result()))
                }
                Op::Load(component) => self.load(component, stmt, &operands),
                Op::Store(component) | Op::Accumulate(component, _) => {
                    let how = if let Op::Accumulate(_, how) = stmt.op { Some(how) } else { None };
                    self.write(component, how, operands[operands.len() - 1], runs);
                    continue;
                }
                Op::If if stmt.blocks.iter().all(|arm| arm.size() <= SHORT_ARM) => {
                    let arms = [(0, operands[0]), (1, !operands[0])];
                    let [then, otherwise] = arms
                        .map(|(arm, holds)| self.statements(&stmt.blocks[arm], map, runs & holds));
                    let select = |(a, b)| operands[0].select(f.num(a), f.num(b)).value;
                    map.bind(
                        &stmt.results,
                        &Vec::from_iter(then.into_iter().zip(otherwise).map(select)),
                    );
                    continue;
                }
                _ => {
                    self.copy(stmt, map, runs);
                    continue;
                }
            };
            map.bind(&stmt.results, &[result.value]);
        }
        map.all(&block.yields)
    }

    /// A stencil has no loops, so its blocks have no parameters.
    fn copy(&self, stmt: &Stmt, map: &mut ValueMap, runs: Num<'b>) {
        let (f, task) = (self.tile.f, &self.stencil.task);
        let blocks = Vec::from_iter(stmt.blocks.iter().map(|arm| {
            f.build(Builder::open);
            let yields = self.statements(arm, map, runs);
            f.build(|b| b.close(Values::new(), yields))
        }));
        let results = f.build(|b| {
            let results = stmt.results.iter().map(|&result| b.fresh(task.ty(result))).collect();
            b.nest(stmt.op.clone(), &map.all(&stmt.operands), blocks, results)
        });
        map.bind(&stmt.results, &results);
    }

    fn load(
        &self,
        Component { slot, index }: Component,
        stmt: &Stmt,
        indices: &[Num<'b>],
    ) -> Num<'b> {
        let Self { tile, stencil, cell, .. } = *self;
        let (f, layout, ty) = (tile.f, stencil.task.layout(slot), stencil.task.ty(stmt.result()));
        if stencil.uses[slot].is_none() {
            let address = address_in(self.words[slot], layout, index, indices);
            return f.emit(GpuOp::Read(Space::Global.at(0)), &[address], ty);
        }
        let (mut place, mut offsets, mut is_clamped) = (tile.local, [cell as i64, 0], false);
        for side in 0..2 {
            let axis = indices.len() - 2 + side;
            let near = stencil.near[&stmt.operands[axis]];
            if tile.is_interior || !near.is_clamped(self.domain(side)) {
                offsets[side] += near.offset as i64;
            } else {
                let radius = tile.period.radius(side) as i128;
                let padded =
                    Interval { low: -radius, high: tile.shape.sides[side] as i128 + radius - 1 };
                (place[side], offsets[side]) =
                    (clamp(indices[axis] - tile.corner[side], padded), 0);
                is_clamped = true;
            }
        }
        let own = &self.strips[self.first + slot][index];
        match usize::try_from(offsets[0]).ok().and_then(|row| own.get(row)) {
            Some(&variable) if offsets[1] == 0 && !is_clamped => f.get(variable),
            _ => {
                let array = tile.array(self.first + slot, index).expect("neighbours are shared");
                let (from, offset) = tile.element(array, place, offsets);
                f.emit(GpuOp::Read(from), &[offset], ty)
            }
        }
    }

    fn write(
        &self,
        Component { slot, index }: Component,
        how: Option<Reduction>,
        value: Num<'b>,
        runs: Num<'b>,
    ) {
        let Self { tile, cell, .. } = *self;
        let (f, operand) = (tile.f, &tile.period.operands[self.first + slot]);
        let combined = |old: &dyn Fn() -> Num<'b>| {
            how.map_or(value, |how| old().binary(how.operation(), value))
        };
        if operand.source != TileSource::Memory {
            let variable = self.strips[self.first + slot][index][cell];
            f.set(variable, runs.select(combined(&|| f.get(variable)), f.get(variable)));
        } else {
            let (first, row) = tile.strip_in(operand, self.words[slot], index);
            let at = Space::Global.at(row * cell as i64);
            f.when(runs & tile.is_owned(cell), || {
                f.effect(
                    GpuOp::Write(at),
                    &[first, combined(&|| f.emit(GpuOp::Read(at), &[first], value.ty()))],
                );
            });
        }
    }
}
