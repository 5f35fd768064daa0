//! Grouped bars, as SVG.

use crate::table::Samples;

const BAR: usize = 15;
const LEFT: f64 = 290.0;
const WIDEST: f64 = 370.0;

pub fn bars(title: &str, series: &[&str], groups: &[(&str, Vec<Samples>)]) -> String {
    let medians = groups.iter().flat_map(|(_, bars)| bars.iter().map(Samples::median));
    let scale = WIDEST / medians.fold(0.0, f64::max);
    let plain = |text: &str| text.replace('`', "").replace('&', "&amp;");
    let (mut shapes, mut y) = (String::new(), 36);
    for (group, bars) in groups {
        shapes +=
            &format!("<text x='10' y='{}' font-weight='bold'>{}</text>\n", y + 11, plain(group));
        for (name, bar) in series.iter().zip(bars) {
            let (width, baseline) = (bar.median() * scale, y + 11);
            let colour = if name.starts_with("Seawall") { "#2477c9" } else { "#aab" };
            shapes += &format!(
                "<text x='{}' y='{baseline}' text-anchor='end'>{}</text>\
                 <rect x='{LEFT}' y='{y}' width='{width:.1}' height='13' fill='{colour}'/>\
                 <text x='{:.1}' y='{baseline}'>{:.0}</text>\n",
                LEFT - 6.0,
                plain(name),
                LEFT + width + 4.0,
                bar.median(),
            );
            y += BAR;
        }
        y += BAR;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='{y}' font-family='sans-serif' \
         font-size='11'>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='20' font-size='14'>{title}; shorter is better</text>\n{shapes}</svg>\n"
    )
}
