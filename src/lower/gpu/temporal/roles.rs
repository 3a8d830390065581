//! Follows each buffer through a period of launches, and decides where its contents come from and go to.
//!
//! An *operand* is one slot of one launch of the period. The operands that one buffer is bound to in turn form a
//! *chain*, which starts anew wherever a launch replaces the contents. A field that is updated in place goes round
//! a closed chain for ever. A version that the tape keeps has an open one: it is written, and then read by the
//! next few launches.

use super::stencil::{GridUse, Stencil};
use crate::{analysis::Interval, ir::Layout};

/// The last time that the contents of a slot were used, at most one period before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlierUse {
    pub launches_ago: usize,
    pub slot: usize,
}

pub struct PeriodLaunch<'a> {
    pub stencil: &'a Stencil,
    /// By slot.
    pub earlier: &'a [Option<EarlierUse>],
    pub arguments: usize,
}

/// Where the threads get the tile of an operand from.
#[derive(Clone, Copy, PartialEq)]
pub enum TileSource {
    /// They hold none. The operand is a table, or is only written.
    Memory,
    /// The launch writes all of it.
    New,
    /// It is loaded one period ahead.
    Fetched,
    /// It is loaded once, for the operand with this number.
    Constant(usize),
    /// That operand left it, earlier in the period or in the last one.
    Operand(usize),
}

pub struct PeriodOperand<'a> {
    pub launch: usize,
    pub slot: usize,
    pub layout: &'a Layout,
    pub on_grid: Option<&'a GridUse>,
    pub source: TileSource,
    /// It is written once and then only read, so its buffer is likely to be kept.
    pub is_output: bool,
    /// The place of its address among the words of a period.
    pub word: usize,
}

/// A tile that goes from one period to the next. The operands are given as a launch and a slot too.
pub struct CarriedTile {
    pub(super) from: usize,
    pub(super) to: usize,
    /// The first to use it in a period, and the last in the period before.
    pub first_use: [usize; 2],
    pub last_use: [usize; 2],
}

pub struct BlockedSlot {
    pub bytes: usize,
    /// Its tile is written, and stored unless its address is zero.
    pub is_stored: bool,
    /// It is read from memory, beyond the cells that a workgroup owns.
    pub is_loaded: bool,
}

/// The arguments of the blocked task are the number of periods, an address to load from and one to store to for
/// each carried tile, and then the words of each period. Those are the addresses and the arguments of each launch.
/// A tile is not stored where its address is zero.
pub struct Period<'a> {
    pub(super) launches: &'a [PeriodLaunch<'a>],
    pub(super) operands: Vec<PeriodOperand<'a>>,
    pub carried: Vec<CarriedTile>,
    pub(super) words: usize,
}

