//! Chooses the fewest bytes from which the adjoints of a rollout can recompute all that they need.
//!
//! The needs of all its tasks make one flow network. Flow enters at each storage, as much as keeping its versions
//! costs, passes through each value, as much as saving it costs, and leaves at the adjoints. A minimum cut
//! therefore consists of the storages to hold and the values to save. A storage that several tasks read is paid
//! for once.

use std::{collections::VecDeque, hash::Hash};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    needs::{Need, Needs},
    saved::SavedValue,
};
use crate::ir::Value;

/// The capacity of an edge that cannot be cut. The sum of all others stays below it.
const UNCUTTABLE: u64 = 1 << 62;
const MOST_BYTES: u64 = 1 << 50;
/// A version is written anyway, whereas a log is written beside it. So a byte in a log counts this much more.
const COST_OF_LOG: f64 = 1.125;

/// A task, with the storage of each slot, and how often a rollout launches it.
pub struct RepeatedTask<'a, S> {
    pub needs: &'a Needs,
    pub storages: &'a [S],
    pub launches: usize,
}

pub struct MinimumCut<S> {
    /// The storages whose versions an adjoint reads.
    pub held: FxHashSet<S>,
    /// By task.
    pub saved: Vec<Vec<SavedValue>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FlowNode<S> {
    Storage(S),
    /// A value of the task with this number, as it is computed and as it is used. The edge between the two is
    /// cut to save it.
    Computed(usize, Value),
    Used(usize, Value),
    Source,
    Sink,
}

struct FlowNetwork<S> {
    /// The source and the sink come first.
    nodes: Vec<FlowNode<S>>,
    numbers: FxHashMap<FlowNode<S>, usize>,
    /// Each edge at an even position is followed by its reverse.
    edges: Vec<FlowEdge>,
    /// By node.
    incoming: Vec<Vec<usize>>,
}

struct FlowEdge {
    from: usize,
    /// How much more can flow through it.
    room: u64,
}

/// `cost_of_holding` gives the bytes of all versions of a storage that the adjoints would hold.
pub fn minimum_cut<S: Copy + Eq + Hash>(
    tasks: &[RepeatedTask<S>],
    cost_of_holding: impl Fn(S) -> usize,
) -> MinimumCut<S> {
    use FlowNode::*;
    let mut network = FlowNetwork::new();
    for (number, task) in tasks.iter().enumerate() {
        for &(from, to) in &task.needs.edges {
            let [from, to] =
                [(from, Used as fn(_, _) -> _), (to, Computed)].map(|(need, end)| match need {
                    Need::Slot(slot) => Storage(task.storages[slot]),
                    Need::Value(value) => end(number, value),
                    Need::Adjoint => Sink,
                });
            network.connect(from, to, UNCUTTABLE);
        }
    }
    for node in network.nodes.clone() {
        match node {
            Storage(storage) => {
                network.connect(Source, node, (cost_of_holding(storage) as u64).min(MOST_BYTES))
            }
            Computed(number, value) => {
                let RepeatedTask { needs, launches, .. } = tasks[number];
                let cost = |bytes: usize| (COST_OF_LOG * bytes as f64 * launches as f64) as u64;
                let cost =
                    needs.candidates.get(&value).map(|&(_, bytes)| cost(bytes).min(MOST_BYTES));
                network.connect(node, Used(number, value), cost.unwrap_or(UNCUTTABLE));
            }
            _ => {}
        }
    }

    let in_adjoints = network.side_of_sink();
    let saved = tasks.iter().enumerate().map(|(number, task)| {
        let is_cut = |saved: &&SavedValue| {
            let computed = Computed(number, saved.value);
            in_adjoints.contains(&Used(number, saved.value))
                && network.numbers.contains_key(&computed)
                && !in_adjoints.contains(&computed)
        };
        task.needs.candidates.values().map(|(saved, _)| saved).filter(is_cut).cloned().collect()
    });
    let held =
        in_adjoints.iter().filter_map(|&node| if let Storage(id) = node { Some(id) } else { None });
    MinimumCut { held: held.collect(), saved: saved.collect() }
}

impl<S: Copy + Eq + Hash> FlowNetwork<S> {
    const SOURCE: usize = 0;
    const SINK: usize = 1;

    fn new() -> Self {
        let (nodes, numbers, edges, incoming) = Default::default();
        let mut network = Self { nodes, numbers, edges, incoming };
        network.connect(FlowNode::Source, FlowNode::Sink, 0);
        network
    }

    fn connect(&mut self, from: FlowNode<S>, to: FlowNode<S>, capacity: u64) {
        let [from, to] = [from, to].map(|node| {
            *self.numbers.entry(node).or_insert_with(|| {
                self.nodes.push(node);
                self.incoming.push(Vec::new());
                self.nodes.len() - 1
            })
        });
        for (from, to, room) in [(from, to, capacity), (to, from, 0)] {
            self.incoming[to].push(self.edges.len());
            self.edges.push(FlowEdge { from, room });
        }
    }

    /// The nodes from which more could flow to the sink, beside a maximum flow (Edmonds and Karp). Of all minimum
    /// cuts, the one around those leaves the least to recompute.
    fn side_of_sink(&mut self) -> FxHashSet<FlowNode<S>> {
        loop {
            let next_edges = self.ways_to_sink();
            let next = |&edge: &usize| next_edges[self.edges[edge ^ 1].from];
            let path = Vec::from_iter(std::iter::successors(next_edges[Self::SOURCE], next));
            let Some(flow) = path.iter().map(|&edge| self.edges[edge].room).min() else {
                let reaching = self.nodes.iter().zip(next_edges).filter(|(_, edge)| edge.is_some());
                return reaching.map(|(&node, _)| node).collect();
            };
            for edge in path {
                self.edges[edge].room -= flow;
                self.edges[edge ^ 1].room += flow;
            }
        }
    }

    /// By node: the first edge of a shortest path to the sink that has room for more.
    fn ways_to_sink(&self) -> Vec<Option<usize>> {
        let (mut next_edges, mut open) =
            (vec![None; self.nodes.len()], VecDeque::from([Self::SINK]));
        while let Some(node) = open.pop_front() {
            for &edge in &self.incoming[node] {
                let FlowEdge { from, room } = self.edges[edge];
                if room > 0 && from != Self::SINK && next_edges[from].is_none() {
                    next_edges[from] = Some(edge);
                    open.push_back(from);
                }
            }
        }
        next_edges
    }
}
