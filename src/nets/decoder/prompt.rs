//! Tokenisation and the chat template, which turn text and encoded pictures into a prompt.

use tokenizers::Tokenizer;

use crate::Result;
use crate::nets::encoder::Tokens;
use crate::nets::{Model, tokenizer_error};

/// One position of a prompt.
#[derive(Clone, Copy)]
pub enum PromptToken<'a> {
    /// A text token, by its ID.
    Token(u32),
    /// One visual token of an encoded picture, by its index.
    Picture(&'a Tokens, usize),
}

/// The tokenizer, and the special tokens of SmolVLM's chat template.
pub struct ChatTokenizer {
    tokenizer: Tokenizer,
    start: u32,
    image_boundary: u32,
    global_image: u32,
    /// The token that ends a turn of the chat.
    pub end: u32,
}

impl ChatTokenizer {
    pub(super) fn load(model: &Model) -> Result<Self> {
        let mut tokenizer = Tokenizer::from_file(model.path("tokenizer.json")?).map_err(tokenizer_error)?;
        // A user who types "<end_of_utterance>" gets that text, and never the special token.
        tokenizer.set_encode_special_tokens(true);
        let special =
            |name| tokenizer.token_to_id(name).ok_or_else(|| model.fault(format!("its tokenizer lacks {name}")));
        Ok(Self {
            start: special("<|im_start|>")?,
            image_boundary: special("<fake_token_around_image>")?,
            global_image: special("<global-img>")?,
            end: special("<end_of_utterance>")?,
            tokenizer,
        })
    }

    /// Tokenises `text`. The result never holds a special token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, false).map_err(tokenizer_error)?.get_ids().into())
    }

    /// The single token for `word` with a leading space, if there is one. Only common words have one.
    pub fn word(&self, word: &str) -> Option<u32> {
        self.tokenizer.token_to_id(&format!("Ġ{word}"))
    }

    /// Detokenises `tokens`, leaving out special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(tokenizer_error)
    }

    /// Tokenises `text` as a prompt, without the chat template.
    pub fn text(&self, text: &str) -> Result<Vec<PromptToken<'static>>> {
        Ok(self.encode(text)?.into_iter().map(PromptToken::Token).collect())
    }

    /// Applies the chat template to a user's turn of pictures followed by text, up to where the reply begins.
    pub fn chat<'a>(&self, pictures: &[&'a Tokens], text: &str) -> Result<Vec<PromptToken<'a>>> {
        let mut prompt = vec![PromptToken::Token(self.start)];
        prompt.extend(self.text("User:")?);
        for picture in pictures {
            prompt.extend([self.image_boundary, self.global_image].map(PromptToken::Token));
            prompt.extend((0..picture.shape[0]).map(|row| PromptToken::Picture(picture, row)));
            prompt.push(PromptToken::Token(self.image_boundary));
        }
        let text = if pictures.is_empty() { format!(" {text}") } else { text.into() };
        prompt.extend(self.text(&text)?);
        prompt.push(PromptToken::Token(self.end));
        prompt.extend(self.text("\nAssistant:")?);
        Ok(prompt)
    }
}