impl<'a> Period<'a> {
    /// `None` if a buffer is used in a way that overlapping tiles would upset.
    pub fn of(launches: &'a [PeriodLaunch<'a>]) -> Option<Self> {
        let (mut operands, mut words) = (Vec::new(), 0);
        let batch = |stencil: &'a Stencil| &stencil.domain[..stencil.first_axis()];
        for (launch, &PeriodLaunch { stencil, arguments, .. }) in launches.iter().enumerate() {
            (batch(stencil) == batch(launches[0].stencil)).then_some(())?;
            operands.extend(stencil.uses.iter().enumerate().map(|(slot, on_grid)| PeriodOperand {
                launch,
                slot,
                layout: stencil.task.layout(slot),
                on_grid: on_grid.as_ref(),
                source: TileSource::Memory,
                is_output: false,
                word: words + slot,
            }));
            words += stencil.uses.len() + arguments;
        }
        let mut this = Self { launches, operands, carried: Vec::new(), words };
        let previous = Vec::from_iter(this.operands.iter().map(|operand| this.previous(operand)));
        let next = |&operand: &usize| previous.iter().position(|&own| own == Some(operand));
        // The open chains come first, so that each is entered at its head.
        let mut heads = Vec::from_iter(0..previous.len());
        heads.sort_by_key(|&operand| previous[operand].is_some());
        let mut is_seen = vec![false; previous.len()];
        for head in heads {
            let chain = std::iter::successors(Some(head), next);
            let chain = Vec::from_iter(
                chain.take_while(|&own| !std::mem::replace(&mut is_seen[own], true)),
            );
            this.assign_roles(&chain, previous[head].is_some())?;
        }
        Some(this)
    }

    fn previous(&self, operand: &PeriodOperand) -> Option<usize> {
        let EarlierUse { launches_ago, slot } =
            self.launches[operand.launch].earlier[operand.slot]?;
        let launch = (operand.launch + self.launches.len() - launches_ago) % self.launches.len();
        self.operands.iter().position(|own| (own.launch, own.slot) == (launch, slot))
    }

    fn assign_roles(&mut self, chain: &[usize], is_closed: bool) -> Option<()> {
        let Some((&head, rest)) = chain.split_first() else { return Some(()) };
        let operands = &mut self.operands;
        let view = |own: usize| Some((operands[own].layout, &operands[own].on_grid?.leading));
        let has_one_view = chain.iter().all(|&own| view(own).is_some() && view(own) == view(head));
        let is_written = |&own: &usize| operands[own].on_grid.is_some_and(|used| used.is_written);
        let (writes_head, writes_rest) = (is_written(&head), rest.iter().any(is_written));
        let links =
            rest.iter().chain(is_closed.then_some(&head)).zip(chain).map(|(&to, &from)| [from, to]);
        let crosses = |&[from, to]: &[usize; 2]| operands[from].launch >= operands[to].launch;
        let crossings = Vec::from_iter(links.clone().filter(crosses));

        if !writes_head && !writes_rest {
            let is_constant = is_closed && has_one_view && crossings.len() == 1;
            for &own in chain {
                operands[own].source = match operands[own].on_grid {
                    None => TileSource::Memory,
                    Some(_) if is_constant => TileSource::Constant(head),
                    Some(_) => TileSource::Fetched,
                };
            }
            return Some(());
        }
        has_one_view.then_some(())?;
        if !is_closed {
            // Other workgroups write to this buffer meanwhile, so its halo must not come from memory.
            let used = operands[head].on_grid?;
            (used.is_replaced || rest.is_empty() && !used.is_loaded).then_some(())?;
            operands[head].source =
                if used.is_replaced { TileSource::New } else { TileSource::Memory };
            operands[head].is_output = !writes_rest;
        }
        links.for_each(|[from, to]| operands[to].source = TileSource::Operand(from));
        self.carried.extend(crossings.into_iter().map(|[from, to]| {
            let [last_use, first_use] =
                [from, to].map(|own| [operands[own].launch, operands[own].slot]);
            CarriedTile { from, to, first_use, last_use }
        }));
        Some(())
    }

    /// What the host must know of each slot of each launch.
    pub fn slots(&self) -> Vec<Vec<BlockedSlot>> {
        let slot = |own: &PeriodOperand| BlockedSlot {
            bytes: own.layout.bytes(),
            is_stored: own.is_stored(),
            is_loaded: own.source == TileSource::Fetched
                || own.on_grid.is_none()
                || matches!(own.source, TileSource::Constant(_)),
        };
        let of_launch =
            |launch| self.operands.iter().filter(|own| own.launch == launch).map(slot).collect();
        (0..self.launches.len()).map(of_launch).collect()
    }

    /// The arguments before the words of the first period.
    pub(super) fn header_words(&self) -> usize {
        1 + 2 * self.carried.len()
    }

    /// How far one period carries a value along a side.
    pub(super) fn radius(&self, side: usize) -> usize {
        let of = |launch: &PeriodLaunch| {
            launch.stencil.uses.iter().flatten().map(|used| used.radius[side]).max()
        };
        self.launches.iter().filter_map(of).sum()
    }

    /// The cells along a side that some launch visits, or that a tile is stored to.
    pub(super) fn grid(&self, side: usize) -> Interval {
        let stored = self.operands.iter().filter(|own| own.is_stored()).map(|own| own.extent(side));
        self.domains(side).chain(stored).reduce(Interval::hull).expect("a period has a launch")
    }

    pub(super) fn domains(&self, side: usize) -> impl Iterator<Item = Interval> {
        self.launches
            .iter()
            .map(move |launch| launch.stencil.domain[launch.stencil.first_axis() + side])
    }

    pub(super) fn batch(&self) -> &[Interval] {
        let stencil = self.launches[0].stencil;
        &stencil.domain[..stencil.first_axis()]
    }

    /// The operand and the component of each array in workgroup memory, through which neighbours are loaded.
    pub(super) fn shared_components(&self) -> Vec<[usize; 2]> {
        let mut all = Vec::new();
        for (number, operand) in self.operands.iter().enumerate() {
            let is_shared =
                |&k: &usize| operand.on_grid.is_some_and(|used| used.neighbours.contains(k));
            let components = (0..operand.layout.types().len()).filter(is_shared);
            all.extend(components.map(|component| [self.holder(number), component]));
        }
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The operand whose arrays an operand uses.
    pub(super) fn holder(&self, operand: usize) -> usize {
        if let TileSource::Constant(first) = self.operands[operand].source {
            first
        } else {
            operand
        }
    }
}

impl PeriodOperand<'_> {
    /// The coordinates along a side of the grid.
    pub fn extent(&self, side: usize) -> Interval {
        Interval::of_extent(self.layout.axes()[self.layout.axes().len() - 2 + side])
    }

    /// The launch writes to its tile, which may then be stored.
    pub fn is_stored(&self) -> bool {
        self.source != TileSource::Memory && self.on_grid.is_some_and(|used| used.is_written)
    }

    pub fn cell_bytes(&self) -> usize {
        self.layout.types().iter().map(|ty| ty.size()).sum()
    }
}
