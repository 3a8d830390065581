//! Numbers the names of fields, so that a handle can say its name even to another runtime.

use std::{
    fmt,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use rustc_hash::FxHashMap;

/// Each distinct text is kept once, for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u32);

#[derive(Default)]
struct Names {
    texts: Vec<Arc<str>>,
    numbers: FxHashMap<Arc<str>, Name>,
}

static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

impl Name {
    pub fn new(text: &str) -> Self {
        let Names { texts, numbers } = &mut *NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        *numbers.entry(text.into()).or_insert_with_key(|text| {
            texts.push(text.clone());
            Self(texts.len() as u32 - 1)
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&NAMES.lock().unwrap_or_else(PoisonError::into_inner).texts[self.0 as usize])
    }
}
