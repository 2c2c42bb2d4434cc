"""The motion networks, and the optical flow kernels between them, in PyTorch.

src/nets/motion.rs and kernels/deltas.cu compute the same, and tests/python/test_parity.py compares them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH = 16
STRIDE = 4
CHANNELS = 32
RADIUS = 6  # tokens searched in each direction
SPAN = 2 * RADIUS + 1
FAR_PENALTY = 0.0005  # per squared token of displacement: of two equal matches the nearer wins
DAMPING = 0.002  # added to the diagonal of each information matrix
STEPS = 3  # of Gauss-Newton refinement
NEIGHBOURS = 5  # the side of the window of cells that the head blends
LOG_EPSILON = 1e-4


def project(pixels: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Projects pixels [B, 3, S, S] to tokens [B, G, G, C], whose norms are below 1."""
    raw = functional.conv2d(pixels, weight, bias, STRIDE).permute(0, 2, 3, 1)
    return raw * torch.rsqrt(raw.square().sum(-1, keepdim=True) + 1)


def pad_replicate(tokens: Tensor, border: int) -> Tensor:
    index = torch.arange(-border, tokens.shape[1] + border).clamp(0, tokens.shape[1] - 1)
    return tokens.index_select(1, index).index_select(2, index)


def match(before: Tensor, after: Tensor) -> Tensor:
    """The cost volume [B, H, H, SPAN * SPAN]: the mean squared delta of each 2x2 cell at each displacement."""
    batch = before.shape[0]
    cells = before.shape[1] // 2
    first = before.unfold(1, 2, 2).unfold(2, 2, 2).flatten(3)
    second = pad_replicate(after, RADIUS).unfold(1, 2, 1).unfold(2, 2, 1).flatten(3)
    energy = second.square().sum(-1)
    columns = (2 * torch.arange(cells)[:, None] + torch.arange(SPAN)).expand(batch, cells, cells, SPAN)
    rows = []
    for dy in range(SPAN):
        band = slice(dy, dy + 2 * cells - 1, 2)
        rows.append((energy[:, band, None] - 2 * first @ second[:, band].transpose(-1, -2)).gather(3, columns))
    return (torch.cat(rows, -1) + first.square().sum(-1, keepdim=True)) / 4


def displacements() -> Tensor:
    axis = torch.arange(-RADIUS, RADIUS + 1.0)
    return torch.cartesian_prod(axis, axis).flip(-1)


def pool(costs: Tensor) -> Tensor:
    """Aggregates costs, half from a cell and half from its eight neighbours, and penalises large displacements."""
    neighbours = functional.avg_pool2d(pad_replicate(costs, 1).permute(0, 3, 1, 2), 3, 1).permute(0, 2, 3, 1)
    return (9 * neighbours + 7 * costs) / 16 + FAR_PENALTY * displacements().square().sum(-1)


def cell_mean(a: Tensor, b: Tensor) -> Tensor:
    return functional.avg_pool2d((a * b).sum(-1), 2)


def refine(before: Tensor, after: Tensor, start: Tensor) -> Tensor:
    """Sub-token refinement, as in Lucas-Kanade. Returns the flow, information matrix (xx, xy, yy) and residual."""
    grid = before.shape[1]
    padded = pad_replicate(before, 1)
    gx = (padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]) / 2
    gy = (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]) / 2
    xx, xy, yy = cell_mean(gx, gx), cell_mean(gx, gy), cell_mean(gy, gy)
    determinant = (xx + DAMPING) * (yy + DAMPING) - xy * xy
    axis = torch.arange(float(grid))
    base_grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)
    flow = start
    for _ in range(STEPS):
        sample_grid = (base_grid + flow.repeat_interleave(2, 1).repeat_interleave(2, 2)) * (2 / (grid - 1)) - 1
        warped = functional.grid_sample(
            after.permute(0, 3, 1, 2), sample_grid, padding_mode="border", align_corners=True
        )
        delta = warped.permute(0, 2, 3, 1) - before
        bx, by = cell_mean(gx, delta), cell_mean(gy, delta)
        step = torch.stack([(yy + DAMPING) * bx - xy * by, (xx + DAMPING) * by - xy * bx], -1)
        flow = start + (flow - step / determinant[..., None] - start).clamp(-1, 1)
    return torch.stack([*flow.unbind(-1), xx, xy, yy, cell_mean(delta, delta)], 1)


def evidence(before: Tensor, after: Tensor) -> Tensor:
    """The head's input [B, 9, H, H]: the output of `refine`, then the cost at rest, the best cost and the mean cost."""
    costs = match(before, after)
    pooled = pool(costs)
    best, index = pooled.min(-1)
    summary = torch.stack([costs[..., SPAN * SPAN // 2], best, pooled.mean(-1)], 1)
    return torch.cat([refine(before, after, displacements()[index]), summary], 1)


class Head(nn.Module):
    """Predicts how each cell weights its neighbours' flows, and the error of the result.

    The flow is a weighted mean of measured flows, so the head cannot invent motion.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.conv0 = nn.Conv2d(11, width, 3, padding=1)
        self.conv1 = nn.Conv2d(width, width, 3, padding=2, dilation=2)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.conv3 = nn.Conv2d(width, width, 3, padding=1)
        self.out = nn.Conv2d(width, NEIGHBOURS**2 + 1, 1)

    def forward(self, cells: Tensor) -> Tensor:
        """Maps `evidence` to [B, 3, H, H]: the flow in tokens, and the log of its expected error."""
        u, v, xx, xy, yy = cells[:, :5].split(1, 1)
        flow = cells[:, :2]
        deviation = flow - functional.avg_pool2d(flow, 3, 1, 1, count_include_pad=False)
        magnitudes = torch.cat([u * u + v * v, xx, yy, xx * yy - xy * xy, cells[:, 5:]], 1)
        logs = (magnitudes.relu() + LOG_EPSILON).log() * 0.25
        spread = (deviation.square().sum(1, keepdim=True) + LOG_EPSILON).log() * 0.25
        hidden = self.conv0(torch.cat([logs, spread, (deviation * 2).tanh()], 1)).relu()
        for conv in (self.conv1, self.conv2, self.conv3):
            hidden = hidden + conv(hidden).relu()
        out = self.out(hidden)

        xx, yy = xx + DAMPING, yy + DAMPING
        terms = torch.cat([xx, xy, yy, xx * u + xy * v, xy * u + yy * v], 1)
        neighbours = functional.unfold(terms, NEIGHBOURS, padding=NEIGHBOURS // 2).view(len(u), 5, -1, *u.shape[2:])
        xx, xy, yy, bx, by = (neighbours * out[:, None, :-1].softmax(2)).sum(2).split(1, 1)
        solved = torch.cat([yy * bx - xy * by, xx * by - xy * bx], 1) / (xx * yy - xy * xy + 1e-12)
        return torch.cat([solved, out[:, -1:]], 1)
