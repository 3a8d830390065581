//! A long plan, with its repetitions rolled into loops. Its size does not grow with the number of passes, but
//! for the arguments that neither stay the same nor count up.
//!
//! ```text
//! reset; push(0); move; push(1); move; ...; push(99); move   =>   reset; for k in 0..100 { push(k); move }
//! ```
//!
//! A *position* is the number that an action would have in the unrolled plan.

use std::{borrow::Cow, ops::Range, rc::Rc};

use super::{Action, Arguments, Step, reroll::Reroller};

#[derive(Clone, Default)]
pub struct RolledPlan {
    /// Each with the position of its first action.
    loops: Vec<(usize, Loop)>,
    len: usize,
}

/// Actions that do not repeat are a loop with one pass.
#[derive(Clone)]
pub struct Loop {
    /// With the arguments of the first pass.
    pub body: Vec<Action>,
    pub passes: usize,
    /// One for each argument in the body, in order, if there are several passes.
    pub(super) columns: Vec<Column>,
    /// By action, and then for the end of the body: the columns before it.
    first_columns: Vec<usize>,
}

/// The value of one argument in each pass.
#[derive(Clone)]
pub(super) enum Column {
    Linear { first: u64, step: u64 },
    Table(Vec<u64>),
}

/// Actions of a loop that become one.
#[derive(Clone)]
pub(super) struct Group {
    /// Their numbers. Those past the end of the body belong to its next pass.
    pub members: Vec<usize>,
    /// It is launched with the arguments of all members. `None` if the one member stays as it is.
    pub step: Option<Rc<Step>>,
}

/// A part of a range of positions.
pub enum Piece<'a> {
    Action(usize),
    Passes(Passes<'a>),
}

/// Some of the passes of a loop.
#[derive(Clone)]
pub struct Passes<'a> {
    pub of: &'a Loop,
    pub numbers: Range<usize>,
    /// The position of the loop's first action.
    start: usize,
}

impl Column {
    #[inline]
    fn get(&self, pass: usize) -> u64 {
        match *self {
            Self::Linear { first, step } => first.wrapping_add(step.wrapping_mul(pass as u64)),
            Self::Table(ref values) => values[pass],
        }
    }

    /// Takes the value for the pass after those that it has.
    #[inline]
    pub(super) fn push(&mut self, pass: usize, value: u64) {
        if !matches!(self, Self::Linear { .. } if self.get(pass) == value) {
            self.push_unexpected(pass, value);
        }
    }

    fn push_unexpected(&mut self, pass: usize, value: u64) {
        match self {
            Self::Table(values) => values.push(value),
            Self::Linear { first, step } if pass == 1 => *step = value.wrapping_sub(*first),
            _ => *self = Self::Table((0..pass).map(|k| self.get(k)).chain([value]).collect()),
        }
    }

    /// Without its first `passes` values.
    fn skip(&self, passes: usize) -> Self {
        match *self {
            Self::Linear { step, .. } => Self::Linear { first: self.get(passes), step },
            Self::Table(ref values) => Self::Table(values[passes..].into()),
        }
    }
}

impl Loop {
    pub fn once(body: Vec<Action>) -> Self {
        Self { body, passes: 1, columns: Vec::new(), first_columns: Vec::new() }
    }

    /// Each argument keeps the value that it has in the body, until its column is told otherwise.
    pub(super) fn repeating(body: Vec<Action>, passes: usize) -> Self {
        let (mut columns, mut first_columns) = (Vec::new(), vec![0]);
        for action in &body {
            columns
                .extend(action.arguments().iter().map(|&first| Column::Linear { first, step: 0 }));
            first_columns.push(columns.len());
        }
        Self { body, passes, columns, first_columns }
    }

    pub fn len(&self) -> usize {
        self.passes * self.body.len()
    }

    /// Where the arguments of an action lie among those of a pass.
    #[inline]
    pub fn columns_of(&self, number: usize) -> Range<usize> {
        self.first_columns[number]..self.first_columns[number + 1]
    }

    /// The action with this number in the body, as it is in a pass.
    pub fn action(&self, pass: usize, number: usize) -> Cow<'_, Action> {
        match &self.body[number] {
            Action::Launch(step, _) if pass > 0 => {
                let columns = &self.columns[self.columns_of(number)];
                let arguments = columns.iter().map(|column| column.get(pass)).collect();
                Cow::Owned(Action::Launch(step.clone(), arguments))
            }
            action => Cow::Borrowed(action),
        }
    }

    /// Some of its actions, counted through all passes.
    pub(super) fn unrolled(&self, numbers: Range<usize>) -> Self {
        let action = |number| self.action(number / self.body.len(), number % self.body.len());
        Self::once(numbers.map(|number| action(number).into_owned()).collect())
    }

    /// A loop with an action for each group of this one's.
    pub(super) fn regrouped(&self, groups: &[Group], passes: usize) -> Self {
        let len = self.body.len();
        let member = |number: usize| self.action(number / len, number % len);
        let body = groups.iter().map(|Group { members, step }| match step {
            Some(step) => {
                let mut arguments = Arguments::new();
                members
                    .iter()
                    .for_each(|&number| arguments.extend_from_slice(member(number).arguments()));
                Action::Launch(step.clone(), arguments)
            }
            None => member(members[0]).into_owned(),
        });
        if passes == 1 {
            return Self::once(body.collect());
        }
        let columns = groups.iter().flat_map(|group| &group.members).flat_map(|number| {
            self.columns[self.columns_of(number % len)]
                .iter()
                .map(move |column| column.skip(number / len))
        });
        Self { columns: columns.collect(), ..Self::repeating(body.collect(), passes) }
    }

    /// The arguments of all launches of these passes, one pass after another.
    pub fn arguments(&self, passes: impl ExactSizeIterator<Item = usize> + Clone) -> Vec<u64> {
        let mut all =
            Vec::from_iter(self.columns.iter().map(|column| column.get(0))).repeat(passes.len());
        for (number, column) in self.columns.iter().enumerate() {
            if !matches!(column, Column::Linear { step: 0, .. }) {
                let places = all.iter_mut().skip(number).step_by(self.columns.len());
                places.zip(passes.clone()).for_each(|(place, pass)| *place = column.get(pass));
            }
        }
        all
    }
}

