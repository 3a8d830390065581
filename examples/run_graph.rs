//! Runs a saved graph, and prints the fields of `f32` that it names, with their gradients.
//!
//! `cargo run --example run_graph -- FILE [DEVICE]`

use costate::{Graph, Inputs, prelude::*};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("give the file of a graph, and optionally a device")?;
    let rt = Runtime::new(arguments.next().map_or(Ok(Device::best()), |name| name.parse())?)?;
    let graph = Graph::open(&rt, path)?;
    let gradient = graph.gradient(&Inputs::new())?;
    for name in graph.names() {
        let Ok(field) = graph.field::<f32>(name) else { continue };
        println!("{name} = {}", rt.read(field)?);
        if let Ok(slopes) = gradient.read(field) {
            println!("  its gradient = {slopes}");
        }
    }
    Ok(())
}
