//! The arguments of every simulation's binary.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{CommandFactory, FromArgMatches, Parser, value_parser};
use costate::Device;

use super::Scene;

#[derive(Parser)]
#[command(version)]
pub struct Options {
    pub scene: Option<PathBuf>,
    /// How many iterations the run should have in all; 0 only replays the weights [default: the
    /// scene's, or 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    pub iterations: Option<u32>,
    /// Seeds the untrained weights, and any minibatches [default: 0]
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
    /// Train one controller on N perturbed copies of the robot at once [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=65_536))]
    pub batch: Option<u64>,
    /// Where to run: best, cpu, cpu:THREADS, cuda, vulkan or interpreter
    #[arg(long, value_name = "D", default_value = "best")]
    pub device: Device,
    /// The most memory that a gradient may store, such as 4GiB; past that, it replays steps [default:
    /// half of what is free]
    #[arg(long, value_name = "SIZE")]
    pub memory_budget: Option<ByteSize>,
    /// The folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Start from the weights in this .npz file
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    pub weights: Option<PathBuf>,
    /// Run the weights in this .npz file, with no training
    #[arg(long, value_name = "FILE", conflicts_with_all = ["resume", "weights", "iterations"])]
    pub replay: Option<PathBuf>,
    /// Also write the best weights' rollout as trajectory.npy, and in 3D for ParaView
    #[arg(long)]
    pub export: bool,
    /// Export a frame every N steps [default: as the scene's observations, or 1]
    #[arg(long, value_name = "N", requires = "export", value_parser = value_parser!(u32).range(1..))]
    pub every: Option<u32>,
    /// Carry on with the run in DIR, or else the scene's last one under runs/
    #[arg(long)]
    pub resume: bool,
    /// Replace an earlier run in DIR
    #[arg(long, requires = "out", conflicts_with = "resume")]
    pub overwrite: bool,
    /// Print the scene's TOML, to start your own from, and do nothing else
    #[arg(long)]
    pub print_scene: bool,
}

impl Options {
    /// Those of this process, which ends here if they are bad or ask for help.
    pub fn of<S: Scene>() -> Self {
        let names: Vec<_> = S::BUNDLED.iter().map(|&(name, _)| name).collect();
        let help = format!("A TOML file, or one of {} [default: {}]", names.join(", "), names[0]);
        let command = Self::command().name(S::NAME).about(S::ABOUT);
        let command = command.mut_arg("batch", |batch| batch.hide(!S::BATCHES));
        let matches = command.mut_arg("scene", |scene| scene.help(help)).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}
