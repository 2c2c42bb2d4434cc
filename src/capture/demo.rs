//! The built-in scene: a drawn 720p room with a ball. It ends where it began, so it can loop.
//!
//! `bench` runs on it, so a change here needs a new workload version there.

use super::{FrameReader, Read};
use crate::frame::{Format, Layout};
use crate::{Frame, Result};

const WIDTH: usize = 1280;
const HEIGHT: usize = 720;
const FPS: usize = 30;
/// The speeds of the camera and of the ball in each two-second phase, in pixels a frame to the right.
const PHASES: [(isize, isize); 4] = [(8, 0), (0, 10), (-8, 0), (0, -10)];
const PHASE_FRAMES: usize = 2 * FPS;
const ROOM_WIDTH: usize = WIDTH + 8 * PHASE_FRAMES;
const HORIZON: usize = 430;
const BALL_RADIUS: usize = 100;
const BALL_START: (usize, usize) = (520, 440);

pub struct Demo {
    room: Vec<[u8; 3]>,
    ball: Vec<Option<[u8; 3]>>,
    picture: Vec<[u8; 3]>,
    index: usize,
}

/// Deterministic noise between -1 and 1.
fn noise(x: usize, y: usize) -> f32 {
    2.0 * fastrand::Rng::with_seed((x * 7919 + y * 104_729) as u64).f32() - 1.0
}

fn shade(colour: [f32; 3], light: f32) -> [u8; 3] {
    colour.map(|part| (part * light) as u8)
}

fn room(x: usize, y: usize) -> [u8; 3] {
    let fx = x as f32;
    let fy = y as f32;
    let speckle = 1.0 + 0.05 * noise(x / 7, y / 5) + 0.04 * noise(x / 23, y / 19);
    let from_clock = (fx - 1000.0).hypot(fy - 170.0);
    let hand =
        ((996..1004).contains(&x) && (95..174).contains(&y)) || ((996..1055).contains(&x) && (166..174).contains(&y));
    let tick = from_clock > 76.0 && ((fy - 170.0).atan2(fx - 1000.0) * 12.0).cos() > 0.88;
    if from_clock < 92.0 && !hand && !tick {
        // The clock's face.
        [245, 243, 235]
    } else if from_clock < 104.0 {
        // Its rim, hands and ticks.
        [30, 30, 34]
    } else if y < HORIZON {
        // A brick wall.
        let along = x + y / 36 % 2 * 45;
        let colour = if y % 36 < 4 || along % 90 < 4 { [205.0, 198.0, 186.0] } else { [172.0, 98.0, 74.0] };
        shade(colour, speckle + 0.12 * noise(along / 90, y / 36))
    } else {
        // Floorboards.
        let plank = (y - HORIZON) / 48;
        let along = x + plank * 137;
        let seam = (y - HORIZON) % 48 < 3 || along % 310 < 3;
        shade([186.0, 148.0, 102.0], if seam { 0.55 } else { speckle + 0.1 * noise(along / 310, plank) })
    }
}

/// A football: dark patches about the corners of an icosahedron.
fn ball(x: usize, y: usize) -> Option<[u8; 3]> {
    let [u, v] = [x, y].map(|at| at as f32 / BALL_RADIUS as f32 - 1.0);
    let w = Some(1.0 - u * u - v * v).filter(|square| *square > 0.0)?.sqrt();
    let p = [0.9 * u + 0.436 * w, v, 0.9 * w - 0.436 * u].map(f32::abs);
    let nearest = (0..3).map(|axis| 0.526 * p[axis] + 0.851 * p[(axis + 1) % 3]).fold(0.0, f32::max);
    Some(shade([if nearest > 0.94 { 35.0 } else { 245.0 }; 3], 0.62 + 0.33 * w - 0.1 * v + 0.03 * noise(x / 6, y / 6)))
}

impl Demo {
    pub fn new() -> Self {
        let side = 2 * BALL_RADIUS;
        Self {
            room: (0..ROOM_WIDTH * HEIGHT).map(|at| room(at % ROOM_WIDTH, at / ROOM_WIDTH)).collect(),
            ball: (0..side * side).map(|at| ball(at % side, at / side)).collect(),
            picture: vec![[0; 3]; WIDTH * HEIGHT],
            index: 0,
        }
    }
}

impl FrameReader for Demo {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        if self.index == PHASES.len() * PHASE_FRAMES {
            return Ok(Read::End);
        }
        let mut camera = 0;
        let mut ball = BALL_START.0 as isize;
        for step in 0..self.index {
            let (camera_speed, ball_speed) = PHASES[step / PHASE_FRAMES];
            camera += camera_speed;
            ball += ball_speed;
        }
        for (row, from) in self.picture.chunks_mut(WIDTH).zip(self.room.chunks(ROOM_WIDTH)) {
            row.copy_from_slice(&from[camera as usize..][..WIDTH]);
        }
        for (row, from) in self.picture.chunks_mut(WIDTH).skip(BALL_START.1).zip(self.ball.chunks(2 * BALL_RADIUS)) {
            for (pixel, from) in row[(ball - camera) as usize..].iter_mut().zip(from) {
                *pixel = from.unwrap_or(*pixel);
            }
        }
        frame.fill(
            Layout::packed(Format::Rgb, WIDTH, HEIGHT),
            self.picture.as_flattened(),
            self.index as f64 / FPS as f64,
        );
        self.index += 1;
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        false
    }
}
