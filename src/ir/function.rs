//! Functions, which tasks call without inlining them.
//!
//! A function is a serial task without slots, whose body takes the arguments and yields the results. It has no
//! effect, and no argument makes it fail, so most passes treat a call like any arithmetic. Its asserts have
//! become results, which each caller checks (`opt::Callee`).

use std::{
    any::{Any, TypeId},
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    ops::Deref,
    sync::{Arc, Mutex, PoisonError},
};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Block, Op, Stmt, Task};

/// Two functions are equal if their code is.
pub struct Function {
    task: Task,
    hash: u64,
    /// By the type of a table: that table, from a pass's question to its answer.
    memos: Mutex<FxHashMap<TypeId, Box<dyn Any + Send>>>,
}

impl Function {
    pub fn new(task: Task) -> Arc<Self> {
        Arc::new(Self { hash: FxBuildHasher.hash_one(&task), task, memos: Mutex::default() })
    }

    /// What `compute` gives for `key`. It runs once, however many calls and tasks ask.
    pub fn memoised<K, V>(&self, key: K, compute: impl FnOnce(&K) -> V) -> V
    where
        K: Eq + Hash + Send + 'static,
        V: Clone + Send + 'static,
    {
        if let Some(known) = self.with_memo(|table: &mut FxHashMap<K, V>| table.get(&key).cloned())
        {
            return known;
        }
        let answer = compute(&key);
        self.with_memo(|table: &mut FxHashMap<K, V>| table.entry(key).or_insert(answer).clone())
    }

    fn with_memo<T: Default + Send + 'static, R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut memos = self.memos.lock().unwrap_or_else(PoisonError::into_inner);
        let table = memos.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        action(table.downcast_mut().expect("a table is filed under its type"))
    }
}

impl Deref for Function {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.hash == other.hash && self.task == other.task
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "function of {} statements", self.body.size())
    }
}

impl Block {
    /// The distinct functions that it calls, directly or not, each after those that it calls itself.
    pub fn callees(&self) -> Vec<&Arc<Function>> {
        fn collect<'a>(
            block: &'a Block,
            seen: &mut FxHashSet<&'a Function>,
            all: &mut Vec<&'a Arc<Function>>,
        ) {
            block.walk(&mut |stmt| {
                if let Op::Call(callee) = &stmt.op
                    && seen.insert(callee)
                {
                    collect(&callee.body, seen, all);
                    all.push(callee);
                }
            });
        }
        let mut all = Vec::new();
        collect(self, &mut FxHashSet::default(), &mut all);
        all
    }

    /// As `any`, but it also looks into the functions that are called.
    pub fn reaches(&self, test: impl Fn(&Stmt) -> bool) -> bool {
        self.any(&test) || self.callees().iter().any(|callee| callee.body.any(&test))
    }
}

/// Applies a pass to each function that the task calls, and then to the task. The pass must keep the
/// parameters and the results of a function as they are.
pub fn with_callees(task: &mut Task, mut pass: impl FnMut(&mut Task)) {
    fn redirect(block: &mut Block, changed: &FxHashMap<Arc<Function>, Arc<Function>>) {
        for stmt in &mut block.stmts {
            if let Op::Call(callee) = &mut stmt.op
                && let Some(new) = changed.get(callee)
            {
                *callee = new.clone();
            }
            stmt.blocks.iter_mut().for_each(|nested| redirect(nested, changed));
        }
    }

    let mut changed = FxHashMap::default();
    for callee in task.body.callees() {
        let mut code = callee.task.clone();
        redirect(&mut code.body, &changed);
        pass(&mut code);
        if code != callee.task {
            changed.insert(callee.clone(), Function::new(code));
        }
    }
    redirect(&mut task.body, &changed);
    pass(task);
}
