"""Questions to the decoder, in the form that src/nets/decoder/prompt.rs gives them."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

from .sweeps import DIRECTIONS

TUNING_WORDINGS = [
    "Which way does the object move?",
    "In which direction is the shape going: left, right, up or down?",
    "Where does the thing in this video go?",
    "Tell me the direction of the motion.",
]
SCORING_WORDING = "What is the direction in which the item travels? Say left, right, up or down."


class Chat:
    def __init__(self, model: Any) -> None:
        self.model, self.tokenizer = model, AutoTokenizer.from_pretrained(model.name_or_path)
        self.directions = self.first_tokens([f" {direction.capitalize()}" for direction in DIRECTIONS])

    def first_tokens(self, words: list[str]) -> Tensor:
        return torch.tensor([self.tokenizer.encode(word, add_special_tokens=False)[0] for word in words])

    def _embed(self, text: str) -> Tensor:
        tokens = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))
        return torch.as_tensor(self.model.get_input_embeddings()(tokens))

    def project(self, features: Tensor) -> Tensor:
        return torch.as_tensor(self.model.model.connector(features))

    def read(self, tokens: Tensor, question: str, reply: str = "") -> Any:
        """The decoder's states after the projector's `tokens`, a question and the start of a reply."""
        opening, closing = (
            self._embed("<fake_token_around_image><global-img>"),
            self._embed("<fake_token_around_image>"),
        )
        parts = [self._embed("<|im_start|>User:"), *(part for frame in tokens for part in (opening, frame, closing))]
        parts.append(self._embed(f"{question}<end_of_utterance>\nAssistant:{reply}"))
        return self.model.model.text_model(
            inputs_embeds=torch.cat(parts)[None], output_hidden_states=True, use_cache=False
        )

    def logits(self, state: Tensor) -> Tensor:
        return torch.as_tensor(self.model.lm_head(state))

    def direction_scores(self, state: Tensor) -> Tensor:
        """The log-probability of each of DIRECTIONS as the next word, in either case."""
        lower = self.first_tokens([f" {direction}" for direction in DIRECTIONS])
        scores = self.logits(state).log_softmax(-1)
        return torch.logaddexp(scores[..., self.directions], scores[..., lower])
