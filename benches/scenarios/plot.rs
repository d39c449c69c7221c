//! A line chart as SVG, with both axes from zero.

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 300.0;
const MARGIN: f64 = 48.0;
const COLOURS: [&str; 2] = ["#0b6bcb", "#c2410c"];

pub(crate) struct Curve {
    pub(crate) name: &'static str,
    pub(crate) points: Vec<(f64, f64)>,
}

pub(crate) fn svg(title: &str, curves: &[Curve; 2]) -> String {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let (right, top) =
        (points().fold(0.0, |most, point| point.0.max(most)), points().fold(0.0, |most, point| point.1.max(most)));
    let x = |value: f64| MARGIN + value / right * (WIDTH - 1.5 * MARGIN);
    let y = |value: f64| HEIGHT - 0.7 * MARGIN - value / top * (HEIGHT - 2.0 * MARGIN);
    let text = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
    };
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(MARGIN, 24.0, "start", "black", title),
    ];
    for tick in ticks(top) {
        parts.push(format!(r##"<path d="M{MARGIN} {:.0}H{:.0}" stroke="#ddd"/>"##, y(tick), x(right)));
        parts.push(text(MARGIN - 8.0, y(tick) + 4.0, "end", "#555", &tick.to_string()));
    }
    parts.extend(ticks(right).map(|tick| text(x(tick), y(0.0) + 20.0, "middle", "#555", &tick.to_string())));
    for (Curve { name, points }, colour) in curves.iter().zip(COLOURS) {
        let line: Vec<_> = points.iter().map(|point| format!("{:.0},{:.0}", x(point.0), y(point.1))).collect();
        parts
            .push(format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#, line.join(" ")));
        let highest = points[points.len() * 2 / 3..].iter().fold(0.0, |most, point| point.1.max(most));
        parts.push(text(x(right), y(highest) - 8.0, "end", colour, name));
    }
    parts.join("\n") + "\n</svg>\n"
}

/// Round values up to `most`.
fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let unit = 10f64.powf((most / 2.0).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|factor| factor * unit).into_iter().find(|step| most / step < 7.0).unwrap_or(unit);
    (0..).map(move |count| f64::from(count) * step).take_while(move |&tick| tick <= most)
}
