//! Makes the statements of kernels, and decides how each parallel loop may use each field.

use std::ops::Range;

use super::Generator;
use crate::random_programs::program::*;

/// The register of the slot that an iteration took from the counter. Nothing else assigns to it.
pub const SLOT: usize = INT_REGISTERS - 1;
/// The most passes that nested loops make in one iteration.
const MAX_PASSES: usize = 300;

/// For each axis the index to use, or `None` for any.
pub type Pattern = Vec<Option<Int>>;

/// The accesses to a field that cannot race with each other.
#[derive(Clone, Default)]
pub struct Role {
    pub reads: Vec<Pattern>,
    pub writes: Vec<(How, Pattern)>,
}

#[derive(Clone, Default)]
pub struct Scope {
    /// By field.
    pub roles: Vec<Role>,
    /// What each `Int::Index` lies in.
    pub indices: Vec<Range<i32>>,
    /// In an energy, a rule or a call.
    pub is_pure: bool,
    pub may_draw: bool,
    pub last_written: Option<usize>,
    may_break: bool,
    may_continue: bool,
    /// How often an iteration may get here, less one.
    repeats: usize,
}

impl Role {
    fn owning(pattern: Pattern) -> Self {
        let hows = [How::Set, How::Set, How::Set, How::Add, How::Add, How::Min, How::Max];
        Self { writes: hows.map(|how| (how, pattern.clone())).into(), reads: vec![pattern] }
    }
}

impl Generator {
    /// Runs `make` in a scope that `enter` adjusts.
    pub fn within<R>(
        &mut self,
        enter: impl FnOnce(&mut Scope),
        make: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = self.scope.clone();
        enter(&mut self.scope);
        let made = make(self);
        self.scope = Scope { last_written: self.scope.last_written, ..outer };
        made
    }

    pub fn kernel_body(&mut self) -> Vec<Stmt> {
        let anywhere = |field: &Field| Role::owning(vec![None; field.axes.len()]);
        self.scope.roles = self.program.fields.iter().map(anywhere).collect();
        self.scope.roles[self.permutation].writes.clear();
        self.scope.may_draw = self.program.draws;
        let mut body = Vec::new();
        let loops = self.dice.pick(&[0, 1, 1, 1, 1, 1, 1, 1, 2, 2, MAX_PARALLEL_LOOPS]);
        for number in 1..=loops {
            if self.dice.percent(30) {
                body.extend(self.statements(1));
            }
            body.push(self.within(|_| (), |this| this.parallel(number)));
        }
        if loops == 0 || self.dice.percent(10) {
            body.extend(self.task_body());
        }
        body
    }

    fn task_body(&mut self) -> Vec<Stmt> {
        let mut body = vec![Stmt::Assign(self.dice.below(2), self.float(1))];
        body.extend(self.statements(3));
        let register = Float::Register(self.dice.below(2));
        body.extend(self.write(Some(register)));
        body
    }

    fn parallel(&mut self, number: usize) -> Stmt {
        let line = self.program.line.clone();
        let shaped = self.dice.pick(&self.fields_where(|field| !field.axes.is_empty()));
        let mut ranges = self.program.fields[shaped].axes.clone();
        self.scope.may_draw &= ranges == [line.clone()];
        self.scope.may_continue = true;
        let mut domain = Vec::new();
        for range in &mut ranges {
            let takes_end = *range == line && self.dice.percent(12);
            if range.len() > 2 && !takes_end && self.dice.percent(35) {
                *range = range.start + 1..range.end - 1;
            }
            let (start, end, ends) =
                (range.start.into(), range.end.into(), range.start..range.end + 1);
            domain.push(match self.dice.below(20) {
                _ if takes_end => start..Int::End,
                0 => start..self.int(1).plus(range.end - 3).clamped(&ends),
                1 => self.int(1).clamped(&ends)..end,
                _ => start..end,
            });
        }
        self.scope.indices = ranges;

        let mut body = Vec::new();
        let has_slots = self.limits.fetches_in_order && domain.len() == 1 && self.dice.percent(8);
        let is_coloured = self.dice.percent(10);
        self.scope.roles =
            (0..self.program.fields.len()).map(|k| self.role(k, has_slots, is_coloured)).collect();
        if let Some([a, b]) = self.twins {
            self.scope.roles[b] = self.scope.roles[a].clone();
        }
        if is_coloured {
            let sum =
                (0..domain.len()).fold(Int::Step, |sum, k| sum.with(IntOp::Add, Int::Index(k)));
            let is_odd = Test::EqualInt([sum.with(IntOp::And, 1), 1.into()].into());
            body.push(Stmt::If(is_odd, vec![Stmt::Continue], Vec::new()));
        }
        if has_slots {
            self.scope.roles[self.counter] = Role::default();
            body.push(Stmt::FetchInt(SLOT, Place(self.counter, Vec::new()), 1.into()));
        }
        body.extend(self.task_body());
        Stmt::Parallel(number, domain, body)
    }

