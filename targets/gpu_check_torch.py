"""Times PyTorch on the same work as the kernels in gpu_check. The device is cuda, or the first argument."""

import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import motion_net

HEIGHT, WIDTH = 1080, 1920
# The side of the motion network's input, in pixels.
SIZE = 268


def resize(planes: Tensor) -> Tensor:
    return functional.interpolate(planes[None].float(), (SIZE, SIZE), mode="bilinear", antialias=True)[0]


def from_yuv(luma: Tensor, chroma: Tensor, matrix: Tensor, offset: Tensor) -> Tensor:
    yuv = torch.cat([resize(luma[None]), resize(chroma.permute(2, 0, 1))]) - offset
    return (matrix @ yuv.flatten(1)).clamp(0, 255) / 127.5 - 1


def token_change(before: Tensor, after: Tensor) -> Tensor:
    a = before.float()
    b = after.float()
    return (b - a).square().sum(1) / ((a * a + b * b).sum(1) + 0.2)


@torch.no_grad()
def main() -> None:
    device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        print("PyTorch is installed but has no GPU, so it is not timed")
        return
    torch.set_default_device(device)
    nv12 = torch.randint(256, (HEIGHT * 3 // 2, WIDTH), dtype=torch.uint8)
    yuyv = torch.randint(256, (HEIGHT, WIDTH, 2), dtype=torch.uint8)
    rgb = torch.randint(256, (HEIGHT, WIDTH, 3), dtype=torch.uint8)
    matrix = torch.tensor([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])
    offset = torch.tensor([16.0, 128, 128]).view(3, 1, 1)
    grids = (0.2 * torch.randn(2, 1, 64, 64, 32)).half()
    tokens = torch.randn(2, 64, 960).half()
    log_probs = torch.randn(49280)
    banned = torch.arange(49280) % 3 == 0
    # An f16 matrix product is too slow on a CPU.
    embedding_dtype = torch.half if on_gpu else torch.float
    boxes = torch.randn(12800, 512, dtype=embedding_dtype)
    names = torch.randn(24, 512, dtype=embedding_dtype)
    logit_shift = torch.randn(12800, 1)
    logit_scale = torch.randn(12800, 1)
    cases: dict[str, Callable[[], Tensor]] = {
        "resize Nv12": lambda: from_yuv(nv12[:HEIGHT], nv12[HEIGHT:].view(HEIGHT // 2, -1, 2), matrix, offset),
        "resize Yuyv": lambda: from_yuv(yuyv[..., 0], yuyv[..., 1].reshape(HEIGHT, -1, 2), matrix, offset),
        "resize Rgb": lambda: resize(rgb.permute(2, 0, 1)) / 127.5 - 1,
        "token_deltas 64x64": lambda: motion_net.evidence(grids[0].float(), grids[1].float()),
        "token_change 4096x32": lambda: token_change(grids[0].view(-1, 32), grids[1].view(-1, 32)),
        "token_change 64x960": lambda: token_change(tokens[0], tokens[1]),
        "mean_delta 64x960": lambda: (tokens[1].float() - tokens[0].float()).mean(0),
        "pick_token 49280": lambda: log_probs.masked_fill(banned, -1e38).max(0).indices,
        "score_boxes 12800x24x512": lambda: (((boxes @ names.T).float() + logit_shift) * logit_scale).amax(1),
    }
    per_frame_work = [cases[name] for name in ("resize Nv12", "token_deltas 64x64", "token_change 4096x32")]
    cases["a frame, 1920x1080: ours should take a fifth"] = lambda: [work() for work in per_frame_work][-1]
    print(f"PyTorch {torch.__version__} on {device}, eager")
    repeats = 200 if on_gpu else 2
    for name, work in cases.items():
        for _ in range(2):  # the first round warms up
            start = time.perf_counter()
            for _ in range(repeats):
                work()
            if on_gpu:
                torch.cuda.synchronize()
        print(f"      {name:<48}{(time.perf_counter() - start) / repeats * 1e6:8.1f} µs")


if __name__ == "__main__":
    main()
