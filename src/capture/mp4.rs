//! A workaround for `qtdemux`, which takes a video track with under a fifth of the movie's duration for a preview, and
//! drops it. The movie's duration is patched to the video's as the file is read. The file itself is not changed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;

/// No real file has more boxes than this before the one that is sought.
const MAX_BOXES: usize = 256;

/// Reads a big-endian number of up to eight bytes.
fn read_number(file: &File, at: Range<u64>) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes[8 - (at.end - at.start) as usize..], at.start).ok()?;
    Some(u64::from_be_bytes(bytes))
}

fn has_fourcc(file: &File, at: u64, name: &[u8; 4]) -> bool {
    read_number(file, at..at + 4) == Some(u32::from_be_bytes(*name).into())
}

/// The byte range of the payload of each MP4 box of this type, among the boxes that fill `within`.
fn boxes(file: &File, mut within: Range<u64>, name: &[u8; 4]) -> impl Iterator<Item = Range<u64>> {
    let next = move || {
        let start = within.start;
        let (header, size) = match read_number(file, start..start + 4)? {
            1 => (16, read_number(file, start + 8..start + 16)?),
            size => (8, size),
        };
        within.start = start.checked_add(size).filter(|end| size >= header && *end <= within.end)?;
        Some(has_fourcc(file, start + 4, name).then_some(start + header..within.start))
    };
    std::iter::from_fn(next).take(MAX_BOXES).flatten()
}

/// The byte range of the duration in an `mvhd` or `tkhd` box. It lies `skipped` bytes after the modification time.
fn duration(file: &File, header: Range<u64>, skipped: u64) -> Option<Range<u64>> {
    let size = if read_number(file, header.start..header.start + 1)? == 1 { 8 } else { 4 };
    let start = header.start + 4 + 2 * size + skipped;
    Some(start..start + size)
}

/// The byte range of the movie's duration, and the longest video track's duration, if that track might be dropped.
fn short_video(file: &File) -> Option<(Range<u64>, u64)> {
    let movie = boxes(file, 0..file.metadata().ok()?.len(), b"moov").next()?;
    let video = |track: Range<u64>| {
        let handler = boxes(file, boxes(file, track.clone(), b"mdia").next()?, b"hdlr").next()?;
        let header = boxes(file, track, b"tkhd").next().filter(|_| has_fourcc(file, handler.start + 8, b"vide"))?;
        read_number(file, duration(file, header, 8)?)
    };
    let longest = boxes(file, movie.clone(), b"trak").filter_map(video).max()?;
    let field = duration(file, boxes(file, movie, b"mvhd").next()?, 4)?;
    (1..read_number(file, field.clone())? / 2).contains(&longest).then_some((field, longest))
}

/// Installs the patch if the file needs it. `decoder` is the `uridecodebin` that will read `path`.
pub fn keep_short_video(decoder: &gst::Element, path: &Path) {
    let Some((field, longest)) = File::open(path).ok().and_then(|file| short_video(&file)) else { return };
    decoder.connect("source-setup", false, move |values| {
        let field = field.clone();
        let pad = values[1].get::<gst::Element>().ok()?.static_pad("src")?;
        pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            let contains_field = |buffer: &&mut gst::Buffer| {
                buffer.offset() <= field.start && field.end - buffer.offset() <= buffer.size() as u64
            };
            if let Some(buffer) = info.buffer_mut().filter(contains_field) {
                let at = (field.start - buffer.offset()) as usize;
                let bytes = &longest.to_be_bytes()[8 - (field.end - field.start) as usize..];
                let _ = buffer.make_mut().copy_from_slice(at, bytes);
            }
            gst::PadProbeReturn::Ok
        });
        None
    });
}