    fn role(&mut self, field: usize, has_slots: bool, is_coloured: bool) -> Role {
        let axes = self.program.fields[field].axes.clone();
        let anywhere = vec![None; axes.len()];
        let read_only = Role { reads: vec![anywhere.clone()], writes: Vec::new() };
        let reducing = |how| Role { reads: Vec::new(), writes: vec![(how, anywhere.clone())] };
        match self.dice.below(100) {
            _ if field == self.permutation => read_only,
            0..25 => read_only,
            25..38 => reducing(How::Add),
            38..41 => reducing(self.dice.pick(&[How::Min, How::Max])),
            _ => self.ownership(&axes, has_slots, is_coloured).unwrap_or(read_only),
        }
    }

    /// Gives each iteration elements of its own, if the field has an axis for each parallel one.
    fn ownership(
        &mut self,
        axes: &[Range<i32>],
        has_slots: bool,
        is_coloured: bool,
    ) -> Option<Role> {
        let (mut own, mut straight) = (vec![None; axes.len()], Vec::new());
        for (k, range) in self.scope.indices.clone().into_iter().enumerate() {
            let fits = |&axis: &usize| own[axis].is_none() && axes[axis].len() >= range.len();
            let axis = self.dice.try_pick((0..axes.len()).filter(fits))?;
            let (extent, index) = (&axes[axis], Int::Index(k));
            let is_inside = extent.start <= range.start && range.end <= extent.end;
            let moved = index.clone().plus(if is_inside { 0 } else { extent.start - range.start });
            own[axis] = Some(match self.dice.below(20) {
                0..10 if has_slots => Int::Register(SLOT).wrapped(extent),
                0 => Int::from(extent.start + extent.end - 1).with(IntOp::Sub, moved),
                1 => index.with(IntOp::Add, Int::Step).wrapped(extent),
                2 | 3 if *extent == self.program.line => {
                    Int::Load(Place(self.permutation, vec![moved]))
                }
                4..10 if extent.len() >= 2 * range.len() => {
                    index.with(IntOp::Mul, 2).plus(extent.start - 2 * range.start)
                }
                _ => {
                    straight.push(axis);
                    moved
                }
            });
        }
        let mut others = Vec::new();
        if own[0].is_none() && axes[0] == self.times && self.dice.percent(75) {
            own[0] = Some(Int::Step.plus(1));
            others.push([Some(Int::Step)].into_iter().chain(vec![None; axes.len() - 1]).collect());
        }
        for axis in straight.into_iter().filter(|_| is_coloured) {
            let (mut neighbour, side) = (own.clone(), self.dice.pick(&[-1, 1]));
            neighbour[axis] = own[axis].clone().map(|index| index.plus(side).clamped(&axes[axis]));
            others.push(neighbour);
        }
        let mut role = Role::owning(own);
        role.reads.extend(others);
        Some(role)
    }

    pub fn statements(&mut self, depth: usize) -> Vec<Stmt> {
        (0..self.dice.pick(&[1, 2, 2, 3])).filter_map(|_| self.statement(depth)).collect()
    }

