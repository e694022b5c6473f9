"""The two papers' R-CNNs, assembled from torchvision's components."""

from dataclasses import dataclass

from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import AnchorGenerator, RegionProposalNetwork, RPNHead
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from endoserve_train.architectures.backbones import create_backbone
from endoserve_train.architectures.layers import Normalize, Stages
from endoserve_train.architectures.roi_align import MatmulRoIAlign

ASPECT_RATIOS = (0.5, 1.0, 2.0)
MAX_INSTANCES = 20
MIN_SCORE = 0.05
MASK_SIZE = 28


@dataclass(frozen=True)
class SampleCounts:
    """The numbers of anchors, proposals and regions that enter one training frame's loss."""

    anchors: int
    proposals: int
    regions: int


class Rcnn(nn.Module):
    """A two-stage detector. `frozen` has the backbone's fixed stages, and `trunk` the others."""

    def __init__(
        self,
        stages: list[nn.Module],
        frozen: bool,
        pyramid: nn.Module | None,
        rpn: RegionProposalNetwork,
        roi_heads: RoIHeads,
    ) -> None:
        super().__init__()
        frozen_count = len(stages) - 1 if frozen else 0
        self.frozen = Stages(stages[:frozen_count]).requires_grad_(False)
        self.trunk = Stages(stages[frozen_count:])
        self.pyramid, self.rpn, self.roi_heads = pyramid, rpn, roi_heads

    def set_proposal_count(self, count: int) -> None:
        """Keeps `count` proposals at inference, out of up to 12 times as many before NMS."""
        level_count = len(self.rpn.anchor_generator.sizes)
        self.rpn._pre_nms_top_n["testing"] = max(1, min(12 * count, 1200) // level_count)
        self.rpn._post_nms_top_n["testing"] = count

    def compute_levels(
        self, rgb: Tensor, frozen_levels: list[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Returns the heads' input features. `frozen_levels` is a precomputed `frozen(rgb)`."""
        levels = list(self.frozen(rgb)) if frozen_levels is None else frozen_levels
        levels = [*levels, *self.trunk(levels[-1] if levels else rgb)]
        if self.pyramid is None:
            return {"0": levels[-1]}
        return self.pyramid({str(index): level for index, level in enumerate(levels)})  # type: ignore[no-any-return]

    def forward(
        self,
        rgb: Tensor,
        targets: list[dict[str, Tensor]] | None = None,
        frozen_levels: list[Tensor] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """Returns each frame's instances in eval mode, and the losses in training mode."""
        levels = self.compute_levels(rgb, frozen_levels)
        images = ImageList(rgb[..., 0], [(rgb.shape[1], rgb.shape[2])] * len(rgb))
        proposals, rpn_losses = self.rpn(images, levels, targets)
        instances, losses = self.roi_heads(levels, proposals, images.image_sizes, targets)
        # A mean over more anchors would otherwise reduce the weight of the few positive ones.
        weight = self.rpn.fg_bg_sampler.batch_size_per_image / 128
        return instances, losses | {name: weight * loss for name, loss in rpn_losses.items()}


def build_mask_rcnn(backbone: str, pretrained: bool, frozen: bool, width: int) -> Rcnn:
    """Builds the localizer paper's Mask R-CNN, on a ResNet with a feature pyramid."""
    resnet = create_backbone(backbone, pretrained)
    stem = map(resnet.get_submodule, ("conv1", "bn1", "act1", "maxpool", "layer1"))
    later_stages = map(resnet.get_submodule, ("layer2", "layer3", "layer4"))
    channels = [level["num_chs"] for level in resnet.feature_info[-4:]]  # type: ignore[index]
    counts = SampleCounts(2048, 96, 32) if frozen else SampleCounts(256, 2000, 512)
    anchors = AnchorGenerator(tuple((size,) for size in (8, 16, 32, 64, 128)), (ASPECT_RATIOS,) * 5)
    return Rcnn(
        [nn.Sequential(Normalize(), *stem), *later_stages],
        frozen,
        FeaturePyramidNetwork(channels, width, LastLevelMaxPool(), nn.BatchNorm2d),
        _build_rpn(anchors, RPNHead(width, len(ASPECT_RATIOS)), 0.4, counts),
        _build_roi_heads(
            MatmulRoIAlign(4, 7),
            TwoMLPHead(49 * width, 4 * width),
            FastRCNNPredictor(4 * width, 2),
            counts,
            mask_roi_pool=MatmulRoIAlign(4, MASK_SIZE // 2),
            mask_head=MaskRCNNHeads(width, [width] * 4, 1, nn.BatchNorm2d),
            mask_predictor=MaskRCNNPredictor(width, width, 2),
        ),
    )


def build_faster_rcnn(backbone: str, pretrained: bool, frozen: bool, width: int) -> Rcnn:
    """Builds the detector paper's Faster R-CNN, on a VGG's conv5_3."""
    vgg = create_backbone(backbone, pretrained)
    layers = list(vgg.get_submodule("features").children())
    *_, pool4, pool5 = (i for i, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d))
    # fc6 and fc7 need VGG's width only to load its pretrained weights.
    hidden = 4096 if pretrained else 8 * width
    fc6, fc7 = nn.Linear(49 * 512, hidden), nn.Linear(hidden, hidden)
    if pretrained:
        for layer, name in ((fc6, "pre_logits.fc1"), (fc7, "pre_logits.fc2")):
            source = vgg.get_submodule(name).state_dict()
            layer.load_state_dict({"weight": source["weight"].flatten(1), "bias": source["bias"]})
    head = nn.Sequential(nn.Flatten(), fc6, nn.ReLU(), nn.Dropout(), fc7, nn.ReLU(), nn.Dropout())
    head.requires_grad_(not (frozen and pretrained))
    predictor = FastRCNNPredictor(hidden, 2)
    nn.init.normal_(predictor.bbox_pred.weight, std=0.001)
    rpn_head = RPNHead(width, 9)
    rpn_head.conv = nn.Sequential(nn.Conv2d(512, width, 3, padding=1), nn.ReLU())
    counts = SampleCounts(768, 48, 16) if frozen else SampleCounts(256, 2000, 128)
    return Rcnn(
        [
            nn.Sequential(Normalize(), *layers[: pool4 + 1]),
            nn.Sequential(*layers[pool4 + 1 : pool5]),
        ],
        frozen,
        None,
        _build_rpn(AnchorGenerator(((32, 72, 160),), (ASPECT_RATIOS,)), rpn_head, 0.3, counts),
        _build_roi_heads(MatmulRoIAlign(1, 7), head, predictor, counts),
    )


def _build_rpn(
    anchors: AnchorGenerator, head: RPNHead, background_iou: float, counts: SampleCounts
) -> RegionProposalNetwork:
    nn.init.constant_(head.cls_logits.bias, -4)  # most anchors are background
    return RegionProposalNetwork(
        anchors,
        head,
        fg_iou_thresh=0.7,
        bg_iou_thresh=background_iou,
        batch_size_per_image=counts.anchors,
        positive_fraction=0.5,
        pre_nms_top_n={"training": 5 * counts.proposals, "testing": 1200},
        post_nms_top_n={"training": counts.proposals, "testing": 300},
        nms_thresh=0.7,
    )


def _build_roi_heads(
    pool: nn.Module,
    head: nn.Module,
    predictor: nn.Module,
    counts: SampleCounts,
    **mask_branch: nn.Module,
) -> RoIHeads:
    return RoIHeads(
        pool,
        head,
        predictor,
        fg_iou_thresh=0.5,
        bg_iou_thresh=0.5,
        batch_size_per_image=counts.regions,
        positive_fraction=0.25,
        bbox_reg_weights=None,
        score_thresh=MIN_SCORE,
        nms_thresh=0.3,
        detections_per_img=MAX_INSTANCES,
        **mask_branch,
    )
