//! ROS 2 with no ROS installed. docs/ros.md gives the topics, their axes and their units.

mod camera;
mod graph;
mod node;
mod sensor;
mod subscription;

use std::sync::Arc;

pub use graph::Dialect;
use graph::Peers;
use node::{Node, Publisher};
use parking_lot::Mutex;
use sensor::Sensor;
use subscription::Origin;

use super::Bus;
use crate::message::ros::{self, Detections, Header, Pose, PoseStamped, TwistStamped};
use crate::message::{Alert, AnswerStatus, Followed, Message, Object, Tracks, Watch};
use crate::space::Topics;
use crate::{Answer, Client, Direction, Error, Frame, Handle, Motion, Query, Result, Sink, Source};

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "ROS 2")]
pub struct Options {
    /// Publish and take ROS 2 topics. A ros:TOPIC source implies it.
    #[arg(long, value_name = "DIALECT", num_args = 0..=1, default_missing_value = "auto")]
    pub ros: Option<Dialect>,
    /// The ROS domain id.
    #[arg(long, value_name = "ID", env = "ROS_DOMAIN_ID", default_value = "0")]
    ros_domain: u32,
    /// The frame_id of the camera's body, with x forward, y left and z up.
    #[arg(long, value_name = "FRAME", default_value = "camera_link")]
    ros_frame: String,
}

impl Options {
    /// The dialect to speak, or `None` if ROS is not used.
    pub fn dialect(&self, sources: &[&Source], topics: &Topics) -> Result<Option<Dialect>> {
        let live = sources.iter().filter(|source| matches!(source, Source::Ros(_))).count();
        let bags = sources.iter().filter(|source| source.is_bag()).count();
        match topics {
            Topics { depth: Some(_), .. } | Topics { camera_info: Some(_), .. } if live != 1 && live + bags != 1 => {
                Err(Error::Setting("--ros-depth or --ros-camera-info needs exactly one ros:TOPIC source or bag".into()))
            }
            Topics { depth: None, pose: Some(_), .. } if bags == 0 => {
                Err(Error::Setting("poses need --ros-depth".into()))
            }
            _ => Ok(self.ros.or((live > 0).then_some(Dialect::Auto))),
        }
    }

    /// For `doctor`: what the ROS peers that `client` can see speak, or why messages would not reach them.
    pub fn check(&self, client: &Client) -> Result<String> {
        let peers = Peers::ask(&client.session, self.ros_domain)?;
        peers.describe(self.ros.unwrap_or(Dialect::Auto), self.ros_domain).map_err(Error::Bus)
    }
}

struct Inner {
    /// [`Ros::serve`] takes it, to start it on its own thread.
    node: Mutex<Option<Node>>,
    twist: Arc<Publisher>,
    detections: Arc<Publisher>,
    tracked: Arc<Publisher>,
    alerts: Arc<Publisher>,
    answer: Arc<Publisher>,
    position: Arc<Publisher>,
    place: Arc<Publisher>,
    body_frame: String,
    picture_frame: Arc<Mutex<String>>,
    sensor: Mutex<Sensor>,
    followed: Mutex<Followed>,
}

/// One runtime's node. Give a clone to the runtime as a sink, then call [`Ros::serve`].
#[derive(Clone)]
pub struct Ros(Arc<Inner>);

impl Ros {
    pub fn open(bus: &Bus, dialect: Dialect, options: &Options, source: &Source, topics: &Topics) -> Result<Self> {
        let mut node = Node::new(bus.session(), bus.name(), dialect, options.ros_domain)?;
        let picture_frame = Arc::new(Mutex::new(options.ros_frame.clone()));
        if let Source::Ros(subscription) = source {
            camera::receive(&mut node, subscription, topics, picture_frame.clone())?;
        }
        Ok(Self(Arc::new(Inner {
            twist: node.publisher("twist", ros::TWIST_STAMPED)?,
            detections: node.publisher("detections", ros::DETECTIONS)?,
            tracked: node.publisher("tracked_objects", ros::DETECTIONS)?,
            alerts: node.publisher("alerts", ros::STRING)?,
            answer: node.publisher("result", ros::STRING)?,
            position: node.publisher("position", ros::POSE_STAMPED)?,
            place: node.publisher("place", ros::POSE_STAMPED)?,
            node: Some(node).into(),
            body_frame: options.ros_frame.clone(),
            picture_frame,
            sensor: Mutex::default(),
            followed: Mutex::default(),
        })))
    }

