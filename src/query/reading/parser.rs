//! Runs the reader network on a query's text.

use super::{Form, Reading, decode};
use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::reader::Reader;

/// Parses text into readings with the reader network.
pub struct Parser(Reader);

impl Parser {
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let reader = Reader::load(stream, model)?;
        decode::check(&reader.labels).map_err(|why| model.fault(why))?;
        Ok(Self(reader))
    }

    /// The readings whose form is `allowed`, the likeliest first. There is at least one.
    #[tracing::instrument(name = "parse", level = "debug", skip_all)]
    pub fn read(&mut self, stream: &dyn ComputeStream, text: &str, allowed: fn(Form) -> bool) -> Result<Vec<Reading>> {
        let logits = self.0.read(stream, text)?;
        let mut readings = decode::readings(&self.0.labels, &logits, text, allowed);
        readings.iter_mut().for_each(Reading::join_reasons);
        Ok(readings)
    }
}
