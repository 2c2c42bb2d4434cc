"""`--reasoner`, against llama.cpp's server, and against one that says and does what each test needs."""

import base64
import io
import json
import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

from support import PATIENCE, ROOT, TARGET, Running, egosense, free_port, refusal, serving

TASK = "I need something to stir my drink"


def test_its_names_get_our_boxes_and_each_way_of_failing_falls_back_with_a_warning(coffee):
    requests, replies, done = [], queue.Queue(), threading.Event()

    class Server(BaseHTTPRequestHandler):
        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.reply(200 if self.path == "/v1/models" else 404, {"data": [{"id": "large"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
            match replies.get_nowait():
                case None:
                    done.wait(PATIENCE)
                case int(status):
                    self.reply(status, {"error": {"message": "out of memory"}})
                case text:
                    finish = "length" if text.endswith("…") else "stop"
                    self.reply(200, {"choices": [{"message": {"content": text}, "finish_reason": finish}]})

    def ask(text, reply):
        replies.put(reply)
        return robot.ask(text)

    with serving(Server) as port:
        flags = "--reasoner", f"http://127.0.0.1:{port}", "--reasoner-timeout", "3"
        with Running(coffee, *flags, env={"EGOSENSE_REASONER_KEY": "sesame"}) as robot:
            named = robot.seen().ask("Find the cup")
            assert "reasoner" not in named and requests == []

            answer = ask(TASK, "<think>Hm.</think>\n- a giraffe, or a cup")
            assert (answer["reasoner"], answer["warnings"]) == ("large", [])
            assert [(one["label"], one["best"]) for one in answer["objects"]] == [("cup", named["objects"][0]["best"])]
            assert [requests[0][key] for key in ("path", "model", "key")] == [
                "/v1/chat/completions",
                "large",
                "Bearer sesame",
            ]
            assert requests[0]["messages"][-1] == {"role": "user", "content": TASK}
            answer = ask(TASK, "spoon\nkettle")
            assert (answer["objects"][0]["label"], answer["missing"]) == ("spoon", ["kettle"])
            answer = ask(TASK, "cup, mug, cup, mug, cu…")
            assert (answer["reasoner"], answer["objects"][0]["label"]) == ("large", "cup")
            answer = ask(TASK, "umbrella")
            assert (answer["status"], answer["missing"], answer["objects"]) == ("not_found", ["umbrella"], [])

            answer = ask("What is in the cup?", "An espresso.")
            assert (answer["reasoner"], answer["text"].split(".")[0]) == ("large", "An espresso")
            picture, words = requests[-1]["messages"][0]["content"]
            sent = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].split(",")[1])))
            assert sent.width / sent.height == pytest.approx(1.5, abs=0.01) and "What is in the cup?" in words["text"]

            assert "thinking" in ask("What is in the cup?", "Okay, the user asks…")["warnings"][0]
            for reply, cause in [
                (500, "out of memory"),
                ("I am afraid that I cannot say.", "no object"),
                ("<think>\ncup, or…", "thinking"),
                ("Okay, so the user wants to stir a drink.\ncup, or…", "thinking"),
                (None, "3 s"),
            ]:
                answer = ask(TASK, reply)
                assert "reasoner" not in answer and cause in answer["warnings"][0]
                assert answer["objects"][0]["label"] == "spoon"
            asked = len(requests)
            assert "a moment ago" in robot.ask("What is in the cup?")["warnings"][0] and len(requests) == asked
        done.set()


def test_a_dead_server_is_done_without_and_a_mistyped_one_is_refused(coffee):
    (answer,) = egosense("ask", TASK, "--source", coffee, "--reasoner", f"http://127.0.0.1:{free_port()}/v1/")
    assert answer["objects"][0]["label"] == "spoon" and "cannot be reached" in answer["warnings"][0]
    assert "is not a URL" in refusal("ask", TASK, "--source", coffee, "--reasoner", "localhost:8000", code=2)


@pytest.mark.skipif(not os.environ.get("EGOSENSE_LLAMA"), reason="only in tests/run --full, or with EGOSENSE_LLAMA")
def test_llama_cpp_names_what_a_task_needs_and_answers_from_our_keyframe(tour, tmp_path):
    sys.path.insert(0, str(ROOT / "bench"))
    from peers.convert import convert
    from peers.llama import Llama

    weights = Path(hf_hub_download("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "model.safetensors")).parent
    (TARGET / "reasoner").mkdir(exist_ok=True)
    llama = Llama(Path(os.environ["EGOSENSE_LLAMA"]), convert(weights, TARGET / "reasoner"), 2)
    with llama.serving(tmp_path / "log"):
        flags = "--source", tour, "--reasoner", f"http://127.0.0.1:{llama.port}/v1", "--reasoner-timeout", "120"
        (task,), (question,) = (egosense("ask", text, *flags) for text in (TASK, "What is in the cup?"))
    assert task["reasoner"] == question["reasoner"] and "decoder" in task["reasoner"]
    assert all(found["label"] in task["plan"]["reasoned"][0].lower() for found in task["objects"])
    assert task["objects"] or task["missing"][0] in task["plan"]["reasoned"][0].lower()
    assert "coffee" in question["text"].lower() and question["plan"]["keyframes"][0] >= 3