impl<'a> Passes<'a> {
    pub fn positions(&self) -> Range<usize> {
        let position = |pass| self.start + pass * self.of.body.len();
        position(self.numbers.start)..position(self.numbers.end)
    }

    /// Splits off the first `count`.
    pub fn take_first(&mut self, count: usize) -> Self {
        self.numbers.start += count;
        Self { numbers: self.numbers.start - count..self.numbers.start, ..*self }
    }

    /// Splits off the last `count`.
    pub fn take_last(&mut self, count: usize) -> Self {
        self.numbers.end -= count;
        Self { numbers: self.numbers.end..self.numbers.end + count, ..*self }
    }
}

impl RolledPlan {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, next: Loop) {
        let start = self.len;
        self.len += next.len();
        match self.loops.last_mut() {
            _ if next.len() == 0 => {}
            Some((_, last)) if last.passes == 1 && next.passes == 1 => last.body.extend(next.body),
            _ => self.loops.push((start, next)),
        }
    }

    pub fn loops(&self) -> impl Iterator<Item = &Loop> + Clone {
        self.loops.iter().map(|(_, each)| each)
    }

    pub fn into_loops(self) -> impl Iterator<Item = Loop> {
        self.loops.into_iter().map(|(_, each)| each)
    }

    /// The actions of the first pass of each loop.
    pub fn bodies(&self) -> impl Iterator<Item = &Action> + Clone {
        self.loops().flat_map(|each| &each.body)
    }

    /// The loop that holds a position, with the position of its first action.
    fn loop_at(&self, position: usize) -> &(usize, Loop) {
        &self.loops[self.loops.partition_point(|&(start, _)| start <= position) - 1]
    }

    pub fn get(&self, position: usize) -> Cow<'_, Action> {
        let (start, found) = self.loop_at(position);
        found.action((position - start) / found.body.len(), (position - start) % found.body.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, Action>> {
        (0..self.len).map(|position| self.get(position))
    }

    /// Cuts a range into runs of several whole passes, and single actions.
    pub fn pieces(&self, mut range: Range<usize>) -> impl Iterator<Item = Piece<'_>> {
        std::iter::from_fn(move || {
            let position = range.next()?;
            let &(start, ref of) = self.loop_at(position);
            let pass_at = |position: usize| ((position - start) / of.body.len()).min(of.passes);
            let passes = Passes { of, numbers: pass_at(position)..pass_at(range.end), start };
            if passes.numbers.len() < 2 || passes.positions().start != position {
                return Some(Piece::Action(position));
            }
            range.start = passes.positions().end;
            Some(Piece::Passes(passes))
        })
    }

    /// The actions in a range, each with the number of times that it comes. The same one may be listed again.
    pub fn counted(&self, range: Range<usize>) -> impl Iterator<Item = (&Action, usize)> {
        self.pieces(range).flat_map(|piece| {
            let (actions, count) = match piece {
                Piece::Passes(passes) => (&passes.of.body[..], passes.numbers.len()),
                Piece::Action(position) => {
                    let (start, Loop { body, .. }) = self.loop_at(position);
                    (std::slice::from_ref(&body[(position - start) % body.len()]), 1)
                }
            };
            actions.iter().map(move |action| (action, count))
        })
    }

    /// By loop: whether a `SecondOrderStep` counts some of its actions, whose number must then stay as it is.
    pub fn counted_loops(&self) -> Vec<bool> {
        let (mut first_counted, mut are_counted) = (usize::MAX, vec![false; self.loops.len()]);
        for ((start, each), is_counted) in self.loops.iter().zip(&mut are_counted).rev() {
            for (position, action) in (*start..).zip(&each.body) {
                if let Action::SecondOrderStep(count) = action {
                    first_counted = first_counted.min(position.saturating_sub(*count));
                }
            }
            *is_counted = first_counted < start + each.len();
        }
        are_counted
    }

    /// The actions that a second derivative sweeps.
    pub fn to_second_order(&self) -> Cow<'_, Self> {
        if !self.bodies().any(|action| matches!(action, Action::SecondOrderStep(_))) {
            return Cow::Borrowed(self);
        }
        let (mut all, mut starts) = (Vec::new(), Vec::new());
        for (position, action) in self.iter().enumerate() {
            starts.push(all.len());
            match *action {
                Action::SecondOrderStep(count) => {
                    all.extend_from_within(starts[position - count]..)
                }
                _ => all.push(action.into_owned()),
            }
        }
        Cow::Owned(all.into_iter().collect())
    }
}

impl FromIterator<Action> for RolledPlan {
    fn from_iter<I: IntoIterator<Item = Action>>(actions: I) -> Self {
        let mut reroller = Reroller::default();
        actions.into_iter().for_each(|action| reroller.push(action));
        reroller.finish()
    }
}
