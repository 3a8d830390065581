//! A back end's buffers by number. The numbers of those that are gone are used again.

use std::ops::Index;

use super::BufferId;

pub struct Buffers<T> {
    all: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Buffers<T> {
    pub fn new() -> Self {
        Self { all: Vec::new(), vacant: Vec::new() }
    }

    pub fn insert(&mut self, buffer: T) -> BufferId {
        let number = self.vacant.pop().unwrap_or(self.all.len());
        self.all.resize_with(self.all.len().max(number + 1), || None);
        self.all[number] = Some(buffer);
        BufferId(number)
    }

    pub fn remove(&mut self, buffer: BufferId) -> T {
        self.vacant.push(buffer.0);
        self.all[buffer.0].take().expect("a buffer is released once")
    }
}

impl<T> Index<BufferId> for Buffers<T> {
    type Output = T;

    fn index(&self, buffer: BufferId) -> &T {
        self.all[buffer.0].as_ref().expect("commands use live buffers")
    }
}
