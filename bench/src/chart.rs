//! The throughputs as a bar chart.

use crate::throughput::Row;
use anyhow::Result;
use plotters::prelude::*;

const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb4);
const SIMD: RGBColor = RGBColor(0xb8, 0xb8, 0xb8);
const FONT: (&str, u32) = ("sans-serif", 16);

/// Bars start at wasmtime's throughput, on a scale where twice and half are as long.
pub fn draw(path: &str, title: &str, rows: &[Row]) -> Result<()> {
    let area = SVGBackend::new(path, (760, 110 + 30 * rows.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let ratios = rows.iter().flat_map(|row| [row.default, row.simd.unwrap_or(1.0)]).map(f64::log2);
    let (least, most) = ratios.fold((-1.0, 1.0), |(least, most), x| (x.min(least), x.max(most)));
    let (least, most, count) = (least.floor(), (most + 0.3).ceil(), rows.len() as f64);
    let mut chart = ChartBuilder::on(&area)
        .caption(title, FONT)
        .margin(14)
        .x_label_area_size(28)
        .y_label_area_size(96)
        .build_cartesian_2d(least..most, 0.4 - count..0.6)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .x_labels((most - least) as usize + 1)
        .y_labels(rows.len() + 1)
        .label_style(FONT)
        .x_label_formatter(&|x| format!("{}×", x.exp2()))
        .y_label_formatter(&|y| rows[-y as usize].name.clone())
        .draw()?;
    let ours: fn(&Row) -> Option<f64> = |row| Some(row.default);
    for (label, colour, ratio, [top, bottom]) in
        [("gpuwasm", OURS, ours, [0.4, -0.1]), ("wasmtime, -msimd128", SIMD, |row| row.simd, [-0.1, -0.35])]
    {
        let bars = (0..).zip(rows).filter_map(|(y, row)| Some((-f64::from(y), ratio(row)?.log2())));
        chart
            .draw_series(
                bars.map(|(y, x)| Rectangle::new([(0.0, y + top), (x, y + bottom)], colour.filled())),
            )?
            .label(label)
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled()));
    }
    chart.draw_series((0..).zip(rows).map(|(y, row)| {
        let place = (row.default.log2().max(0.0) + 0.05, 0.36 - f64::from(y));
        Text::new(format!("{:.2}", row.default), place, FONT)
    }))?;
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).background_style(WHITE).label_font(FONT).draw()?;
    Ok(area.present()?)
}
