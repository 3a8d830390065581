//! The tests of robots, in one binary.

mod loading;
mod stepping;
