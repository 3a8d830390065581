//! The folder that a run writes to: choosing it, holding it, and replacing its files atomically.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::lock::{Intent, Lock};

pub const CHECKPOINT: &str = "checkpoint.npz";
pub const HISTORY: &str = "history.csv";
pub const WEIGHTS: &str = "weights.npz";
pub const PLOT: &str = "loss.svg";
pub const ANIMATION: &str = "rollout.gif";
pub const TRAJECTORY: &str = "trajectory.npy";
/// A folder of files named `frame_NUMBER.vtk`.
pub const PARAVIEW: &str = "paraview";
/// The figure of a velocity model.
pub const VELOCITY: &str = "velocity.png";
/// The figure of a shot's traces.
pub const GATHERS: &str = "gathers.png";
/// The figure of a part that has been designed.
pub const DESIGN_PICTURE: &str = "design.png";
/// The mesh of that part.
pub const DESIGN_MESH: &str = "design.vtk";
const OUTPUTS: [&str; 11] = [
    CHECKPOINT,
    HISTORY,
    WEIGHTS,
    PLOT,
    ANIMATION,
    TRAJECTORY,
    PARAVIEW,
    VELOCITY,
    GATHERS,
    DESIGN_PICTURE,
    DESIGN_MESH,
];

/// Where runs go that name no folder.
const RUNS: &str = "runs";

/// A folder that no other run can write to while this value lives.
pub struct Folder {
    pub path: PathBuf,
    _lock: Lock,
}

impl Folder {
    /// Takes a folder, whatever it holds.
    pub fn claim(path: &Path) -> Result<Self> {
        Self::try_claim(path, Intent::TakeOver)?.with_context(|| in_use(path))
    }

    /// Takes a folder that holds no run.
    pub fn claim_unused(path: &Path) -> Result<Self> {
        let folder = Self::try_claim(path, Intent::Begin)?.with_context(|| {
            format!("{}. If it was killed, give --resume or --overwrite", in_use(path))
        })?;
        if let Some(file) = earlier_output(path) {
            bail!(
                "{} is from an earlier run. Carry on with --resume, replace it with --overwrite, \
                 or name another folder with --out",
                file.display()
            );
        }
        Ok(folder)
    }

    /// Takes the next of `runs/SCENE`, `runs/SCENE-2` and so on.
    pub fn claim_next(scene: &str) -> Result<Self> {
        let mut number = last_number(scene);
        loop {
            number += 1;
            if let Some(folder) = Self::try_claim(&numbered(scene, number), Intent::Begin)?
                && earlier_output(&folder.path).is_none()
            {
                return Ok(folder);
            }
        }
    }

    /// The folder of the scene's last run under `runs`.
    pub fn last(scene: &str) -> PathBuf {
        numbered(scene, last_number(scene))
    }

    fn try_claim(path: &Path, intent: Intent) -> Result<Option<Self>> {
        let cannot = || format!("cannot write to the folder {}", path.display());
        fs::create_dir_all(path).with_context(cannot)?;
        let lock = Lock::take(path, intent).with_context(cannot)?;
        Ok(lock.map(|lock| Self { path: path.into(), _lock: lock }))
    }

    /// Writes a file so that a reader, or a crash, finds either all the old or all the new.
    pub fn replace(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.stream(name, |file| Ok(file.write_all(bytes.as_ref())?))
    }

    /// Replaces a file by what `fill` writes.
    pub fn stream(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let (draft, path) = (self.path.join(format!(".{name}.draft")), self.path.join(name));
        let write = || -> Result<()> {
            let mut file = BufWriter::new(File::create(&draft)?);
            fill(&mut file)?;
            file.into_inner()?.sync_all()?;
            Ok(fs::rename(&draft, &path)?)
        };
        let outcome = write().inspect_err(|_| drop(fs::remove_file(&draft)));
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove_export(&self) -> Result<()> {
        let path = self.path.join(TRAJECTORY);
        if path.exists() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        self.remove_frames()
    }

    /// Removes the frames of an earlier export, which may have had more than the next.
    pub fn remove_frames(&self) -> Result<()> {
        for entry in fs::read_dir(self.path.join(PARAVIEW)).into_iter().flatten() {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let number = name.to_str().and_then(|n| n.strip_prefix("frame_")?.strip_suffix(".vtk"));
            if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}

fn in_use(folder: &Path) -> String {
    format!("another run is writing to {}", folder.display())
}

fn earlier_output(folder: &Path) -> Option<PathBuf> {
    OUTPUTS.iter().map(|name| folder.join(name)).find(|file| file.exists())
}

fn numbered(scene: &str, number: u64) -> PathBuf {
    Path::new(RUNS).join(if number > 1 { format!("{scene}-{number}") } else { scene.into() })
}

/// The highest number among the scene's runs, or zero.
fn last_number(scene: &str) -> u64 {
    let number = |folder: PathBuf| {
        earlier_output(&folder)?;
        match folder.file_name()?.to_str()?.strip_prefix(scene)? {
            "" => Some(1),
            suffix => suffix.strip_prefix('-')?.parse::<u32>().ok(),
        }
    };
    let entries = fs::read_dir(RUNS).into_iter().flatten().flatten();
    entries.filter_map(|entry| number(entry.path())).max().map_or(0, u64::from)
}