    fn statement(&mut self, depth: usize) -> Option<Stmt> {
        let (register, is_pure) = (self.dice.below(FLOAT_REGISTERS), self.scope.is_pure);
        let fetches = self.limits.fetches_in_order && !is_pure;
        Some(match self.dice.below(100) {
            0..10 if depth > 0 => {
                let (test, then) = (self.test(1), self.statements(depth - 1));
                let otherwise = self.dice.percent(35).then(|| self.statements(depth - 1));
                Stmt::If(test, then, otherwise.unwrap_or_default())
            }
            10..24 if depth > 0 => self.repeat(depth - 1),
            24..28 if depth > 0 && !is_pure => self.within(
                |scope| (scope.is_pure, scope.may_break, scope.may_continue) = (true, false, false),
                |this| {
                    let body = this.dice.percent(50).then(|| this.statements(depth - 1));
                    let product = Float::Register(0).with(Binary::Mul, this.float(2));
                    Stmt::Gradient(body.unwrap_or_default(), product.apply(Unary::Sin))
                },
            ),
            94..100 if depth > 0 => self.within(
                |scope| {
                    (scope.is_pure, scope.may_break, scope.may_continue) = (true, false, false);
                    scope.roles.fill(Role::default());
                },
                |this| Stmt::Call(this.statements(depth - 1)),
            ),
            28..36 if self.scope.may_break => self.jump(Stmt::Break),
            36..40 if self.scope.may_continue => self.jump(Stmt::Continue),
            40..44 => Stmt::AssignInt(self.dice.below(SLOT), self.int(2)),
            44..49 => Stmt::AssignEntry(self.index(&(0..ARRAY_LEN as i32)), self.float(1)),
            49..52 if !is_pure => {
                let (how, place) = self.target(false)?;
                match how {
                    How::Add if fetches => Stmt::FetchInt(0, place, self.dice.within(1..3).into()),
                    _ => Stmt::WriteInt(how, place, self.int(1).with(IntOp::Rem, 7)),
                }
            }
            52..55 if fetches => {
                let (_, place) = self.target(true).filter(|(how, _)| *how == How::Add)?;
                Stmt::Fetch(register, place, self.tame_float())
            }
            55..80 if !is_pure => return self.write(None),
            _ => {
                let mixed = Float::Register(register).with(Binary::Add, self.float(1));
                let op = self.dice.pick(&[Unary::Sin, Unary::Tanh, Unary::Neg]);
                Stmt::Assign(
                    register,
                    if self.dice.percent(60) { mixed.apply(op) } else { self.tame_float() },
                )
            }
        })
    }

    fn jump(&mut self, jump: Stmt) -> Stmt {
        let before = self.dice.percent(30).then(|| self.statement(0)).flatten();
        Stmt::If(self.test(1), before.into_iter().chain([jump]).collect(), Vec::new())
    }

    /// Lengths cross 16 and 256, where the reverse pass adds a level of checkpoints.
    fn repeat(&mut self, depth: usize) -> Stmt {
        let passes = self.scope.repeats + 1;
        let room = if self.is_large { 4 } else { MAX_PASSES } / passes;
        let usual = self.dice.within(2..5) as usize;
        let len = match self.dice.below(100) {
            0 => 260,
            1..7 => self.dice.within(16..36) as usize,
            _ => usual,
        };
        let (len, start) = (len.min(room).max(1), self.dice.pick(&[0, 0, 1, -2]));
        let is_while = self.dice.percent(20);
        let range = if is_while { 0..len as i32 } else { start..start + len as i32 };
        let ends = range.start..range.end + 1;
        let outer = self.dice.try_pick((0..self.scope.indices.len()).map(Int::Index));
        let span = match (self.dice.below(10), outer) {
            (0..3, Some(outer)) => start.into()..outer.with(IntOp::Min, range.end),
            (3, Some(outer)) => outer.clamped(&ends)..range.end.into(),
            (4..7, _) => start.into()..self.int(1).plus(range.end - 4).clamped(&ends),
            _ => start.into()..range.end.into(),
        };
        let test = self.test(1);
        let enter = |scope: &mut Scope| {
            scope.indices.push(range);
            (scope.may_break, scope.may_continue, scope.repeats) = (true, true, passes * len - 1);
        };
        let body = self.within(enter, |this| this.statements(depth));
        if is_while { Stmt::While(test, len as i32, body) } else { Stmt::Repeat(span, body) }
    }

    fn target(&mut self, is_float: bool) -> Option<(How, Place)> {
        let fields = self.fields_where(|field| field.is_float() == is_float);
        let roles = &self.scope.roles;
        let field =
            self.dice.try_pick(fields.into_iter().filter(|&k| !roles[k].writes.is_empty()))?;
        let (how, pattern) = self.dice.pick(&roles[field].writes);
        Some((how, self.place(field, pattern)))
    }

    fn write(&mut self, term: Option<Float>) -> Option<Stmt> {
        let (how, place) = self.target(true)?;
        let (fields, roles, first) = (&self.program.fields, &self.scope.roles, place.0);
        let is_shared =
            |k: usize| roles[k].reads.is_empty() && roles[k].writes.iter().any(|w| w.0 == how);
        let is_alike = |&k: &usize| {
            fields[k].is_float()
                && fields[k].axes == fields[first].axes
                && (is_shared(k) || roles[k].writes == roles[first].writes)
        };
        let alike = (first..fields.len()).take_while(is_alike).count();
        let width = if self.dice.percent(50) { alike.min(4) } else { 1 };
        let mut values: Vec<_> = (0..width).map(|_| self.tame_float()).collect();
        if let Some(term) = term {
            values[0] = term.apply(Unary::Sin).with(Binary::Add, values[0].clone());
        }
        self.scope.last_written = Some(first);
        Some(Stmt::Write(how, place, values))
    }
}
