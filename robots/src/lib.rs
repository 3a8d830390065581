//! Robots from MJCF and URDF files, with MuJoCo's physics and gradients through contact.
