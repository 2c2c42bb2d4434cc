//! Follows the motion of a source, then asks about it.
//!
//! `cargo run --release --example watch -- kitchen.mp4 "Get what I need to cut the bread"`

use egosense::{Direction, Observer, Query, Settings, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let source = Source::parse(args.next().as_deref().unwrap_or("demo:"))?;
    let query = Query::new(args.next().as_deref().unwrap_or("Pick up the ball"))?;

    let mut observer = Observer::new(&Settings::default())?;
    let mut last = Direction::Unknown;
    observer.watch(&source, |motion| {
        if std::mem::replace(&mut last, motion.camera.direction) != motion.camera.direction {
            println!("{:5.2} s: the camera is {}", motion.t, motion.camera.direction);
        }
    })?;

    let answer = observer.ask(&query)?;
    println!("{}", answer.text);
    for object in answer.objects {
        println!("{} at {:.1} s, in {:.2?}", object.label, object.best.t, object.best.rect.0);
    }
    Ok(())
}