    /// Joins ROS's graph, and takes queries for `runtime`.
    pub fn serve(&self, runtime: Handle) -> Result<()> {
        let Some(mut node) = self.0.node.lock().take() else { return Ok(()) };
        let this = self.clone();
        let asked = runtime.clone();
        node.subscribe(&node.own("task"), &[ros::STRING], Origin::Clients, move |payload| {
            let text = ros::decode::<String>(&payload.to_bytes());
            let text = text.ok_or_else(|| Answer::refusal("the query is not a std_msgs/String in UTF-8").into());
            match text.and_then(|text| Query::from_payload(text.as_bytes())) {
                Ok(query) => asked.submit(query, drop),
                Err(refusal) => this.answer(&refusal),
            }
        })?;
        node.start(move |fault| runtime.set_ros_fault(fault))
    }
}

impl Sink for Ros {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, Motion { camera, stamp_ns, sender_ns, .. }: &Motion) {
        // Zeros would say that the camera stood still.
        if camera.direction == Direction::Unknown {
            return;
        }
        let [right, down, clockwise] =
            camera.angular_velocity.unwrap_or([camera.velocity[0], camera.velocity[1], camera.roll]);
        // The frame is that of the camera's body, however it is mounted.
        let mount = self.0.sensor.lock().mount;
        let [right, down] = mount.to_stored_vector([right, down]);
        let clockwise = if mount.mirror { -clockwise } else { clockwise };
        self.0.twist.put(&TwistStamped {
            header: Header::new(sender_ns.unwrap_or(*stamp_ns), &self.0.body_frame),
            linear: [camera.zoom.into(), 0.0, 0.0],
            angular: [clockwise, down, -right].map(f64::from),
        });
    }

    fn frame(&self, frame: &Frame) {
        self.0.sensor.lock().take_frame(frame);
    }

    fn watch(&self, watch: &Watch) {
        self.0.followed.lock().watch(watch);
    }

    fn tracks(&self, tracks: &Tracks) {
        self.0.followed.lock().tracks(tracks);
    }

    fn end_frame(&self, motion: &Motion) {
        let Some(boxes) = self.0.followed.lock().end_frame() else { return };
        let header = Header::new(motion.sender_ns.unwrap_or(motion.stamp_ns), &self.0.picture_frame.lock());
        let sensor = self.0.sensor.lock();
        let detections = boxes.into_iter().map(|one| sensor.detection(one, header.clone())).collect();
        self.0.tracked.put(&Detections { header, detections });
    }

    fn alert(&self, alert: &Alert) {
        self.0.alerts.put(&alert.to_json());
    }

    fn answer(&self, answer: &Answer) {
        self.0.followed.lock().answer(answer);
        // These topics carry no status and no role, so a tool or a destination would pass for the missing target.
        let objects = if answer.status == AnswerStatus::NotFound { &[] } else { &answer.objects[..] };
        let sensor = self.0.sensor.lock();
        let frame_id = self.0.picture_frame.lock().clone();
        let best = objects.first();
        for (publisher, at) in
            best.into_iter().flat_map(|best| [(&self.0.position, &best.position), (&self.0.place, &best.place)])
        {
            if let Some(at) = at {
                publisher.put(&PoseStamped { header: sensor.header(at.stamp_ns, &at.frame), pose: Pose::at(at.point) });
            }
        }
        // An empty array says that nothing serves, so a query that failed gets none.
        if !matches!(answer.status, AnswerStatus::Busy | AnswerStatus::Error) {
            let detection =
                |object: &Object| sensor.detection(object.into(), sensor.header(object.best.stamp_ns, &frame_id));
            self.0.detections.put(&Detections {
                header: sensor.header(best.map_or_else(crate::frame::unix_ns, |best| best.best.stamp_ns), &frame_id),
                detections: objects.iter().map(detection).collect(),
            });
        }
        self.0.answer.put(&answer.to_json());
    }
}
