//! The files that `--out` writes: the report as JSON, an HTML page with plots, and a trace for Perfetto.

use std::path::Path;

use serde_json::json;

use super::Timings;
use super::report::{REPORT_FILE, Report, TimelineSample};
use crate::message::Message;
use crate::{Error, Result};

const WIDTH: f64 = 720.0;
/// The space to the left of the stage plot, for its labels.
const MARGIN: f64 = 240.0;
const STYLE: &str = "body{font:15px system-ui;max-width:760px;margin:2em auto;padding:0 1em}td,th{padding:2px 10px;\
    text-align:left}svg{width:100%;font-size:12px}";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

fn table(rows: impl Iterator<Item = Vec<String>>) -> String {
    let row = |cells: Vec<String>| {
        format!("<tr>{}</tr>", String::from_iter(cells.iter().map(|cell| format!("<td>{}</td>", escape(cell)))))
    };
    format!("<table>{}</table>", String::from_iter(rows.map(row)))
}

/// A bar from p50 to p99 for each stage, on a logarithmic scale from 0.01 ms to 10 s.
fn stage_plot(report: &Report) -> String {
    let x = |ms: f64| MARGIN + (WIDTH - MARGIN - 30.0) * (ms.clamp(1e-2, 1e4).log10() + 2.0) / 6.0;
    let bottom = 20 * report.stages.len();
    let mut parts = String::from_iter([0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4].map(|ms| {
        let at = x(ms);
        format!(
            "<path d='M{at} 0V{bottom}' stroke='#ddd'/><text x='{at}' y='{}' text-anchor='middle'>{ms} ms</text>",
            bottom + 14
        )
    }));
    for (y, row) in (10..).step_by(20).zip(&report.stages) {
        let from = x(row.p50_ms);
        let to = x(row.p99_ms);
        let name = escape(&row.stage);
        parts += &format!(
            "<text y='{}'>{name}</text><path d='M{from} {y}H{to}' stroke='#9bd' stroke-width='8'/><circle cx='{from}' cy='{y}' r='5' fill='#147'/>",
            y + 4
        );
    }
    format!("<svg viewBox='0 0 {WIDTH} {}'>{parts}</svg>", bottom + 20)
}

/// Plots `value` against time, and shades the period with queries. Returns `None` if the device has no such sensor.
fn time_plot(report: &Report, title: &str, value: fn(&TimelineSample) -> Option<f64>) -> Option<String> {
    let max = report.timeline.iter().filter_map(value).reduce(f64::max)?.max(1e-9);
    let end = report.timeline.last()?.t;
    let x = |t: f64| 60.0 + (WIDTH - 70.0) * t / end;
    let point =
        |sample: &TimelineSample| Some(format!("{:.1},{:.1} ", x(sample.t), 110.0 - 100.0 * value(sample)? / max));
    let points = String::from_iter(report.timeline.iter().filter_map(point));
    let first_query = report.timeline.iter().find(|sample| sample.querying);
    let queries_x = x(first_query.map_or(end, |sample| sample.t));
    Some(format!(
        "<h3>{title}</h3><svg viewBox='0 0 {WIDTH} 130'><path d='M{queries_x} 10H{0}V110H{queries_x}' fill='#eee'/>\
         <polyline points='{points}' fill='none' stroke='#147'/><text y='14'>{max:.1}</text><text y='110'>0</text>\
         <text x='{0}' y='126' text-anchor='end'>{end:.0} s</text></svg>",
        x(end)
    ))
}

fn html_page(report: &Report) -> String {
    let headings = ["milliseconds", "samples", "p50", "p95", "p99"].map(String::from).to_vec();
    let stages = report.stages.iter().map(|row| {
        [row.stage.clone(), row.samples.to_string()]
            .into_iter()
            .chain([row.p50_ms, row.p95_ms, row.p99_ms].map(|ms| format!("{ms:.2}")))
            .collect()
    });
    let plots = [
        time_plot(report, "Slowest capture to publish, ms", |sample| Some(sample.slowest_ms)),
        time_plot(report, "Power, W", |sample| sample.watts),
        time_plot(report, "Temperature, °C", |sample| sample.celsius),
        time_plot(report, "CPU clock, MHz", |sample| sample.cpu_mhz),
        time_plot(report, "GPU clock, MHz", |sample| sample.gpu_mhz),
    ];
    format!(
        "<!doctype html><meta charset=utf-8><meta name=viewport content='width=device-width'><title>egosense bench</title>\
         <style>{STYLE}</style><h1>egosense bench</h1>{}<h2>Stages, from p50 to p99</h2>{}{}<h2>Totals</h2>{}\
         <h2>Second by second</h2><p>Queries ran in the grey part.</p>{}",
        table(report.setting().into_iter().map(|(name, value)| vec![name.into(), value])),
        stage_plot(report),
        table([headings].into_iter().chain(stages)),
        table(report.totals().into_iter().map(|(name, value)| vec![name, format!("{value:.2}")])),
        String::from_iter(plots.into_iter().flatten()),
    )
}

/// The recorded slices, in Chrome's trace event format.
fn trace(timings: &Timings) -> String {
    let recorded = timings.0.lock();
    let names =
        recorded.threads.iter().enumerate().map(
            |(tid, name)| json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": tid + 1, "args": {"name": name}}),
        );
    let slices = recorded.slices.iter().map(|slice| {
        let ts = slice.start.as_micros() as u64;
        let dur = slice.duration.as_micros() as u64;
        json!({"ph": "X", "name": slice.name, "pid": 1, "tid": slice.thread + 1, "ts": ts, "dur": dur})
    });
    let events: Vec<String> = names.chain(slices).map(|event| event.to_string()).collect();
    format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}

/// Makes the folder, and refuses one that holds an earlier run.
pub fn prepare(folder: &Path) -> Result<()> {
    if folder.join(REPORT_FILE).exists() {
        return Err(Error::Setting(format!("{} holds a run already; name another folder", folder.display())));
    }
    std::fs::create_dir_all(folder).map_err(Error::at(folder))
}

pub fn write(folder: &Path, report: &Report, timings: &Timings) -> Result<()> {
    let files =
        [(REPORT_FILE, report.to_json() + "\n"), ("report.html", html_page(report)), ("trace.json", trace(timings))];
    for (name, text) in files {
        let path = folder.join(name);
        std::fs::write(&path, text).map_err(Error::at(&path))?;
    }
    Ok(())
}
