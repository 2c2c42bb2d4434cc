"""Questions to the decoder, in the form that src/nets/decoder/prompt.rs gives them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer

from .sweeps import DIRECTIONS


class Chat:
    def __init__(self, model: Any) -> None:
        self.model, self.tokenizer = model, AutoTokenizer.from_pretrained(model.name_or_path)
        self.directions = self.first_tokens([f" {direction.capitalize()}" for direction in DIRECTIONS])
        around = "<fake_token_around_image>"
        self.wrapping = [self._embed(text) for text in ("<|im_start|>User:", f"{around}<global-img>", around)]

    def first_tokens(self, words: list[str]) -> Tensor:
        return torch.tensor([self.tokenizer.encode(word, add_special_tokens=False)[0] for word in words])

    def _embed(self, text: str) -> Tensor:
        tokens = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))
        return torch.as_tensor(self.model.get_input_embeddings()(tokens))

    def project(self, features: Tensor) -> Tensor:
        return torch.as_tensor(self.model.model.connector(features))

    def pictures(self, tokens: Tensor) -> Tensor:
        """The embeddings of a prompt's start, as far as the token that closes the last of the projector's `tokens`."""
        start, opening, closing = self.wrapping
        return torch.cat([start, *(part for frame in tokens for part in (opening, frame, closing))])

    def prompt(self, tokens: Tensor, question: str, reply: str = "") -> Tensor:
        """The same with a question and the start of a reply."""
        return torch.cat([self.pictures(tokens), self._embed(f"{question}<end_of_utterance>\nAssistant:{reply}")])

    def early_states(self, prompts: Tensor, layers: int) -> Tensor:
        """The states after the decoder's first `layers`."""
        decoder = self.model.model.text_model
        rope = decoder.rotary_emb(prompts, torch.arange(prompts.shape[1])[None])
        for layer in decoder.layers[:layers]:
            prompts = layer(prompts, position_embeddings=rope)
        return prompts

    def run(self, prompts: list[Tensor]) -> Any:
        """The decoder's states. Shorter prompts are padded on the right, which causal attention does not see."""
        padded = pad_sequence(prompts, batch_first=True)
        return self.model.model.text_model(inputs_embeds=padded, output_hidden_states=True, use_cache=False)

    def read(self, tokens: Tensor, question: str, reply: str = "") -> Any:
        return self.run([self.prompt(tokens, question, reply)])

    def logits(self, state: Tensor) -> Tensor:
        return torch.as_tensor(self.model.lm_head(state))

    def direction_scores(self, state: Tensor) -> Tensor:
        """The log-probability of each of DIRECTIONS as the next word, in either case."""
        lower = self.first_tokens([f" {direction}" for direction in DIRECTIONS])
        scores = self.logits(state).log_softmax(-1)
        return torch.logaddexp(scores[..., self.directions], scores[..., lower])
