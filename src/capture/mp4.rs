//! GStreamer's MP4 demuxer takes a video track with under a fifth of the movie's length for a preview, and drops it.
//! So it is shown the video's length as the movie's. The file itself is not changed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;

/// No real file has more boxes than this before the one that is sought.
const MOST_BOXES: usize = 256;

/// A big-endian number of up to eight bytes.
fn number(file: &File, at: Range<u64>) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes[8 - (at.end - at.start) as usize..], at.start).ok()?;
    Some(u64::from_be_bytes(bytes))
}

fn is(file: &File, at: u64, name: &[u8; 4]) -> bool {
    number(file, at..at + 4) == Some(u32::from_be_bytes(*name).into())
}

/// The contents of each box with this name, among those that fill `within`.
fn boxes(file: &File, mut within: Range<u64>, name: &[u8; 4]) -> impl Iterator<Item = Range<u64>> {
    let next = move || {
        let start = within.start;
        let (header, size) = match number(file, start..start + 4)? {
            1 => (16, number(file, start + 8..start + 16)?),
            size => (8, size),
        };
        within.start = start.checked_add(size).filter(|end| size >= header && *end <= within.end)?;
        Some(is(file, start + 4, name).then_some(start + header..within.start))
    };
    std::iter::from_fn(next).take(MOST_BOXES).flatten()
}

/// Where the duration is in a header box, which has `skipped` bytes between it and the time of modification.
fn duration(file: &File, header: Range<u64>, skipped: u64) -> Option<Range<u64>> {
    let size = if number(file, header.start..header.start + 1)? == 1 { 8 } else { 4 };
    let start = header.start + 4 + 2 * size + skipped;
    Some(start..start + size)
}

/// Where the movie's duration is, and the longest video's, if that is so short that it might be dropped.
fn short_video(file: &File) -> Option<(Range<u64>, u64)> {
    let movie = boxes(file, 0..file.metadata().ok()?.len(), b"moov").next()?;
    let video = |track: Range<u64>| {
        let handler = boxes(file, boxes(file, track.clone(), b"mdia").next()?, b"hdlr").next()?;
        let header = boxes(file, track, b"tkhd").next().filter(|_| is(file, handler.start + 8, b"vide"))?;
        number(file, duration(file, header, 8)?)
    };
    let longest = boxes(file, movie.clone(), b"trak").filter_map(video).max()?;
    let field = duration(file, boxes(file, movie, b"mvhd").next()?, 4)?;
    (1..number(file, field.clone())? / 2).contains(&longest).then_some((field, longest))
}

/// `decoder` is the `uridecodebin` that will read `path`.
pub fn keep_short_video(decoder: &gst::Element, path: &Path) {
    let Some((field, longest)) = File::open(path).ok().and_then(|file| short_video(&file)) else { return };
    decoder.connect("source-setup", false, move |values| {
        let field = field.clone();
        let pad = values[1].get::<gst::Element>().ok()?.static_pad("src")?;
        pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            let holds_it = |buffer: &&mut gst::Buffer| {
                buffer.offset() <= field.start && field.end - buffer.offset() <= buffer.size() as u64
            };
            if let Some(buffer) = info.buffer_mut().filter(holds_it) {
                let at = (field.start - buffer.offset()) as usize;
                let bytes = &longest.to_be_bytes()[8 - (field.end - field.start) as usize..];
                let _ = buffer.make_mut().copy_from_slice(at, bytes);
            }
            gst::PadProbeReturn::Ok
        });
        None
    });
}
