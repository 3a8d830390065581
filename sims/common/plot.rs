//! The loss against the iteration, as an SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::report::figure;

const INK: RGBColor = RGBColor(0x22, 0x30, 0x3f);
const RULE: RGBColor = RGBColor(0xe3, 0xe7, 0xec);
const CURVE: RGBColor = RGBColor(0xe4, 0x57, 0x2e);

/// The best loss is sought from the row `comparable` on, since earlier ones are of other data.
pub fn losses(losses: impl Iterator<Item = f32>, comparable: usize) -> Result<String> {
    let mut points: Vec<(usize, f64)> = (1..).zip(losses.map(f64::from)).collect();
    let lowest =
        |points: &[(usize, f64)]| points.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1));
    let which = if comparable > 0 && comparable + 1 == points.len() { "Last" } else { "Best" };
    let title = lowest(&points[comparable..])
        .map_or("No iterations".into(), |(iteration, loss)| {
            format!("{which} loss {}, in iteration {iteration}", figure(loss))
        });
    let is_logarithmic = lowest(&points)
        .is_some_and(|(_, low)| low > 0.0 && points.iter().any(|&(_, loss)| loss > 30.0 * low));
    if is_logarithmic {
        points.iter_mut().for_each(|(_, loss)| *loss = loss.log10());
    }
    let best = lowest(&points[comparable..]);
    let low = lowest(&points).map_or(0.0, |(_, loss)| loss);
    let high = points.iter().map(|&(_, loss)| loss).fold(low, f64::max);
    let margin = (0.05 * (high - low)).max(1e-3 * low.abs()).max(1e-9);

    let mut svg = String::new();
    {
        let paper = SVGBackend::with_string(&mut svg, (640, 360)).into_drawing_area();
        paper.fill(&WHITE)?;
        let font = |size: u32| ("sans-serif", size).into_font().color(&INK);
        let mut chart = ChartBuilder::on(&paper)
            .caption(title, font(20))
            .margin(16)
            .x_label_area_size(40)
            .y_label_area_size(70)
            .build_cartesian_2d(0..points.len().max(1), low - margin..high + margin)?;
        chart
            .configure_mesh()
            .x_desc("iteration")
            .y_desc(if is_logarithmic { "log₁₀ of the loss" } else { "loss" })
            .label_style(font(15))
            .max_light_lines(1)
            .light_line_style(RULE)
            .bold_line_style(RULE)
            .axis_style(INK)
            .draw()?;
        chart.draw_series(LineSeries::new(points, CURVE.stroke_width(2)))?;
        chart.draw_series(best.map(|point| Circle::new(point, 4, CURVE.filled())))?;
        paper.present()?;
    }
    Ok(svg)
}
