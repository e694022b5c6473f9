"""Builds the Bleeding message from a bleeding model's probability map."""

import numpy as np

from endoserve.analysis.options import AnalysisOptions
from endoserve.analysis.postprocessing.maps import decode_map
from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.postprocessing.region import GRID_SIZE_WH
from endoserve.frames.frame import Frame
from endoserve.v1 import findings_pb2 as pb


def build_bleeding(output: ModelOutput, frame: Frame, options: AnalysisOptions) -> pb.Bleeding:
    """Builds the bleeding result. Its score is the best region's, even if below the threshold."""
    candidates = decode_map(output, frame)
    min_score = output.card.get_threshold("score", options.modality)
    regions = [region for region in candidates if region.score >= min_score]
    area = sum(region.area for region in regions)
    return pb.Bleeding(
        detected=bool(regions),
        score=candidates[0].score if candidates else 0,
        area_fraction=area and area / np.count_nonzero(frame.get_tissue_mask(GRID_SIZE_WH)),
        regions=[
            pb.BleedingRegion(
                box=region.to_box(),
                outline=region.trace_outline(),
                mask=region.encode_mask() if options.include_masks else None,
            )
            for region in regions
        ],
    )
