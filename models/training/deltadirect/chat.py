"""Builds and runs prompts for the decoder, with the chat template of src/nets/decoder/prompt.rs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from .sweeps import DIRECTIONS


class Chat:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
        self.directions = self.first_tokens([f" {direction.capitalize()}" for direction in DIRECTIONS])
        image_boundary = "<fake_token_around_image>"
        self.user_start = self._embed("<|im_start|>User:")
        self.image_start = self._embed(f"{image_boundary}<global-img>")
        self.image_end = self._embed(image_boundary)

    def first_tokens(self, words: list[str]) -> Tensor:
        return torch.tensor([self.tokenizer.encode(word, add_special_tokens=False)[0] for word in words])

    def _embed(self, text: str) -> Tensor:
        tokens = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))
        return torch.as_tensor(self.model.get_input_embeddings()(tokens))

    def project(self, features: Tensor) -> Tensor:
        return torch.as_tensor(self.model.model.connector(features))

    def pictures(self, tokens: Tensor) -> Tensor:
        """The embeddings of a prompt's start, up to the special token that closes the last picture in `tokens`."""
        parts = [self.user_start]
        for frame in tokens:
            parts += [self.image_start, frame, self.image_end]
        return torch.cat(parts)

    def prompt(self, tokens: Tensor, question: str, reply: str = "") -> Tensor:
        """The embeddings of the pictures, followed by a question and the start of a reply."""
        return torch.cat([self.pictures(tokens), self._embed(f"{question}<end_of_utterance>\nAssistant:{reply}")])

    def early_states(self, prompts: Tensor, layers: int) -> Tensor:
        """The hidden states after the decoder's first `layers`."""
        decoder = self.model.model.text_model
        rope = decoder.rotary_emb(prompts, torch.arange(prompts.shape[1])[None])
        for layer in decoder.layers[:layers]:
            prompts = layer(prompts, position_embeddings=rope)
        return prompts

    def run(self, prompts: list[Tensor]) -> Any:
        """The decoder's hidden states. Shorter prompts are padded on the right, which causal attention ignores."""
        padded = pad_sequence(prompts, batch_first=True)
        return self.model.model.text_model(inputs_embeds=padded, output_hidden_states=True, use_cache=False)

    def read(self, tokens: Tensor, question: str, reply: str = "") -> Any:
        return self.run([self.prompt(tokens, question, reply)])

    def logits(self, state: Tensor) -> Tensor:
        return torch.as_tensor(self.model.lm_head(state))

    def direction_scores(self, state: Tensor) -> Tensor:
        """The log-probability of each of DIRECTIONS as the next word, whether capitalised or not."""
        lower = self.first_tokens([f" {direction}" for direction in DIRECTIONS])
        scores = self.logits(state).log_softmax(-1)
        return torch.logaddexp(scores[..., self.directions], scores[..., lower])
