"""Release 0.4.0's teacher: a localizer on DINOv2. Stored models load; none is trained."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from endoserve.errors import ConfigurationError
from endoserve_train.architectures.backbones import create_backbone
from endoserve_train.architectures.layers import Normalize, resize_bilinear


def create_vit(backbone: str, pretrained: bool, input_size: int) -> VisionTransformer:
    """Creates a timm vision transformer for square inputs of `input_size` pixels."""
    vit = create_backbone(backbone, pretrained, img_size=input_size) if "vit" in backbone else None
    if not isinstance(vit, VisionTransformer):
        raise ConfigurationError(f"--backbone of a teacher must be a timm ViT; got {backbone}")
    return vit


class _TokenEmbedding(nn.Module):
    """Embeds patches, and adds the class token and the position embeddings."""

    def __init__(self, vit: VisionTransformer) -> None:
        super().__init__()
        self.normalise, self.patches = Normalize(), vit.patch_embed.proj
        self.summary = vit.get_parameter("cls_token")
        self.positions = vit.get_parameter("pos_embed")
        self._grid_size: int = vit.patch_embed.grid_size[0]

    def forward(self, rgb: Tensor) -> Tensor:
        patches, grid_size = self.patches(self.normalise(rgb)), self._grid_size
        positions = self.positions[:, 1:].transpose(1, 2).reshape(1, -1, grid_size, grid_size)
        tokens = (patches + positions).flatten(2).transpose(1, 2)
        return torch.cat([tokens[:, :1] * 0 + self.summary + self.positions[:, :1], tokens], 1)


def _build_conv_gelu(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)
    return nn.Sequential(conv, nn.GELU())


class TransformerLocalizer(nn.Module):
    """Returns a map of polyp logits with half the input's width and height.

    Of the ViT, only the attention of the second half is trainable, which saves time and storage.
    """

    def __init__(self, backbone: str, pretrained: bool, input_size: int) -> None:
        super().__init__()
        vit = create_vit(backbone, pretrained, input_size)
        half, width = len(vit.blocks) // 2, vit.embed_dim
        self.frozen = nn.Sequential(_TokenEmbedding(vit), *vit.blocks[:half]).requires_grad_(False)
        self.trunk = vit.blocks[half:]
        for block in self.trunk:
            block.get_submodule("mlp").requires_grad_(False)
        self.taps = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 64)) for _ in range(3)
        )
        self.coarse = _build_conv_gelu(192, 96, 3)
        self.coarse_head = nn.Conv2d(96, 1, 1)
        self.spread = nn.Sequential(nn.Conv2d(96, 24 * 16, 1), nn.PixelShuffle(4))
        # Patches are too coarse for an outline, so a convolutional branch adds the image's edges.
        self.edges = nn.Sequential(
            Normalize(), _build_conv_gelu(3, 12, 3, 2), _build_conv_gelu(12, 24, 3, 2)
        )
        self.head = nn.Sequential(
            nn.GELU(), _build_conv_gelu(24, 16, 3), nn.Conv2d(16, 1, 3, padding=1)
        )
        nn.init.constant_(self.coarse_head.get_parameter("bias"), -2.5)  # mostly background

    def _extract_tokens(self, rgb: Tensor) -> list[Tensor]:
        """Returns the tokens at one half, three quarters and the end of the ViT's depth."""
        tokens = [self.frozen(rgb)]
        for block in self.trunk:
            tokens.append(block(tokens[-1]))
        return [tokens[0], tokens[len(tokens) // 2], tokens[-1]]

    def _fuse_tokens(self, levels: list[Tensor]) -> Tensor:
        """Combines the output of `_extract_tokens` into NCHW features."""
        tapped = [tap(level[:, 1:]) for tap, level in zip(self.taps, levels, strict=True)]
        tokens = torch.cat(tapped, 2)
        grid_size = round(int(tokens.shape[1]) ** 0.5)
        return self.coarse(tokens.reshape(-1, grid_size, grid_size, 192).permute(0, 3, 1, 2))  # type: ignore[no-any-return]

    def forward(self, rgb: Tensor) -> Tensor:
        features = self._fuse_tokens(self._extract_tokens(rgb))
        fine_size = 4 * int(features.shape[-1])
        coarse = self.coarse_head(features)
        fine = self.head(self.spread(features) + resize_bilinear(self.edges(rgb), fine_size))
        logits = resize_bilinear(fine + resize_bilinear(coarse, fine_size), int(rgb.shape[1]) // 2)
        return logits[:, 0]
