//! Meshes, their files, spatial queries and finite elements for costate.
