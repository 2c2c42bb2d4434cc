//! Looks at the start of a bag, to choose the topic of its frames and the clock that they follow.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::storage::{Message, Messages, Topic};
use crate::capture::ros_image::{Codec, Content, Picture};
use crate::message::ros::{self, Header};

/// The survey ends once the best kind of topic has had so many pictures, by when other cameras have shown themselves.
const ENOUGH: u64 = 8;
/// Otherwise it ends when a topic that will do has had so many: ten seconds' worth, at 30 a second.
const MOST: u64 = 300;
/// Stamps that advance by less than this a frame are a counter, or are stuck.
const LEAST_STEP_NS: u64 = 100_000;
/// Among topics with the same kind of encoding, those with these words in their names come last.
const NOT_THE_VIEW: [&str; 11] = [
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

/// The topic of the frames.
pub struct Choice {
    pub topic: String,
    pub frame_id: String,
    pub codec: Option<Codec>,
    /// Or else log times.
    pub follows_stamps: bool,
    pub is_ours: bool,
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

    fn rank(&self) -> (Content, bool) {
        let name = self.topic.name.to_lowercase();
        (self.content, !name.split(|c: char| !c.is_alphabetic()).any(|word| NOT_THE_VIEW.contains(&word)))
    }

    fn has_usable_stamps(&self) -> bool {
        self.last_stamp_ns.abs_diff(self.first.time_ns()) >= (self.pictures - 1) * LEAST_STEP_NS
    }
}

#[derive(Default)]
struct Survey {
    candidates: Vec<Candidate>,
    /// Every topic that was met, with its type.
    topics: BTreeSet<(String, String)>,
}

impl Survey {
    /// Among equals, the one that starts first.
    fn best(&self, wanted: Option<&str>) -> Option<&Candidate> {
        let will_do = |one: &&Candidate| wanted.map_or(one.content != Content::Depth, |name| one.topic.is_named(name));
        self.candidates.iter().filter(will_do).min_by_key(|one| Reverse(one.rank()))
    }

    fn is_done(&self, wanted: Option<&str>) -> bool {
        let is_ideal = |best: &Candidate| wanted.is_some() || best.rank() == (Content::Colour, true);
        self.best(wanted).is_some_and(|best| best.pictures >= if is_ideal(best) { ENOUGH } else { MOST })
    }

    fn read(&mut self, mut messages: Messages, wanted: Option<&str>) -> Result<(), String> {
        while !self.is_done(wanted) {
            let mut note = |topic: &Topic| {
                self.topics.insert((topic.name.clone(), topic.type_name.clone()));
                topic.is_any(&ros::PICTURES)
            };
            let Some(message) = messages.next(&mut note)? else { break };
            let is_its = |one: &Candidate| one.topic.name == message.topic.name;
            if !self.candidates.iter().any(is_its) {
                self.candidates.extend(Candidate::new(&message));
            }
            if let Some(candidate) = self.candidates.iter_mut().find(|one| is_its(one)) {
                candidate.pictures += 1;
                candidate.last_stamp_ns = ros::decode::<Header>(&message.data).unwrap_or_default().time_ns();
            }
        }
        Ok(())
    }

    fn pictures(&self, but: &str) -> String {
        let others = self.candidates.iter().filter(|one| one.topic.name != but);
        Vec::from_iter(others.map(|one| format!("{} ({})", one.topic.name, one.encoding))).join(", ")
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

/// The error completes a sentence that starts with the bag's name.
pub fn choose(files: &[PathBuf], wanted: Option<&str>) -> Result<Choice, String> {
    let mut survey = Survey::default();
    // Damage after the first pictures is met again, and reported, when they have been played.
    let read = survey.read(Messages::new(files.into()), wanted);
    let Some(best) = survey.best(wanted) else {
        return Err(read.map_or_else(|why| format!("cannot be read: {why}"), |()| survey.why_none(wanted)));
    };
    let Topic { name, is_ours, .. } = &*best.topic;
    if !is_ours {
        let others = Some(survey.pictures(name)).filter(|others| !others.is_empty() && wanted.is_none());
        let others = others.map_or(String::new(), |others| format!("; --topic chooses another: {others}"));
        super::inform_once(&format!(
            "the frames of {} are from {name} ({}){others}",
            files[0].display(),
            best.encoding
        ));
        if !best.has_usable_stamps() {
            super::warn_once(&format!("the stamps on {name} do not advance, so speeds follow the times of logging"));
        }
    }
    Ok(Choice {
        topic: name.clone(),
        frame_id: best.first.frame_id.clone(),
        codec: best.codec,
        // A recording's log times are its `t`, which goes on evenly when the clock is set.
        follows_stamps: !is_ours && best.has_usable_stamps(),
        is_ours: *is_ours,
    })
}
