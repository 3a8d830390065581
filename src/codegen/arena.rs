//! Buffers, programs and the like, by number. The numbers of those that are gone are used again.

use std::ops::{Index, IndexMut};

pub struct Arena<T> {
    all: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { all: Vec::new(), vacant: Vec::new() }
    }
}

impl<T> Arena<T> {
    pub fn insert(&mut self, item: T) -> usize {
        let number = self.vacant.pop().unwrap_or(self.all.len());
        self.all.resize_with(self.all.len().max(number + 1), || None);
        self.all[number] = Some(item);
        number
    }

    pub fn remove(&mut self, number: usize) -> T {
        self.vacant.push(number);
        self.all[number].take().expect("an item is removed once")
    }
}

impl<T> Index<usize> for Arena<T> {
    type Output = T;

    fn index(&self, number: usize) -> &T {
        self.all[number].as_ref().expect("the item has not been removed")
    }
}

impl<T> IndexMut<usize> for Arena<T> {
    fn index_mut(&mut self, number: usize) -> &mut T {
        self.all[number].as_mut().expect("the item has not been removed")
    }
}
