//! Templates for the two opposite questions of an instance.

/// The names of an instance's two clips. The question with phrase `i` is true of clip `i`, and false of the other.
pub const VARIANTS: [&str; 2] = ["a", "b"];

/// A question with `{thing}` in place of the object's name, and `{}` in place of one of two opposite phrases.
#[derive(Clone, Copy)]
pub struct Template {
    text: &'static str,
    phrases: [&'static str; 2],
}

impl Template {
    pub const fn new(text: &'static str, phrases: [&'static str; 2]) -> Self {
        Self { text, phrases }
    }

    /// The question with each of the two phrases.
    pub fn questions(&self, object_name: &str) -> [String; 2] {
        self.phrases.map(|phrase| self.text.replace("{}", phrase).replace("{thing}", object_name))
    }
}
