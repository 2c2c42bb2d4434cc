//! Files that robots and cameras write and that are not read, and the way to convert each.

use std::path::Path;

/// Each entry has file extensions, a description of the format, and how to convert it.
const KNOWN: [(&[&str], &str, &str); 11] = [
    (&["svo", "svo2"], "a ZED recording", "export it as a video with ZED_SVO_Export"),
    (&["vrs"], "a VRS recording", "export it with vrs_to_mp4, of Project Aria's tools"),
    (&["rrd"], "a Rerun recording", "export its pictures to a folder with Rerun's SDK"),
    (&["h5", "hdf5"], "an HDF5 file", "write its pictures to a folder with h5py"),
    (&["npy", "npz"], "a NumPy file", "write its pictures to a folder"),
    (
        &["parquet", "tfrecord"],
        "a table of a data set",
        "give the data set's videos, or write its pictures to a folder",
    ),
    (&["zip", "tar", "gz", "tgz", "xz", "bz2", "7z"], "an archive", "unpack it"),
    (&["dng", "cr2", "cr3", "nef", "arw", "raf"], "a camera's raw photo", "convert it to JPEG with darktable-cli"),
    (&["jxl", "jp2", "exr"], "a kind of picture that is not read", "convert it with `ffmpeg -i FILE picture.png`"),
    (
        &["yuv", "raw"],
        "bare pixels",
        "convert it with `ffmpeg -f rawvideo -pixel_format FORMAT -video_size WxH -i FILE video.mp4`",
    ),
    (&["pcd", "ply", "las", "pcap"], "a point cloud or a packet capture", "give a camera's pictures"),
];

/// Explains why a file of a known format gave no frame. The text completes a sentence that starts with the file's name.
pub fn explain(path: &Path) -> Option<String> {
    let extension = path.extension()?.to_str()?.to_lowercase();
    let (_, what, remedy) = KNOWN.iter().find(|(extensions, ..)| extensions.contains(&&*extension))?;
    Some(format!("is {what}; {remedy}"))
}
