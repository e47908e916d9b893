//! Tables, JSON, messages and progress bars.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use halfwise::{Download, Escaped, Model};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::Result;
use crate::args::LimitChanges;

/// Writes one line to standard error.
pub fn say(level: &str, message: &dyn Display) {
    // If even this fails, nobody is left to tell.
    let _ = writeln!(io::stderr(), "{level}: {}", Escaped(&message.to_string()));
}

pub fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", Escaped(text))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub fn print_table<const N: usize>(
    columns: [Align; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| Escaped(&cell).to_string())).collect();
    // One long name should not push the rest of every row off the screen.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).zip(columns).map(|((cell, width), align)| match align {
            Align::Left => format!("{cell:<width$}"),
            Align::Right => format!("{cell:>width$}"),
        });
        print_line(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

/// Opens a model, drawing a bar for each download.
pub fn open_model(name: &Path, limits: &LimitChanges) -> Result<Model> {
    let mut bar = ProgressBar::hidden();
    let builder = Model::builder().on_download(move |download| match download.received {
        0 => bar = download_bar(download),
        received => bar.set_position(received),
    });
    let builder =
        limits.changed.iter().try_fold(builder, |builder, (name, value)| builder.limit(name, *value));
    Ok(builder?.open(name)?)
}

fn download_bar(download: Download) -> ProgressBar {
    let (bar, template) = match download.total {
        Some(total) => {
            (ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
        }
        None => (ProgressBar::no_length(), "{msg} {bytes} {bytes_per_sec}"),
    };
    // Bars are drawn only on terminals, but a log should still say why the run is slow.
    if bar.is_hidden() && download.total.is_some_and(|total| total > 10 << 20) {
        say("downloading", &download.file);
    }
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_message(Escaped(download.file).to_string())
        .with_finish(ProgressFinish::AndClear)
}
