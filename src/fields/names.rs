//! Numbers the names of fields, so that a handle can say its name even to another runtime.

use std::{
    fmt,
    sync::{LazyLock, Mutex, PoisonError},
};

use rustc_hash::FxHashMap;

/// Each distinct text is kept once, for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name(u32);

#[derive(Default)]
struct Names {
    texts: Vec<&'static str>,
    numbers: FxHashMap<&'static str, Name>,
}

static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

impl Name {
    pub fn new(text: &str) -> Self {
        let Names { texts, numbers } = &mut *NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        numbers.get(text).copied().unwrap_or_else(|| {
            let (name, text) = (Self(texts.len() as u32), &*String::leak(text.into()));
            texts.push(text);
            numbers.insert(text, name);
            name
        })
    }

    fn text(self) -> &'static str {
        NAMES.lock().unwrap_or_else(PoisonError::into_inner).texts[self.0 as usize]
    }
}

/// The one copy of `text` that lasts as long as the process.
pub fn kept_text(text: &str) -> &'static str {
    Name::new(text).text()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
