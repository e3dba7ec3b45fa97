//! The results of a run, as text, as JSON and as a chart.

use std::collections::BTreeMap;

use colstream_schema::Format;
use serde_json::json;

use super::Outcome;

/// Prints each result, and stores it for the geometric means.
#[derive(Debug)]
pub struct Report {
    is_json: bool,
    /// By format, variant, operation and peer.
    ratios: BTreeMap<[&'static str; 4], Vec<f64>>,
}

impl Report {
    /// With `is_json`, each result is a line of JSON.
    pub fn new(is_json: bool) -> Self {
        Self { is_json, ratios: BTreeMap::new() }
    }

    /// Prints one result.
    pub fn add(&mut self, format: Format, case: &str, variant: Option<&'static str>, outcome: &Outcome) {
        let &Outcome { op, peer, ratio, ns_per_message } = outcome;
        self.ratios.entry([format.name(), variant.unwrap_or(""), op, peer]).or_default().push(ratio);
        if !self.is_json {
            return println!(
                "{:9}{case:23}{:17}{op:8}{peer:15}{ratio:7.2}x{ns_per_message:11.1} ns",
                format.name(),
                variant.unwrap_or("")
            );
        }
        let mut line = json!({"case": format!("{}/{case}", format.name()), "format": format.name(), "op": op, "peer": peer, "ratio": ratio, "ns_per_message": ns_per_message});
        if let Some(variant) = variant {
            line["variant"] = variant.into();
        }
        println!("{line}");
    }

    /// Prints the geometric mean of each comparison that had several inputs.
    pub fn print_means(&self) {
        for ([format, variant, op, peer], ratios) in
            self.ratios.iter().filter(|(_, ratios)| !self.is_json && ratios.len() > 1)
        {
            println!("{format:9}{:23}{variant:17}{op:8}{peer:15}{:7.2}x", "geometric mean", mean(ratios));
        }
    }

    /// Returns an SVG chart with a bar for each format and operation: the mean against the fastest peer, and a dot for each input.
    pub fn chart(&self) -> String {
        let mut fastest = BTreeMap::<_, (&str, &[f64])>::new();
        for ([format, _, op, peer], ratios) in
            self.ratios.iter().filter(|(key, _)| key[1].is_empty() && key[3] != "copy")
        {
            let current = fastest.entry((op, format)).or_insert((peer, ratios));
            if mean(ratios) < mean(current.1) {
                *current = (peer, ratios);
            }
        }
        let max = fastest.values().flat_map(|(_, ratios)| *ratios).copied().fold(1.0, f64::max);
        let (x, height) = (|ratio: f64| 300.0 + 400.0 * ratio / max, 70 + 30 * fastest.len());
        let mut parts = vec![
            format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="13">"#),
            r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
            r#"<text x="10" y="22">Times as fast as the fastest peer. A bar is the geometric mean, and a dot is one shape of message.</text>"#.to_owned(),
        ];
        for (((op, format), (peer, ratios)), y) in fastest.iter().zip((55..).step_by(30)) {
            parts.push(format!(r#"<text x="10" y="{y}">{op} {format}, against {peer}</text>"#));
            parts.push(format!(r#"<text x="255" y="{y}" font-weight="bold">{:.1}x</text>"#, mean(ratios)));
            let width = x(mean(ratios)) - x(0.0);
            parts.push(format!(r#"<rect x="300" y="{}" width="{width:.0}" height="20" fill="skyblue"/>"#, y - 15));
            parts.extend(
                ratios.iter().map(|&ratio| format!(r#"<circle cx="{:.0}" cy="{}" r="2.5"/>"#, x(ratio), y - 5)),
            );
        }
        parts.push(format!(r#"<path d="M{:.0} 35V{}" stroke="firebrick"/>"#, x(1.0), height - 28));
        parts.push(format!(
            r#"<text x="{:.0}" y="{}" text-anchor="middle">the peer</text></svg>"#,
            x(1.0),
            height - 12
        ));
        parts.join("\n") + "\n"
    }
}

fn mean(ratios: &[f64]) -> f64 {
    (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
}
