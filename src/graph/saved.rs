//! A graph as a file has it. Things refer to each other by their numbers in the lists of [`SavedGraph`], and
//! scalars are given by their bits.

use serde::{Deserialize, Serialize};

use super::{code::SavedKernel, contents::SavedContents, trees::SavedTree};
use crate::{ir::StructureOp, solve::SavedSettings};

#[derive(Serialize, Deserialize)]
pub struct SavedGraph {
    /// A file of the user's program and a line in it, for errors.
    pub sources: Vec<(String, u32)>,
    pub trees: Vec<SavedTree>,
    /// A tree, a node of it, the first scalar of the node's cells, and the number of scalars.
    pub fields: Vec<[usize; 4]>,
    pub kernels: Vec<SavedKernel>,
    pub plan: SavedPlan,
    pub contents: Vec<SavedContents>,
    /// The fields among those whose contents are saved whether or not the user asks. Format 1 has none.
    #[serde(default)]
    pub tables: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    pub steps: Vec<SavedCall>,
    pub names: Vec<SavedExport>,
    /// The loss, and then the parameters.
    pub gradient: Option<(usize, Vec<usize>)>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedExport {
    pub name: String,
    pub field: usize,
    pub shape: Vec<usize>,
    pub default: Option<u64>,
}

/// With its source, and whether it is detached.
#[derive(Serialize, Deserialize)]
pub struct SavedCall(pub SavedCallee, pub usize, pub bool);

#[derive(Serialize, Deserialize)]
pub enum SavedCallee {
    /// The kernel, its fields, its scalars, and the fields that stand in for some of those.
    Launch(usize, Vec<usize>, Vec<u64>, Vec<(usize, usize)>),
    /// These three have the field, and the arguments of their `Operation`.
    Fill(usize, Vec<u64>),
    Set(usize, Vec<u64>),
    Change(usize, Vec<u64>, StructureOp, usize),
    Copy(usize, usize),
    Clear(usize),
    /// With its fields and its functions. Format 1 has none.
    Solve(SavedSettings, Vec<usize>, Box<[Option<SavedClosure>; 6]>),
}

/// The parameters, and the calls.
#[derive(Serialize, Deserialize)]
pub struct SavedClosure(pub [usize; 2], pub Vec<SavedCall>);
