//! Writes to cells that lie side by side, as whole vectors.
//!
//! The adjoint of a stencil adds to neighbours along the lanes. Done one by one, each such add would
//! load part of what the last had just stored, and stall. So they are shifted into place and added
//! once, and the lanes that stick out are carried over to the next vector.

use std::collections::BTreeMap;

use inkwell::{IntPredicate, values::InstructionOpcode::*};

use super::{CellScalars, Group, VectorEmitter, WriteKind};
use crate::{
    codegen::{
        cpu::{
            emit::{
                address::{Cells, displacement},
                load::masked_arguments,
            },
            groups::CellWrite,
        },
        llvm::{Local, Val},
    },
    ir::{AccessKind, Binary, Constant, Type},
};

/// The terms for the first `cells` cells at an address.
pub struct Carry<'ctx> {
    target: WriteKind<'ctx>,
    /// Null while there are none.
    address: Local<'ctx>,
    terms: Vec<Option<Local<'ctx>>>,
    cells: usize,
}

impl<'ctx> VectorEmitter<'_, 'ctx> {
    pub(super) fn write_consecutive(
        &mut self,
        target: WriteKind<'ctx>,
        group: &Group,
        cell: &CellWrite,
        can_wait: bool,
    ) {
        let (layout, lanes) = (self.strategy.task.layout(target.slot), self.strategy.lanes as i64);
        let at = |cell: &CellWrite| displacement(layout, &cell.place);
        let around: Vec<_> =
            group.cells.iter().filter(|other| (at(other) - at(cell)).abs() < lanes).collect();
        // A run is the cells, less than half a vector on, that have the same one as their first.
        let least = |a: &CellWrite| {
            around.iter().map(|b| at(b)).filter(|b| (at(a) - b).abs() < lanes / 2).min()
        };
        let joins = |other: &&CellWrite| {
            let merges =
                can_wait && self.mask.is_none() && other.values.keys().eq(cell.values.keys());
            other.last == cell.last || merges && least(other) == least(cell)
        };
        let mut run: Vec<_> = around.iter().copied().filter(joins).collect();
        if run.iter().any(|other| other.last > cell.last) {
            return;
        }
        run.sort_by_key(|cell| at(cell));
        let Cells::Consecutive(first) = self.cells(target.slot, &run[0].place, target.ty) else {
            unreachable!("the cells of a group have the same bases")
        };
        let shift = |cell: &CellWrite| (at(cell) - at(run[0])) as usize;
        let overhang = shift(run[run.len() - 1]);
        let target = self.aim(target, first, [0, lanes - 1 + overhang as i64]);

        let rows: Vec<_> = run.iter().map(|&cell| (shift(cell), self.rows(target, cell))).collect();
        for (number, row) in rows[0].1.iter().enumerate() {
            let start = self.cell_address(
                self.e.offset_by(target.buffer, row.start as i64),
                first,
                target.stride,
            );
            self.prefetch(target.slot, &cell.place, start, target.stride);
            let row = match rows.len() {
                1 => row.values.clone(),
                _ => self.merge(
                    target,
                    start,
                    &Vec::from_iter(rows.iter().map(|(by, rows)| (*by, &rows[number]))),
                    overhang,
                ),
            };
            self.write_vectors(target, start, &row, self.mask);
        }
    }

    /// The strided cells of a group that lie within one step are written as one wider cell.
    pub(super) fn write_strided(&self, target: WriteKind<'ctx>, group: &Group) {
        let mut wide_cells = BTreeMap::new();
        for cell in &group.cells {
            let Cells::Strided { first, step, skipped } =
                self.cells(target.slot, &cell.place, target.ty)
            else {
                unreachable!("the cells of a group have the same bases")
            };
            for CellScalars { start, values } in self.rows(target, cell) {
                let key = (self.step_to(group, cell) - skipped as i64, start);
                let (_, _, all) = wide_cells
                    .entry(key)
                    .or_insert_with(|| (first, step, vec![None; step * values.len()]));
                all[skipped * values.len()..][..values.len()].copy_from_slice(&values);
            }
        }
        for ((_, start), (first, step, values)) in wide_cells {
            let target = self.aim(target, first, [0, (self.strategy.lanes * step) as i64 - 1]);
            let array = self.e.offset_by(target.buffer, start as i64);
            self.write_vectors(
                target,
                self.cell_address(array, first, target.stride),
                &values,
                self.mask,
            );
        }
    }

    /// The sum of the rows, each shifted by its cells, and of what the last vector carried over.
    fn merge(
        &mut self,
        target: WriteKind<'ctx>,
        start: Val<'ctx>,
        rows: &[(usize, &CellScalars<'ctx>)],
        overhang: usize,
    ) -> Vec<Option<Val<'ctx>>> {
        let (e, lanes, zeros) = (&self.e, self.strategy.lanes, self.zeros(target.ty));
        let none = e.constants(vec![e.memory_type(target.ty).const_zero(); lanes]);
        let terms = rows[0].1.values.iter().map(|value| value.map(|_| e.local(none))).collect();
        let carry = Carry {
            target,
            address: e.local(e.pointer_type().const_zero()),
            terms,
            cells: overhang,
        };
        let after = e.begin_if(e.differ(e.get(carry.address), start));
        self.flush_carry(&carry);
        e.fall_into(after);

        let add = |a, b| e.binary(Binary::Add, target.ty, a, b);
        let merged = carry.terms.iter().enumerate().map(|(position, &carried)| {
            let terms =
                || rows.iter().filter_map(|&(by, row)| Some((lanes - by, row.values[position]?)));
            let inside = terms()
                .map(|(from, term)| e.shuffle(zeros, term, from..from + lanes))
                .fold(e.get(carried?), add);
            let outside =
                terms().skip(1).map(|(from, term)| e.shuffle(term, zeros, from..from + lanes));
            e.set(carried?, outside.reduce(add)?);
            Some(inside)
        });
        let merged = merged.collect();
        e.set(carry.address, e.offset_by(start, (lanes * target.stride) as i64));
        self.carries.push(carry);
        merged
    }

    pub(in super::super) fn flush_carry(&self, carry: &Carry<'ctx>) {
        let (e, address) = (&self.e, self.e.get(carry.address));
        let after = e.begin_if(e.differ(address, e.pointer_type().const_zero()));
        let mask = e.constants(
            (0..self.strategy.lanes).map(|lane| e.constant(Constant::bool(lane < carry.cells))),
        );
        let terms: Vec<_> =
            carry.terms.iter().map(|terms| terms.map(|terms| e.get(terms))).collect();
        self.write_vectors(carry.target, address, &terms, Some(mask));
        carry.terms.iter().flatten().for_each(|&terms| e.set(terms, self.zeros(carry.target.ty)));
        e.fall_into(after);
    }

    pub(super) fn write_vectors(
        &self,
        target: WriteKind<'ctx>,
        start: Val<'ctx>,
        row: &[Option<Val<'ctx>>],
        mask: Option<Val<'ctx>>,
    ) {
        let (e, lanes, stride, size) = (&self.e, self.strategy.lanes, row.len(), target.ty.size());
        let mut vectors = self.interleave(&Vec::from_iter(
            row.iter().map(|value| value.unwrap_or(self.zeros(target.ty))),
        ));
        if let AccessKind::Accumulate(how) = target.touch {
            for (new, old) in vectors.iter_mut().zip(self.load_vectors(
                target.slot,
                start,
                target.ty,
                stride,
                mask,
            )) {
                *new = e.binary(how.operation(), target.ty, old, *new);
            }
        }
        let store = |mask: Option<Val<'ctx>>| {
            for (number, &vector) in vectors.iter().enumerate() {
                let address = e.offset_by(start, (number * lanes * size) as i64);
                if mask.is_none() && row.iter().all(Option::is_some) {
                    e.store(address, vector, size);
                    continue;
                }
                let scalars = number * lanes..(number + 1) * lanes;
                let wanted = e.constants(
                    scalars.clone().map(|k| e.constant(Constant::bool(row[k % stride].is_some()))),
                );
                let wanted = mask.map_or(wanted, |mask| {
                    e.op(And, wanted, e.shuffle(mask, mask, scalars.map(|k| k / stride)))
                });
                let arguments = masked_arguments(e, &[vector, address], &[wanted]);
                e.call("llvm.masked.store", &[vector.get_type(), e.pointer_type()], &arguments);
            }
        };
        let Some(mask) = mask.filter(|_| stride > 1 || !self.target.has_cheap_masks) else {
            return store(mask);
        };
        let is_full =
            e.compare(IntPredicate::EQ, self.bits(mask), e.int(Type::I32, (1 << lanes) - 1));
        let (partial, after) = (e.begin_if(e.likely(is_full)), e.block());
        store(None);
        e.leave(after, partial);
        store(Some(mask));
        e.fall_into(after);
    }
}
