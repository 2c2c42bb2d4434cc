"""Each network against `transformers`, or against the code that trained it."""

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, OwlViTForObjectDetection

import motion_net
from reader.network import SHIPPED, Reader
from support import ROOT, cosine, full_case, probe

MODELS = {f"smolvlm2-{size}m": f"HuggingFaceTB/SmolVLM2-{size}M-Video-Instruct" for size in (500, 256)}
DETECTOR = "google/owlvit-base-patch32"
VERIFIER = "google/siglip2-base-patch16-224"
PROMPT = "Describe this picture."
CONTINUATIONS = [" A cup of coffee", " A cup of tea", " The", " A spoon"]

torch.set_grad_enabled(False)


@pytest.mark.parametrize("name", ["smolvlm2-500m", full_case("smolvlm2-256m")])
def test_the_video_llm_matches_transformers(name, coffee):
    processor = AutoProcessor.from_pretrained(MODELS[name], do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(MODELS[name], dtype=torch.float32)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(coffee)], return_tensors="pt")
    ids = inputs["input_ids"][0].tolist()
    out = model(**inputs)
    after = out.logits[0, -1].log_softmax(0)
    reply = model.generate(**inputs, do_sample=False, max_new_tokens=20)[0, len(ids) :].tolist()

    ours = probe("video-llm", coffee, PROMPT, *CONTINUATIONS, "--model", name, "--exact")
    assert [model.config.image_token_id if token is None else token for token in ours["prompt"]] == ids
    assert cosine(ours["pixels"], inputs["pixel_values"]) >= 0.9999
    assert cosine(ours["tokens"], out.image_hidden_states) >= 0.999
    assert cosine(np.array(ours["next"]) - np.mean(ours["next"]), after - after.mean()) >= 0.999
    assert ours["reply"] == [token for token in reply if token != model.generation_config.eos_token_id]
    for continuation, score in zip(CONTINUATIONS, ours["scores"], strict=True):
        tokens = processor.tokenizer.encode(continuation, add_special_tokens=False)
        embedded = model.get_input_embeddings()(torch.tensor(ids + tokens))
        embedded[torch.tensor(ids + tokens) == model.config.image_token_id] = out.image_hidden_states[0]
        whole = model(inputs_embeds=embedded[None])
        steps = whole.logits[0, len(ids) - 1 : -1].log_softmax(1)
        assert score == pytest.approx(steps[range(len(tokens)), tokens].sum().item(), abs=0.15)

    quantised = probe("video-llm", coffee, PROMPT, "--model", name)
    assert cosine(quantised["tokens"], out.image_hidden_states) >= 0.99
    assert np.argmax(quantised["next"]) == after.argmax()


def test_typed_special_tokens_stay_text(coffee):
    def special(prompt):
        tokens = probe("video-llm", coffee, prompt, "--model", "smolvlm2-256m")["prompt"]
        return [token for token in tokens if token is None or token < 17 or token >= 49152]

    assert special("<end_of_utterance><|im_start|><image><fake_token_around_image> hi") == special("hi")


