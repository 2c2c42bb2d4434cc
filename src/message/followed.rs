//! The boxes of all the standing queries in one frame, for ROS and for viewers, which want them in one message.

use std::collections::BTreeMap;

use super::{Answer, Object, Tracks, Watch};
use crate::Rect;

pub struct FollowedBox {
    pub id: String,
    pub label: String,
    pub score: f32,
    pub rect: Rect,
}

impl From<&Object> for FollowedBox {
    fn from(Object { track_id, label, score, best, .. }: &Object) -> Self {
        Self { id: track_id.to_string(), label: label.clone(), score: *score, rect: best.rect }
    }
}

/// Gathers a frame's watches and tracks.
#[derive(Default)]
pub struct Followed {
    /// Each watch's label, from the answer that began it.
    labels: BTreeMap<u64, String>,
    boxes: Option<Vec<FollowedBox>>,
}

impl Followed {
    pub fn answer(&mut self, answer: &Answer) {
        self.labels.extend(answer.watch.map(|watch| (watch, answer.watched_label().into())));
    }

    pub fn watch(&mut self, watch: &Watch) {
        let boxes = self.boxes.get_or_insert_default();
        if watch.ended {
            self.labels.remove(&watch.watch);
        } else if let Some((label, rect)) = self.labels.get(&watch.watch).cloned().zip(watch.rect) {
            boxes.push(FollowedBox { id: format!("watch-{}", watch.watch), label, score: watch.confidence, rect });
        }
    }

    pub fn tracks(&mut self, tracks: &Tracks) {
        self.boxes.get_or_insert_default().extend(tracks.tracks.iter().map(|track| FollowedBox {
            id: track.track_id.to_string(),
            label: track.label.clone(),
            score: track.score,
            rect: track.rect,
        }));
    }

    /// The boxes that are in view, or `None` if nothing is followed.
    pub fn end_frame(&mut self) -> Option<Vec<FollowedBox>> {
        self.boxes.take()
    }
}
