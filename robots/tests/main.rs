//! The tests of robots, in one binary.

mod elements;
mod loading;
mod stepping;