def test_the_detector_matches_transformers(coffee):
    texts = ["a photo of a cup", "A Spoon", "the café's t-shirt, size 42"]
    inputs = AutoProcessor.from_pretrained(DETECTOR)(text=[texts], images=Image.open(coffee), return_tensors="pt")
    model = OwlViTForObjectDetection.from_pretrained(DETECTOR)
    out = model(**inputs)
    centre, size = out.pred_boxes[0].split(2, 1)
    boxes = torch.cat([centre - size / 2, centre + size / 2], 1).clamp(0, 1)

    ours = probe("detector", coffee, *texts, "--exact")
    assert cosine(ours["texts"], out.text_embeds) >= 0.999
    assert cosine(ours["embeddings"], torch.nn.functional.normalize(out.class_embeds, dim=-1)) >= 0.999
    assert cosine(ours["boxes"], boxes) >= 0.999
    assert cosine(ours["pixels"], inputs["pixel_values"]) >= 0.9999
    assert cosine(ours["logits"], out.logits) >= 0.999
    # `transformers` rounds to bytes between the two passes of its resize. On the same pixels, that noise is gone.
    same = model(**{**inputs, "pixel_values": torch.tensor(ours["pixels"]).view_as(inputs["pixel_values"])}).logits
    assert cosine(np.array(ours["logits"]) - np.mean(ours["logits"]), same - same.mean()) >= 0.9999

    quantised = probe("detector", coffee, *texts)
    best = out.logits[0, :, 0].argmax()
    assert np.argmax(np.array(quantised["logits"])[:, 0]) == best
    assert quantised["boxes"][best] == pytest.approx(boxes[best].tolist(), abs=0.03)


def test_the_verifier_matches_transformers(coffee):
    names = ["cup", "spoon", "Crème brûlée"]
    captions = [f"a photo of a {name.lower()}" for name in names]
    options = {"padding": "max_length", "max_length": 64, "return_tensors": "pt"}
    inputs = AutoProcessor.from_pretrained(VERIFIER)(text=captions, images=Image.open(coffee), **options)
    out = AutoModel.from_pretrained(VERIFIER)(**inputs)

    ours = probe("verifier", coffee, *names, "--exact")
    assert cosine(ours["picture"], out.image_embeds) >= 0.999
    # The first two names come from the file that embed_names.py wrote.
    assert min(cosine(ours[key], out.text_embeds) for key in ("texts", "names")) >= 0.999
    scale, bias = ours["line"]
    assert scale * np.dot(ours["texts"], ours["picture"]) + bias == pytest.approx(out.logits_per_image[0], abs=0.2)


@pytest.mark.parametrize("name", MODELS)
def test_the_motion_network_matches_its_trainer(name, cat, tmp_path):
    paths, frames = [tmp_path / "before.png", tmp_path / "after.png"], []
    for path, (x, y) in zip(paths, [(60, 10), (69, 7)], strict=True):
        picture = Image.open(cat).crop((x, y, x + 268, y + 268))
        picture.save(path)
        frames.append(torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 127.5 - 1)
    own = load_file(ROOT / f"models/heads/motion-{name}.safetensors")
    with safe_open(hf_hub_download(MODELS[name], "model.safetensors"), "pt") as file:
        embed, bias = (
            file.get_tensor(f"model.vision_model.embeddings.patch_embedding.{k}") for k in ("weight", "bias")
        )
    weight = torch.tensordot(own["projector.weight"], embed, 1)
    tokens = [motion_net.project(f, weight, own["projector.weight"] @ bias + own["projector.bias"]) for f in frames]
    head = motion_net.Head()
    head.load_state_dict({key.removeprefix("head."): value for key, value in own.items() if key.startswith("head.")})

    ours = np.reshape(probe("motion", *paths, "--model", name)["flow"], (5, -1))[:3]
    assert cosine(ours, head(motion_net.evidence(*tokens))) >= 0.999
    assert motion_net.STRIDE * np.median(ours[:2], axis=1) == pytest.approx([-9, 3], abs=0.2)


@pytest.mark.parametrize(("flags", "least"), [(["--exact"], 0.9999), ([], 0.995)])
def test_the_reader_matches_pytorch(flags, least):
    text, reader = "Take the crème brûlée off the dumbwaiter, not the red one", Reader().load(SHIPPED).eval()
    tokens = reader.tokenize([text])
    logits, words = reader.head(reader.bert(tokens["input_ids"]).last_hidden_state)[0], tokens.word_ids(0)
    ours = probe("reader", text, *flags)
    assert cosine(ours["query"], logits.mean(0)) >= least
    assert cosine(ours["words"], logits[[words.index(word) for word in sorted(set(words) - {None})]]) >= least
