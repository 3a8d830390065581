//! The sizes past which a model is refused.

use crate::{
    error::{Error, Result},
    model::Location,
};

pub struct SizeLimit {
    pub most: usize,
    unit: &'static str,
}

pub const BYTES: SizeLimit = SizeLimit { most: 64 << 20, unit: "bytes in an XML file" };
pub const ELEMENTS: SizeLimit = SizeLimit { most: 100_000, unit: "XML elements" };
pub const ATTRIBUTES: SizeLimit = SizeLimit { most: 100, unit: "attributes of an element" };
pub const DEPTH: SizeLimit = SizeLimit { most: 500, unit: "levels of nested elements" };
pub const DEFAULTS: SizeLimit = SizeLimit { most: 1000, unit: "defaults that a class inherits" };
pub const DOFS: SizeLimit = SizeLimit { most: 256, unit: "degrees of freedom" };
/// The factors of a chain's inertia are unrolled, and grow with the cube of its length.
pub const CHAIN: SizeLimit = SizeLimit { most: 64, unit: "degrees of freedom that move one body" };
pub const GEOMS: SizeLimit = SizeLimit { most: 10_000, unit: "geoms" };
pub const PAIRS: SizeLimit = SizeLimit { most: 100_000, unit: "pairs of geoms that may touch" };
pub const KEYFRAMES: SizeLimit = SizeLimit { most: 10_000, unit: "keyframes" };
pub const ACTUATORS: SizeLimit = SizeLimit { most: 2000, unit: "actuators" };

impl SizeLimit {
    pub fn check(&self, count: usize, location: &Location) -> Result<()> {
        if count > self.most {
            let location = location.clone();
            return Err(Error::TooLarge { location, limit: self.most, unit: self.unit });
        }
        Ok(())
    }
}
