use std::path::Path;

use super::Memory;
use super::intake::tests::view;
use crate::message::Forget;
use crate::scene::store::FILE;

const KEYFRAMES: usize = 12;
const PAGE: usize = 4096;

fn open(folder: &Path) -> Memory {
    Memory::open(folder, None, None).unwrap()
}

/// Each keyframe's time and picture.
fn contents(memory: &Memory) -> Vec<(f64, Vec<u8>)> {
    memory.keyframes().iter().map(|keyframe| (keyframe.t, keyframe.jpeg.clone())).collect()
}

/// A sound file, and its contents.
fn intact_file() -> (Vec<u8>, Vec<(f64, Vec<u8>)>) {
    let folder = tempfile::tempdir().unwrap();
    let mut memory = open(folder.path());
    for number in 0..KEYFRAMES {
        memory.add(&view(number as u64, 1.5 * number as f64)).unwrap();
        memory.save().unwrap();
    }
    (std::fs::read(folder.path().join(FILE)).unwrap(), contents(&memory))
}

/// What is kept of a damaged file. It must be set aside whole, and a sound one put in its place.
fn salvaged(bytes: &[u8]) -> Vec<(f64, Vec<u8>)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(FILE), bytes).unwrap();
    let memory = open(folder.path());
    assert!(memory.fault().is_some_and(|fault| fault.ends_with("memory.damaged-1.sqlite")), "{:?}", memory.fault());
    assert!(std::fs::read(folder.path().join("memory.damaged-1.sqlite")).unwrap() == bytes);
    let kept = contents(&memory);
    drop(memory);
    let mut again = open(folder.path());
    assert!(again.fault().is_none() && contents(&again) == kept);
    again.forget(&Forget { to: Some(-1.0), ..Forget::default() }).unwrap();
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    kept
}

#[test]
fn a_lost_page_costs_only_the_pictures_that_were_on_it() {
    let (bytes, all) = intact_file();
    for page in 0..bytes.len() / PAGE {
        let mut damaged = bytes.clone();
        damaged[page * PAGE..][..PAGE].fill(0);
        let kept = salvaged(&damaged);
        // A leaf of a table has the starts of several rows, and any other page a part of one at most.
        let is_leaf = bytes[page * PAGE] == 13;
        let rows = if is_leaf { usize::from(bytes[page * PAGE + 4]).min(8) } else { 1 };
        assert!(kept.len() + rows >= KEYFRAMES, "page {page} cost {}", KEYFRAMES - kept.len());
        assert!(kept.iter().all(|one| all.contains(one)), "page {page}");
    }
}

#[test]
fn a_file_that_is_cut_short_keeps_its_older_pictures() {
    let (bytes, all) = intact_file();
    for (length, min_kept) in
        [(0, 0), (50, 0), (bytes.len() / 2, 3), (bytes.len() - PAGE, KEYFRAMES - 2), (bytes.len() - 1, KEYFRAMES - 2)]
    {
        let kept = salvaged(&bytes[..length]);
        assert!(kept.len() >= min_kept && all.starts_with(&kept), "{} are kept of {length} bytes", kept.len());
    }
}

#[test]
fn noise_anywhere_leaves_a_memory_that_can_be_saved() {
    let (bytes, _) = intact_file();
    let mut random = fastrand::Rng::with_seed(1);
    for page in 1..bytes.len() / PAGE {
        let mut damaged = bytes.clone();
        // The first byte tells a page's kind, so the rest is read as that.
        let length = random.usize(..PAGE);
        random.fill(&mut damaged[page * PAGE + 1..][..length]);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), damaged).unwrap();
        let mut memory = open(folder.path());
        memory.add(&view(99, 99.0)).unwrap();
        memory.save().unwrap();
    }
}

#[test]
fn a_later_version_is_left_as_it_is_even_if_it_is_damaged() {
    let (mut bytes, _) = intact_file();
    bytes[63] = 3;
    bytes.truncate(bytes.len() / 2);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(FILE), &bytes).unwrap();
    assert!(Memory::open(folder.path(), None, None).is_err_and(|error| error.to_string().contains("version 3")));
    assert!(std::fs::read(folder.path().join(FILE)).unwrap() == bytes);
}

#[test]
fn a_memory_that_appears_after_the_start_is_not_written_over() {
    let root = tempfile::tempdir().unwrap();
    // The folder cannot be made while a link to nowhere is in its way, as to a disk that is not mounted.
    let folder = root.path().join("link");
    std::os::unix::fs::symlink(root.path().join("disk"), &folder).unwrap();
    let mut memory = open(&folder);
    assert!(memory.fault().is_some());
    let (bytes, _) = intact_file();
    std::fs::create_dir(root.path().join("disk")).unwrap();
    std::fs::write(folder.join(FILE), &bytes).unwrap();
    assert!(memory.save().is_err() && memory.save().is_err());
    assert!(std::fs::read(folder.join(FILE)).unwrap() == bytes);
}

/// Adds a file of three keyframes, which says that it lasts `seconds`.
fn add_file(folder: &Path, digest: &str, seed: u64, seconds: f64) {
    let mut memory = open(folder);
    let start = memory.resumes_at();
    for number in 0..3 {
        let mut view = view(seed + number, start + number as f64);
        view.frame.stamp_ns = crate::frame::unix_ns();
        memory.add(&view).unwrap();
    }
    memory.note_file(digest, start..=start + seconds);
    memory.finish_file(start, true);
    memory.save().unwrap();
}

#[test]
fn a_file_that_is_added_again_displaces_only_its_own_shorter_readings() {
    let folder = tempfile::tempdir().unwrap();
    let times = || Vec::from_iter(open(folder.path()).keyframes().iter().map(|keyframe| keyframe.t));
    add_file(folder.path(), "a", 0, 600.0);
    add_file(folder.path(), "b", 10, 99.0);
    add_file(folder.path(), "a", 0, 600.0);
    assert_eq!(times(), [601.0, 602.0, 603.0, 701.0, 702.0, 703.0]);
    add_file(folder.path(), "a", 0, 5.0);
    assert_eq!(times().len(), 9);
}
