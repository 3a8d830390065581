//! Records a rollout, keeps or replays the versions that its adjoints read, and sweeps it.

mod batch;
mod costs;
mod divergence;
mod estimate;
mod jacobian;
mod kept;
mod loops;
mod planner;
mod recipe;
mod recording;
mod replay;
mod rollout;
mod run;
mod store;
mod sweep;

pub use batch::{Stacker, can_batch, sweep_tangents};
pub use jacobian::{Function, Jacobian};
pub use recording::{Recording, RuleInputs};
pub use replay::Replay;
pub use rollout::Rollout;
pub use sweep::{Sweep, TapeStats};
