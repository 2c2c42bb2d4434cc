//! `egosense parse`.

use std::io::BufRead;

use super::output::{HumanReadable, Output, print_error};
use crate::compute::Priority;
use crate::message::{Mention, Reading};
use crate::nets::Family;
use crate::query::Parser;
use crate::{Error, Result, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// The queries to parse, each in quotes [default: each line of standard input]
    text: Vec<String>,
}

/// The name of an enum variant, as it is spelt in JSON.
fn label(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

impl HumanReadable for Reading {
    fn to_text(&self) -> String {
        let thing = |Mention { name, role, attributes }: &Mention| {
            let attributes: String = attributes.iter().map(|attribute| format!("{attribute} ")).collect();
            format!("\n  {}: {attributes}{name}", label(role))
        };
        let things: String = self.things.iter().map(thing).collect();
        let warnings: String = self.warnings.iter().map(|warning| format!("\nWarning: {warning}")).collect();
        format!("{:?}: {} ({:.2}){things}{warnings}", self.text, label(self.intent), self.confidence)
    }
}

fn stdin_lines() -> impl Iterator<Item = Result<String>> {
    std::io::stdin().lock().split(b'\n').map(|line| {
        let line = line.map_err(Error::at("standard input"))?;
        let line = String::from_utf8(line).ok().filter(|line| !line.contains('\0'));
        let line = line.ok_or_else(|| Error::Query("it is not UTF-8 text".into()))?;
        Ok(line.trim_start_matches('\u{feff}').trim_end_matches('\r').into())
    })
}

/// One bad query does not keep the others from being parsed. The last error is returned, and earlier ones are printed.
pub fn run(args: &Args, settings: &Settings, output: Output) -> Result<()> {
    let stream = settings.compute()?.stream(Priority::Query)?;
    let mut parser = Parser::load(&*stream, &settings.open(Family::Bert)?)?;
    let is_stdin = args.text.is_empty();
    let unit = if is_stdin { "line" } else { "text" };
    let texts: Box<dyn Iterator<Item = Result<String>>> =
        if is_stdin { Box::new(stdin_lines()) } else { Box::new(args.text.iter().cloned().map(Ok)) };
    let mut last_error = None;
    for (number, text) in (1..).zip(texts) {
        match text.and_then(|text| parser.parse(&*stream, &text)) {
            Err(Error::Query(why)) => {
                if let Some(earlier) = last_error.replace(Error::Query(format!("{unit} {number}: {why}"))) {
                    print_error(&earlier);
                }
            }
            reading => output.print(&reading?)?,
        }
    }
    last_error.map_or(Ok(()), Err)
}
