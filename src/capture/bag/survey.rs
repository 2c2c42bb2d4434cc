//! Looks at the start of a bag, to choose the topic of its frames and the clock that they follow.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::log_once::{inform_once, warn_once};
use super::messages::Messages;
use super::storage::{BagError, Message, Topic};
use crate::capture::ros_image::{Codec, Content, Picture};
use crate::message::ros::{self, Header};

/// The survey ends once an ideal topic has had this many pictures, by which time other cameras have appeared too.
const IDEAL_TOPIC_PICTURES: u64 = 8;
/// Otherwise it ends when an acceptable topic has had this many: ten seconds at 30 fps.
const MAX_PICTURES: u64 = 300;
/// Stamps that advance by less than this a frame are a counter, or are stuck.
const MIN_STEP_NS: u64 = 100_000;
/// Among topics with the same kind of encoding, those with these words in their names come last.
const AUXILIARY_WORDS: [&str; 11] = [
    "ir",
    "infra",
    "infrared",
    "depth",
    "thermal",
    "mask",
    "segmentation",
    "debug",
    "overlay",
    "annotated",
    "disparity",
];

/// The image topic that was chosen, and how to read it.
pub struct ImageTopic {
    pub topic: String,
    pub frame_id: String,
    pub codec: Option<Codec>,
    /// Whether time follows the header stamps. Otherwise it follows the log times.
    pub follows_stamps: bool,
    /// Whether `run --record` wrote the bag.
    pub is_own_recording: bool,
}

struct Candidate {
    topic: std::sync::Arc<Topic>,
    first: Header,
    encoding: String,
    content: Content,
    codec: Option<Codec>,
    pictures: u64,
    last_stamp_ns: u64,
}

impl Candidate {
    fn new(Message { topic, data, .. }: &Message) -> Option<Self> {
        let (first, picture) = Picture::parse(data).ok()?;
        Some(Self {
            topic: topic.clone(),
            first,
            encoding: picture.encoding(),
            content: picture.content(&topic.name),
            codec: if let Picture::Packet(_, codec) = picture { Some(codec) } else { None },
            pictures: 0,
            last_stamp_ns: 0,
        })
    }

    /// Higher is better: first by content, and then by having no auxiliary word in its name.
    fn rank(&self) -> (Content, bool) {
        let name = self.topic.name.to_lowercase();
        (self.content, !name.split(|c: char| !c.is_alphabetic()).any(|word| AUXILIARY_WORDS.contains(&word)))
    }

    fn has_usable_stamps(&self) -> bool {
        self.last_stamp_ns.abs_diff(self.first.time_ns()) >= (self.pictures - 1) * MIN_STEP_NS
    }
}

#[derive(Default)]
struct Survey {
    candidates: Vec<Candidate>,
    /// Every topic that was met, with its type.
    topics: BTreeSet<(String, String)>,
}

impl Survey {
    /// The acceptable topic of the highest rank. Among equals, it is the one that starts first.
    fn best(&self, wanted: Option<&str>) -> Option<&Candidate> {
        let is_acceptable = |candidate: &&Candidate| {
            wanted.map_or(candidate.content != Content::Depth, |name| candidate.topic.is_named(name))
        };
        self.candidates.iter().filter(is_acceptable).min_by_key(|candidate| Reverse(candidate.rank()))
    }

    fn is_done(&self, wanted: Option<&str>) -> bool {
        let is_ideal = |best: &Candidate| wanted.is_some() || best.rank() == (Content::Colour, true);
        self.best(wanted)
            .is_some_and(|best| best.pictures >= if is_ideal(best) { IDEAL_TOPIC_PICTURES } else { MAX_PICTURES })
    }

    fn read(&mut self, mut messages: Messages, wanted: Option<&str>) -> Result<(), BagError> {
        while !self.is_done(wanted) {
            let mut note = |topic: &Topic| {
                self.topics.insert((topic.name.clone(), topic.type_name.clone()));
                topic.is_any(&ros::PICTURES)
            };
            let Some(message) = messages.next(&mut note)? else { break };
            let has_same_topic = |candidate: &Candidate| candidate.topic.name == message.topic.name;
            if !self.candidates.iter().any(has_same_topic) {
                self.candidates.extend(Candidate::new(&message));
            }
            if let Some(candidate) = self.candidates.iter_mut().find(|candidate| has_same_topic(candidate)) {
                candidate.pictures += 1;
                candidate.last_stamp_ns = ros::decode::<Header>(&message.data).unwrap_or_default().time_ns();
            }
        }
        Ok(())
    }

    /// Lists the image topics and their encodings, for a message.
    fn pictures(&self, except: &str) -> String {
        let others = self.candidates.iter().filter(|candidate| candidate.topic.name != except);
        Vec::from_iter(others.map(|candidate| format!("{} ({})", candidate.topic.name, candidate.encoding))).join(", ")
    }

    fn why_none(&self, wanted: Option<&str>) -> String {
        let topics = Vec::from_iter(self.topics.iter().map(|(name, kind)| format!("{name} ({kind})"))).join(", ");
        match wanted {
            _ if self.topics.is_empty() => "holds no messages".into(),
            _ if self.candidates.is_empty() => format!(
                "has no Image, CompressedImage or CompressedVideo that can be read, only {topics}; \
                 convert other pictures with image_transport's republish"
            ),
            Some(wanted) => format!("has no pictures on {wanted}, but on {}", self.pictures("")),
            None => {
                format!("has only depth, on {}; if one of those is a picture, name it with --topic", self.pictures(""))
            }
        }
    }
}

/// Chooses the image topic, which is `wanted` if that is given. The error completes a sentence that starts with the
/// bag's name.
pub fn choose(files: &[PathBuf], wanted: Option<&str>) -> Result<ImageTopic, String> {
    let mut survey = Survey::default();
    // Damage after the first pictures is met again, and reported, when they have been played.
    let read = survey.read(Messages::new(files.into()), wanted);
    let Some(best) = survey.best(wanted) else {
        return Err(read.map_or_else(|why| format!("cannot be read: {why}"), |()| survey.why_none(wanted)));
    };
    let Topic { name, is_own_recording, .. } = &*best.topic;
    if !is_own_recording {
        let others = survey.pictures(name);
        let others = if others.is_empty() || wanted.is_some() {
            String::new()
        } else {
            format!("; --topic chooses another: {others}")
        };
        inform_once(&format!("the frames of {} are from {name} ({}){others}", files[0].display(), best.encoding));
        if !best.has_usable_stamps() {
            warn_once(&format!("the stamps on {name} do not advance, so speeds follow the times of logging"));
        }
    }
    Ok(ImageTopic {
        topic: name.clone(),
        frame_id: best.first.frame_id.clone(),
        codec: best.codec,
        // A recording's log times are its `t`, which goes on evenly when the clock is set.
        follows_stamps: !is_own_recording && best.has_usable_stamps(),
        is_own_recording: *is_own_recording,
    })
}
