"""The teacher: a localizer on DINOv2, for GPUs and for distillation."""

import torch
from torch import Tensor, nn

from endoserve_train.architectures.layers import Normalize, build_conv_block, resize_bilinear
from endoserve_train.architectures.multitask import (
    MAP_CHANNELS,
    MultitaskLocalizer,
    MultitaskOutput,
    build_map_head,
)
from endoserve_train.architectures.transformer_localizer import create_vit
from endoserve_train.data.targets import FRAME_LABELS

LORA_RANK = 32
_ADAPTED_LAYERS = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")


class LoraLinear(nn.Module):
    """A frozen linear layer plus a trainable low-rank update, `up.weight @ down.weight`."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.base(tokens) + self.up(self.down(tokens))  # type: ignore[no-any-return]


class TeacherLocalizer(MultitaskLocalizer):
    """A frozen timm ViT with LoRA in all but its first quarter, and a convolutional decoder.

    Its maps have half the input's width and height.
    """

    def __init__(self, backbone: str, pretrained: bool, input_size: int) -> None:
        super().__init__()
        self.rate_factors = {"vit": 0.4}
        self.normalize = Normalize(persistent=False)
        self.vit = create_vit(backbone, pretrained, input_size).requires_grad_(False)
        depth, width = len(self.vit.blocks), self.vit.embed_dim
        self.feature_channels = width
        for block in self.vit.blocks[depth // 4 :]:
            for name in _ADAPTED_LAYERS:
                block.set_submodule(name, LoraLinear(block.get_submodule(name), LORA_RANK))  # type: ignore[arg-type]
        self._tap_depths = [depth * quarter // 4 for quarter in (1, 2, 3, 4)]
        self.taps = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 96)) for _ in self._tap_depths
        )
        self.fuse = nn.Sequential(build_conv_block(384, 160, 1), build_conv_block(160, 160, 3))
        self.coarse_head = build_map_head(160)
        self.expand = nn.Sequential(nn.Conv2d(160, 32 * 16, 1), nn.PixelShuffle(4))
        # Patches are too coarse for an outline, so a convolutional branch adds the image's edges.
        self.edges = nn.Sequential(build_conv_block(3, 16, 3, 2), build_conv_block(16, 32, 3, 2))
        self.refine = nn.Sequential(build_conv_block(32, 32, 3), build_conv_block(32, 32, 3))
        self.fine_head = nn.Conv2d(32, len(MAP_CHANNELS), 1)
        self.frame_head = nn.Linear(2 * width, len(FRAME_LABELS))

    def compute_outputs(self, rgb: Tensor) -> MultitaskOutput:
        image = self.normalize(rgb)
        tokens = [self.vit._pos_embed(self.vit.patch_embed(image))]
        for block in self.vit.blocks:
            tokens.append(block(tokens[-1]))
        taps = zip(self.taps, self._tap_depths, strict=True)
        tapped = torch.cat([tap(tokens[depth][:, 1:]) for tap, depth in taps], 2)
        fused = self.fuse(self._arrange_on_grid(tapped))
        fine_size = 4 * int(fused.shape[-1])
        fine = self.refine(self.expand(fused) + resize_bilinear(self.edges(image), fine_size))
        maps = self.fine_head(fine) + resize_bilinear(self.coarse_head(fused), fine_size)
        last = self.vit.norm(tokens[-1])
        return MultitaskOutput(
            resize_bilinear(maps, int(rgb.shape[1]) // 2),
            self.frame_head(torch.cat([last[:, 0], last[:, 1:].mean(1)], 1)),
            self._arrange_on_grid(last[:, 1:]),
        )

    def _arrange_on_grid(self, patch_tokens: Tensor) -> Tensor:
        rows, columns = self.vit.patch_embed.grid_size
        return patch_tokens.reshape(-1, rows, columns, int(patch_tokens.shape[2])).permute(
            0, 3, 1, 2
        )
