//! Motors for a robot whose file has none, as no URDF file does.

use super::{Actuator, Bias, EqualityKind, Gain, Location, Model, Transmission};

impl Model {
    /// Appends a motor for each joint that has an `actuatorfrcrange`, which is the `effort` of URDF. The
    /// motor has the joint's name, and its control is the force or the torque, within that range.
    ///
    /// A joint gets none if it has an actuator already, or if an equality makes it follow another.
    pub fn add_motors(&mut self) {
        let mut is_driven = vec![false; self.joints.len()];
        for actuator in &self.actuators {
            if let Transmission::Joint(joint) | Transmission::JointInParent(joint) =
                actuator.transmission
            {
                is_driven[joint] = true;
            }
        }
        for equality in &self.equalities {
            if let EqualityKind::Joint { joints: (follower, _), .. } = equality.kind {
                is_driven[follower] = true;
            }
        }
        for (number, joint) in self.joints.iter().enumerate() {
            if joint.actuatorfrcrange.is_some() && !is_driven[number] {
                self.actuators.push(Actuator {
                    name: joint.name.clone(),
                    location: Location::default(),
                    transmission: Transmission::Joint(number),
                    gear: first_is_one(),
                    ctrlrange: joint.actuatorfrcrange,
                    forcerange: None,
                    activation: None,
                    gaintype: Gain::Fixed,
                    gainprm: first_is_one(),
                    biastype: Bias::None,
                    biasprm: [0.0; 10],
                    lengthrange: None,
                });
            }
        }
        for keyframe in &mut self.keyframes {
            keyframe.ctrl.resize(self.actuators.len(), 0.0);
        }
    }
}

fn first_is_one<const N: usize>() -> [f64; N] {
    std::array::from_fn(|k| f64::from(k == 0))
}
