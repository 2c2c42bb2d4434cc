//! Asks the decoder what a task needs. It scores names, which a small model does better than writing them.

use crate::Result;
use crate::compute::Lane;
use crate::nets::decoder::{Context, Decoder};

/// Worked examples, which teach the form of the answer: the thing to go to, and not what it acts on or uses up.
const EXAMPLES: [(&str, &str); 24] = [
    ("I want to hang this picture", "hammer"),
    ("It's too dark in here", "lamp"),
    ("Get what I need to paint the fence", "paintbrush and paint can"),
    ("Bring me the jacket", "jacket"),
    ("Boil some water for tea", "kettle"),
    ("Find something to open the wine with", "corkscrew"),
    ("Use the sponge to clean the mirror", "sponge and mirror"),
    ("These socks are dirty", "washing machine"),
    ("Where can I throw this away?", "trash can"),
    ("I need to get all this mud off me", "shower"),
    ("Pass me the tape and the stapler", "tape and stapler"),
    ("Find somewhere to keep my folded shirts", "dresser"),
    ("Tighten this screw", "screwdriver"),
    ("Get what I need to play a tune and record it", "guitar and microphone"),
    ("I'm feeling cold", "heater"),
    ("Wipe the window", "window"),
    ("Find something to sign this form with", "pen"),
    ("The baby is sleepy", "crib"),
    ("Get something to carry the logs in", "basket"),
    ("Let me check how my hair looks", "mirror"),
    ("Put the letter in the drawer", "letter and drawer"),
    ("Make a copy of this page", "printer"),
    ("Grab what I need to fry an egg", "frying pan"),
    ("My shirt is creased", "iron"),
];
/// Tasks that say nothing. What the decoder answers to these is its habit, and is discounted.
const VAGUE: [&str; 3] = ["Get it for me", "I need something", "Find what I want to use"];
const CAPACITY: usize = 768;

/// How likely a name is as the answer.
#[derive(Clone, Copy)]
pub struct Likelihood {
    /// The log-probability of the whole name.
    pub log: f32,
    /// The probability that "and" follows it.
    pub more: f32,
}

/// The examples, already read, and the task after them.
pub struct Needs {
    context: Context,
    examples: usize,
    next: Vec<f32>,
    prior: Vec<f32>,
}

impl Needs {
    pub fn new(lane: &dyn Lane, decoder: &mut Decoder) -> Result<Self> {
        let examples: String =
            EXAMPLES.iter().map(|(task, name)| format!("Task: {task}\nObject needed: {name}\n\n")).collect();
        let mut context = decoder.context(lane, CAPACITY)?;
        let prior = decoder.feed(lane, &mut context, &decoder.vocabulary.text(&format!("{examples}Task:"))?)?;
        let mut needs = Self { examples: context.position(), context, next: Vec::new(), prior: vec![0.0; prior.len()] };
        for task in VAGUE {
            needs.read(lane, decoder, task)?;
            needs.prior.iter_mut().zip(&needs.next).for_each(|(prior, next)| *prior += next / VAGUE.len() as f32);
        }
        Ok(needs)
    }

    /// Reads a new task. It goes on one line, so it cannot pass for more examples.
    pub fn read(&mut self, lane: &dyn Lane, decoder: &mut Decoder, task: &str) -> Result<()> {
        let mut task = task.split_whitespace().collect::<Vec<_>>().join(" ");
        if !task.chars().any(char::is_lowercase) {
            task = task.to_lowercase();
        }
        let mut letters = task.trim_end_matches(['.', '!']).chars();
        let task: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
        self.context.rewind(self.examples);
        self.say(lane, decoder, &format!(" {task}\nObject needed:"))
    }

    /// Takes `name` as the answer so far, and turns to what else is needed.
    pub fn besides(&mut self, lane: &dyn Lane, decoder: &mut Decoder, name: &str) -> Result<()> {
        self.say(lane, decoder, &format!(" {name} and"))
    }

    fn say(&mut self, lane: &dyn Lane, decoder: &mut Decoder, text: &str) -> Result<()> {
        self.next = decoder.feed(lane, &mut self.context, &decoder.vocabulary.text(text)?)?;
        Ok(())
    }

    /// The log-probability of a name's first token now, and by habit. Neither costs a run.
    pub fn opening(&self, tokens: &[u32]) -> (f32, f32) {
        tokens.first().map_or((f32::MIN, 0.0), |&token| (self.next[token as usize], self.prior[token as usize]))
    }

    /// Scores whole names, in one batch.
    pub fn likelihoods(&self, lane: &dyn Lane, decoder: &mut Decoder, names: &[&[u32]]) -> Result<Vec<Likelihood>> {
        let endings = [decoder.vocabulary.encode("\n")?, decoder.vocabulary.encode(" and")?];
        let ended: Vec<Vec<u32>> =
            names.iter().flat_map(|name| endings.iter().map(move |end| [name, &end[..]].concat())).collect();
        let scores =
            decoder.score(lane, &self.context, &self.next, &ended.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let one = |&[alone, joined]: &[f32; 2]| Likelihood {
            log: alone.max(joined) + (-(alone - joined).abs()).exp().ln_1p(),
            more: 1.0 / (1.0 + (alone - joined).exp()),
        };
        Ok(scores.as_chunks().0.iter().map(one).collect())
    }
}
